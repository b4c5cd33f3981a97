"""A digest of a Python value, with the functions, classes, variables and packages that it reaches.

It is a pickle that goes into a hash, less all that differs between processes or that no run can
observe: the order of sets, which strings are one object, file names and line numbers. Each
function, class and variable is a part with its own digest, so a run can say what changed.

Invariant: it walks what `Copier` copies. Equal digests mean that a worker gets equal copies.
"""

import enum
import functools
import hashlib
import os
import re
import sys
import types
import typing
from collections import ChainMap, Counter, deque
from collections.abc import Callable, Iterable, Mapping, MutableMapping
from types import BuiltinFunctionType, CodeType, FunctionType, ModuleType
from typing import Any, NamedTuple

from refold._core import digest
from refold.errors import UncopyableError
from refold.functions import copying, origin, own_code, reach
from refold.functions.reach import Binding
from refold.identity import environment

_ATOMS = frozenset({type(None), bool, int, float, complex, str, bytes, tuple})
_NESTED = 0x10
_CLASS_MACHINERY = frozenset(
    {"__dict__", "__weakref__", "__module__", "__firstlineno__", "__slotnames__", "_abc_impl"}
    # Caches, which fill as the class is used.
    | {"_value2member_map_", "__pydantic_setattr_handlers__"}
)
# Pydantic spells the address of a class into its schema.
_ADDRESS = re.compile(r"(?<=\w):\d{10,}")

# By id, an object that has been met and what stands for it from then on.
_Seen = MutableMapping[int, tuple[object, object]]


class Fingerprint(NamedTuple):
    """A value's digest, and what was learnt of it on the way."""

    digest: bytes
    # By a label for the user, such as "the function clean".
    parts: Mapping[str, str]
    # Of the code alone, without any values.
    outline: bytes
    # Whether it seems to draw random numbers without a seed.
    is_random: bool
    names_a_clock: bool
    # What could be the names of environment variables, among its strings.
    variables: frozenset[str]
    # The packages that it uses, installed or standard.
    libraries: frozenset[str]


def fingerprint(value: object, label: str, copies_modules: bool) -> Fingerprint:
    return _Walk(copies_modules).run(value, label)


def sketch(function: object) -> str:
    """A digest of the user's code that it calls and the plain constants that it reads.

    It is quick and cannot fail, whatever models and connections the function holds.
    """
    found = []
    for value in own_code.reached([function, type(function)]):
        if isinstance(value, str | bytes | float):
            found.append(_constant(value).encode())
        elif isinstance(value, CodeType):
            found.append(_code_digest(value))
    return digest(*found)[:16].hex()


class _Walk:
    """One walk over all that a value reaches."""

    def __init__(self, copies_modules: bool) -> None:
        self.rules = copying.Copier(_sink(len), copies_modules)
        self.seen: _Seen = {}
        # The labels of Pydantic's classes.
        self.models: set[str] = set()
        self.variables: set[str] = set()
        self._libraries: set[str] = set()
        self._parts: dict[str, str] = {}
        self._pending: deque[tuple[str, Callable[[], object]]] = deque()
        self._labels: dict[object, str] = {}
        self._uses: Counter[str] = Counter()
        self._codes: set[CodeType] = set()
        # The user's functions and classes that a worker imports, by name and themselves.
        self._named: set[str] = set()
        self._imported: list[object] = []

    def run(self, value: object, label: str) -> Fingerprint:
        self._pending.append((label, lambda: value))
        while self._pending:
            label, describe = self._pending.popleft()
            try:
                self._parts[label] = _Hasher(self, label, self.seen).digest(describe()).hex()[:32]
            except UncopyableError:
                raise
            except Exception as error:  # The user's own `__reduce__` may raise anything.
                raise UncopyableError(f"{label} cannot be copied ({error})") from None
        for code in self._codes:
            self.variables |= _variables_in(code)
            self._libraries |= {one.name.partition(".")[0] for one in reach.imports(code)}
        roots = [*self._imported, *(one for one, _ in self.seen.values())]
        return Fingerprint(
            digest(ascii(sorted(self._parts.items())).encode()),
            self._parts,
            digest(ascii(sorted(self._named)).encode(), *sorted(map(_code_digest, self._codes))),
            own_code.seems_random(roots),
            own_code.names_a_clock(roots),
            frozenset(self.variables),
            frozenset(top for top in self._libraries if not origin.is_own(top)),
        )

    def part(self, key: object, label: str, describe: Callable[[], object]) -> str:
        """The label of the part for `key`. It is hashed later, so chains of calls do not nest."""
        if key not in self._labels:
            self._uses[label] += 1
            label += f" ({self._uses[label]})" * (self._uses[label] > 1)
            self._labels[key] = label
            self._pending.append((label, describe))
        return self._labels[key]

    def stand_in(self, value: Any) -> object:
        """For a function, a class or a module. None if it goes by its name."""
        if isinstance(value, ModuleType):
            if type(value) is ModuleType and self.rules.is_copied_module(value.__name__):
                everything = functools.partial(self._bound, reach.everything_in(vars(value)))
                return self.part(id(value), f"the module {value.__name__}", everything)
            self._note_version(value.__name__)
        elif isinstance(value, BuiltinFunctionType) or not self.rules.is_copied(value):
            self._note_version(module := value.__module__ or "")
            if origin.is_own(module):
                self._named.add(f"{module}.{value.__name__}")
                self._imported.append(value)
        elif isinstance(value, type):
            label = f"the class {_qualified(value.__module__, value.__name__)}"
            label = self.part(id(value), label, lambda: _class(value))
            self.models.update([label] * ("__pydantic_core_schema__" in vars(value)))
            return label
        else:
            label = f"the function {_qualified(value.__module__, value.__name__)}"
            label = "a lambda" if value.__name__ == "<lambda>" else label
            return self.part(id(value), label, lambda: self._function(value))
        return None

    def _note_version(self, module: str) -> None:
        if (top := module.partition(".")[0]) not in self._labels:
            self._labels[top] = top
            self._libraries.add(top)
            if not origin.is_own(top) and (version := origin.version(top)):
                self._parts[f"the version of {top}"] = version

    def _function(self, function: FunctionType) -> object:
        code, fields = function.__code__, copying.fields_of(function)
        del fields["__module__"], fields["__qualname__"]
        if home := copying.installed_module(function.__globals__):
            fields["module"] = home
        else:
            self._codes.add(code)
        cells = [
            self.part(id(cell), f"the variable {name}", functools.partial(copying.contents, cell))
            for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True)
        ]
        # A relative import in the function starts from there.
        package = function.__globals__.get("__package__") or None
        return code, fields, cells, package, self._bound(self.rules.bindings(function))

    def _bound(self, bindings: Iterable[Binding]) -> list[tuple[str, str]]:
        return [(binding.name, self._binding(*binding)) for binding in bindings]

    def _binding(self, namespace: reach.Namespace, name: str, value: Any, is_partial: bool) -> str:
        if is_partial:
            return str(value.__name__)
        label = f"the variable {_qualified(namespace.get('__name__'), name)}"
        return self.part((id(namespace), name), label, lambda: value)


