"""Pickles functions and classes as they are in memory, with all that they reach.

cloudpickle does the same for the running script. This also copies the user's other modules, since
the file on disk may have been edited or a global set since the import, and it lets functions that
shared a global or a closure variable go on sharing it.
"""

import builtins
import contextlib
import functools
import importlib
import marshal
import sys
import threading
import weakref
from collections.abc import Callable, Iterable, Iterator, Mapping
from types import CellType, CodeType, FunctionType, ModuleType
from typing import IO, Any, NamedTuple

import cloudpickle

from refold.functions import lazy, origin, reach
from refold.functions.parcel import Parcel
from refold.functions.reach import Binding, Namespace

_FIELDS = (
    *("__qualname__", "__module__", "__doc__", "__defaults__", "__kwdefaults__"),
    "__type_params__",
)
_CACHED = type(functools.cache(id))
_HEAP_TYPE, _IMMUTABLE_TYPE = 1 << 9, 1 << 8
# Each process has its own, and a copy would give every task the same numbers.
_GENERATORS = (("random", "_inst"), ("numpy.random.mtrand", "_rand"))
_REGISTRY = threading.Lock()


class _Shell(NamedTuple):
    """A stand-in for an empty module, which bindings fill."""

    name: str
    package: str | None
    file: str | None


class Copier(cloudpickle.Pickler):  # type: ignore[misc]
    """A pickler of functions and classes by value.

    Unless it `copies_modules`, a worker imports the user's modules by itself, as Spark's do.
    """

    def __init__(self, file: IO[bytes], copies_modules: bool) -> None:
        super().__init__(file, protocol=5)
        self.copies_modules = copies_modules
        self.classes: list[type] = []
        self.parcels: list[Parcel] = []
        self._shells: dict[int, _Shell] = {}
        self.is_copied_module = functools.cache(self._is_copied_module)

    def _is_copied_module(self, name: str) -> bool:
        if name == "__main__" or name not in sys.modules:
            return True
        is_importable = getattr(sys.modules[name], "__spec__", None) is not None
        return (self.copies_modules or not is_importable) and origin.is_own(name)

    def is_copied(self, named: Any) -> bool:
        """Of a function or a class. If not, a worker finds it by its name."""
        if (
            isinstance(named, type)
            and named.__flags__ & (_HEAP_TYPE | _IMMUTABLE_TYPE) != _HEAP_TYPE
        ):
            return False
        if self.is_copied_module(module := getattr(named, "__module__", None) or "__main__"):
            return True
        found: object = sys.modules[module]
        for name in named.__qualname__.split("."):
            found = getattr(found, name, None)
        return found is not named

    def bindings(self, function: FunctionType) -> list[Binding]:
        if installed_module(function.__globals__):
            return []
        return reach.bindings(function, self.is_copied_module, self.copies_modules)

    def reducer_override(self, value: Any) -> Any:
        kind = type(value)
        if kind is FunctionType:
            return self._reduce_function(value) if self.is_copied(value) else NotImplemented
        if issubclass(kind, type) and self.is_copied(value):
            self.classes.append(value)
            with _by_value(value.__module__):
                make, arguments, (fields, slots), *rest = super().reducer_override(value)
            return make, arguments, (annotated(value, fields), slots), *rest
        if kind is ModuleType and self.is_copied_module(value.__name__):
            state = self._bound(reach.everything_in(vars(value)))
            return _same, (self._shell(vars(value)),), state, None, None, _bind
        if issubclass(kind, Parcel):
            self.parcels.append(value)
        return self._reduce_other(value) or super().reducer_override(value)

    def _reduce_other(self, value: Any) -> tuple[Any, ...] | None:
        kind = type(value)
        if kind is _Shell:
            return _new_module, tuple(value)
        if kind is CodeType:
            # cloudpickle would drop the file's name, which a traceback needs.
            return marshal.loads, (marshal.dumps(value),)
        if kind is CellType:
            return _new_cell, (), contents(value), None, None, _fill_cell
        if kind is _CACHED and self.is_copied(value):
            return _cached, (value.__wrapped__, value.cache_parameters())
        if kind is functools.cached_property:
            return _cached_property, (value.func, value.attrname)
        if kind is weakref.WeakKeyDictionary:
            return kind, (dict(value),)
        if place := shared_generator(value):
            return _attribute, place
        return lazy.reduce_type(value)

    def _reduce_function(self, function: FunctionType) -> tuple[Any, ...]:
        code, cells, bindings = function.__code__, function.__closure__, self.bindings(function)
        used = [*(one.value for one in bindings), *(v for c in cells or () for v in contents(c))]
        imports = [
            name
            for module in used
            if isinstance(module, ModuleType) and not self.is_copied_module(module.__name__)
            for name in reach.submodules(module, code)
        ]
        arguments = code, self._shell(function.__globals__), function.__name__, cells
        state = fields_of(function), self._bound(bindings), imports
        return _new_function, arguments, state, None, None, _fill_function

    def _bound(self, bindings: Iterable[Binding]) -> list[tuple[object, str, object]]:
        return [
            (self._shell(namespace), name, self._shell(vars(value)) if is_partial else value)
            for namespace, name, value, is_partial in bindings
        ]

    def _shell(self, namespace: Namespace) -> object:
        if module := installed_module(namespace):
            return module
        name, package, file = map(namespace.get, ("__name__", "__package__", "__file__"))
        return self._shells.setdefault(id(namespace), _Shell(str(name), package, file))