class _Hasher(copying.Copier):
    """A pickler whose output is the same in any process, and is only hashed."""

    def __init__(self, walk: _Walk, label: str, seen: _Seen) -> None:
        self._hash = hashlib.sha256()
        super().__init__(_sink(self._hash.update), walk.rules.copies_modules)
        self.is_copied_module = walk.rules.is_copied_module
        # Pickle's own memo would show which equal strings are one object.
        self.fast = True
        self._walk, self._label, self._seen, self._count = walk, label, seen, 0
        self._is_model = label in walk.models

    def digest(self, value: object) -> bytes:
        self.dump(value)
        return self._hash.digest()

    def persistent_id(self, value: Any) -> object:
        kind = type(value)
        if kind in _ATOMS:
            if kind is str and value.isupper() and _is_variable(value):
                self._walk.variables.add(value)
            if kind is str and self._is_model and _ADDRESS.search(value):
                return ("without addresses", _ADDRESS.sub("", value))
            return None
        if known := self._seen.get(id(value)):
            return known[1]
        if kind is CodeType:
            return _code_digest(value)
        if kind in (FunctionType, BuiltinFunctionType) or issubclass(kind, type | ModuleType):
            if label := self._walk.stand_in(value):
                self._walk.seen[id(value)] = value, label
            return label
        if kind is typing.TypeVar:
            return "type variable", value.__name__
        self._count += 1
        self._seen[id(value)] = value, (self._label, self._count)
        if issubclass(kind, set | frozenset):
            return kind, self._members(value), getattr(value, "__dict__", None)
        return None

    def _members(self, members: Iterable[object]) -> tuple[object, ...]:
        if {*map(type, members)} in ({str}, {int}, {bytes}):
            return "sorted", *sorted(members)  # type: ignore[type-var]
        # No member may see what another has met, since their order is that of the hash seed.
        label = f"{self._label} {self._count}"
        hashers = ((_Hasher(self._walk, label, ChainMap({}, self._seen)), one) for one in members)
        return "hashed", *sorted(hasher.digest(one) for hasher, one in hashers)


def _sink(write: Callable[[bytes], object]) -> Any:
    return types.SimpleNamespace(write=write)


def _qualified(module: object, name: str) -> str:
    is_main = module == "__main__" or module not in sys.modules
    return name if is_main else f"{module}.{name}"


def _class(cls: type) -> object:
    fields = {name: value for name, value in vars(cls).items() if name not in _CLASS_MACHINERY}
    fields = copying.annotated(cls, fields)
    # A dataclass's own docstring shows its defaults, sets among them.
    if "__dataclass_fields__" in fields and (cls.__doc__ or "").startswith(f"{cls.__name__}("):
        del fields["__doc__"]
    members = [vars(one) for one in cls.__members__.values()] if issubclass(cls, enum.Enum) else []
    return type(cls), cls.__bases__, tuple(fields.items()), members


@functools.lru_cache(maxsize=4096)
def _code_digest(code: CodeType) -> bytes:
    counts = code.co_argcount, code.co_posonlyargcount, code.co_kwonlyargcount
    names = code.co_names, code.co_varnames, code.co_freevars, code.co_cellvars
    rest = counts, names, code.co_flags & ~_NESTED, _constant(code.co_consts)
    return digest(code.co_code, code.co_exceptiontable, ascii(rest).encode())


def _is_variable(name: str) -> bool:
    return name.isascii() and (environment.is_volatile(name) or name in os.environ)


@functools.lru_cache(maxsize=4096)
def _variables_in(code: CodeType) -> frozenset[str]:
    constants = (one for inner in reach.nested(code) for one in inner.co_consts)
    texts = (_constant(one) for one in constants if not isinstance(one, CodeType))
    return frozenset(environment.named_in(" ".join(texts).encode()))


def _constant(value: object) -> str:
    if isinstance(value, CodeType):
        return f"<{_code_digest(value).hex()}>"
    if isinstance(value, tuple):
        return f"({', '.join(map(_constant, value))})"
    if isinstance(value, frozenset):
        return f"{{{', '.join(sorted(map(_constant, value)))}}}"
    return hex(value) if type(value) is int else ascii(value)