def installed_module(namespace: Namespace) -> ModuleType | None:
    module = sys.modules.get(name := str(namespace.get("__name__")))
    is_its = getattr(module, "__dict__", None) is namespace
    return module if is_its and not origin.is_own(name) else None


def fields_of(function: FunctionType) -> dict[str, object]:
    fields = {name: getattr(function, name) for name in _FIELDS if hasattr(function, name)}
    return fields | {"__annotations__": lazy.annotations_of(function), "__dict__": vars(function)}


def annotated(cls: type, fields: Mapping[str, object]) -> dict[str, object]:
    """The `fields` of a class, with its annotations in the one form that every Python takes."""
    plain = {name: value for name, value in fields.items() if name not in lazy.ANNOTATION_FIELDS}
    return plain | ({"__annotations__": found} if (found := lazy.annotations_of(cls)) else {})


def contents(cell: CellType) -> list[object]:
    try:
        return [cell.cell_contents]
    except ValueError:
        return []


def shared_generator(value: object) -> tuple[str, str] | None:
    """The module and the name of a random generator that a whole process shares."""
    if type(value).__name__ in ("Random", "RandomState"):
        for module, name in _GENERATORS:
            if getattr(sys.modules.get(module), name, None) is value:
                return module, name
    return None


@contextlib.contextmanager
def _by_value(name: str) -> Iterator[None]:
    with _REGISTRY, contextlib.ExitStack() as stack:
        module = sys.modules.get(name)
        if module and name not in cloudpickle.list_registry_pickle_by_value():
            cloudpickle.register_pickle_by_value(module)
            stack.callback(cloudpickle.unregister_pickle_by_value, module)
        yield


# What follows runs where the copy is made.


def _same(value: object) -> object:
    return value


def _attribute(module: str, name: str) -> object:
    return getattr(importlib.import_module(module), name)


def _new_module(name: str, package: str | None, file: str | None) -> ModuleType:
    module = ModuleType(name)
    own = vars(builtins) | {"__import__": _import}
    vars(module).update(__package__=package, __file__=file, __builtins__=own)
    return module


def _import(
    name: str, globals: Any = None, locals: Any = None, fromlist: Any = (), level: int = 0
) -> object:
    copied = (globals or {}).get(reach.Import(name, fromlist or (), level).key())
    return copied or builtins.__import__(name, globals, locals, fromlist, level)


def _bind(_: object, bound: Iterable[tuple[ModuleType, str, object]]) -> None:
    for module, name, value in bound:
        vars(module)[name] = value


def _new_cell() -> CellType:
    return CellType()


def _fill_cell(cell: CellType, held: list[object]) -> None:
    if held:
        cell.cell_contents = held[0]


def _new_function(
    code: CodeType, module: ModuleType, name: str, cells: tuple[CellType, ...] | None
) -> FunctionType:
    return FunctionType(code, vars(module), name, None, cells)


def _fill_function(function: FunctionType, state: tuple[Any, ...]) -> None:
    fields, bound, imports = state
    for name, value in fields.items():
        setattr(function, name, value)
    _bind(None, bound)
    for name in imports:
        importlib.import_module(name)


def _cached(function: Callable[..., object], parameters: dict[str, Any]) -> object:
    return functools.lru_cache(**parameters)(function)


def _cached_property(function: Callable[[Any], object], name: str | None) -> object:
    made = functools.cached_property(function)
    made.attrname = name
    return made
