"""What a function's code can reach beyond its arguments, read from its bytecode.

Where that cannot be told, as when a module is passed around, all of the module counts.
"""

import dis
import functools
import importlib.util
import re
import sys
from collections.abc import Callable, Iterator
from types import CodeType, FunctionType, ModuleType
from typing import Any, NamedTuple

from refold.functions import lazy

Namespace = dict[str, Any]

_GLOBAL = {"LOAD_GLOBAL", "LOAD_NAME", "LOAD_FROM_DICT_OR_GLOBALS", "DELETE_GLOBAL"}
_ATTRIBUTE = {"LOAD_ATTR", "LOAD_METHOD"}
# Each copy of a module gets its own.
_MACHINERY = {"__builtins__", "__cached__", "__loader__", "__spec__", "__warningregistry__"}


class Binding(NamedTuple):
    """A global name that a function reads, with its value."""

    namespace: Namespace
    name: str
    value: Any
    # The value is a module, of which only those names are used that other bindings give.
    is_partial: bool = False


class Import(NamedTuple):
    """An import within a function."""

    name: str
    wanted: tuple[str, ...]
    level: int

    def key(self) -> str:
        """Among the globals of a copy, the name of the module that it gives."""
        return " ".join(["import", "." * self.level + self.name, *self.wanted])


def bindings(
    function: FunctionType, is_copied: Callable[[str], bool], follows_globals: bool
) -> list[Binding]:
    """With `follows_globals`, a call of `globals()` reaches them all."""
    chains, home = _chains(function.__code__), function.__globals__
    found = everything_in(home) if follows_globals and ("globals",) in chains else []
    if names_in(function.__code__) & {"argv", "parse_args", "parse_known_args"}:
        found.append(Binding(vars(sys), "argv", sys.argv))
    for statement in imports(function.__code__):
        found += _imported(statement, home, is_copied)
    for chain in chains:
        namespace = home
        for name, following in zip(chain, [*chain[1:], None], strict=True):
            if name not in namespace or name in _MACHINERY:
                break
            value = lazy.imported(namespace[name])
            is_module = type(value) is ModuleType and is_copied(value.__name__)
            is_partial = is_module and following in vars(value)
            found.append(Binding(namespace, name, value, is_partial))
            if not is_partial:
                break
            namespace = vars(value)
    return list({(id(one.namespace), one.name, one.is_partial): one for one in found}.values())


def _imported(
    statement: Import, home: Namespace, is_copied: Callable[[str], bool]
) -> list[Binding]:
    """What an import within a function would give, if that is a copied module and is there."""
    name, wanted, level = statement
    try:
        full = importlib.util.resolve_name("." * level + name, home.get("__package__"))
    except ImportError:
        return []
    if full not in sys.modules or not is_copied(full):
        return []
    fields = vars(module := sys.modules[full if wanted else full.partition(".")[0]])
    if not fields.keys() >= set(wanted):
        return []
    given = Binding(home, statement.key(), module, is_partial=bool(wanted))
    return [given, *(Binding(fields, one, lazy.imported(fields[one])) for one in wanted)]


def everything_in(namespace: Namespace) -> list[Binding]:
    left_out = {*_MACHINERY, "__file__", "__path__"}
    names = [name for name in namespace if name not in left_out]
    return [Binding(namespace, name, lazy.imported(namespace[name])) for name in names]


def submodules(module: ModuleType, code: CodeType) -> Iterator[str]:
    """Those that the code may take from `module` as attributes, which an import has put there."""
    for name in names_in(code):
        if (full := f"{module.__name__}.{name}") in sys.modules and name in vars(module):
            yield full
            if sys.modules[full].__name__ == full:
                yield from submodules(sys.modules[full], code)


@functools.lru_cache(maxsize=4096)
def names_in(code: CodeType) -> frozenset[str]:
    """Those of its globals, attributes, imports and free variables."""
    dotted = (name for one in nested(code) for name in (*one.co_names, *one.co_freevars))
    return frozenset(part for name in dotted for part in name.split("."))


@functools.lru_cache(maxsize=4096)
def _chains(code: CodeType) -> list[tuple[str, ...]]:
    """Each global that it loads, with the attributes that it then takes in a row."""
    chains: list[list[str]] = []
    # pandas' `query` looks up `@name` among its caller's variables.
    named = re.compile(r"\w+" if {"eval", "exec"} & names_in(code) else r"@(\w+)")
    for one in nested(code):
        is_open = False
        for instruction in dis.get_instructions(one):
            if instruction.opname in _GLOBAL:
                chains.append([instruction.argval])
                is_open = True
            elif is_open and instruction.opname in _ATTRIBUTE:
                chains[-1].append(instruction.argval)
            elif instruction.opname != "EXTENDED_ARG":
                is_open = False
        texts = (constant for constant in one.co_consts if isinstance(constant, str))
        chains += ([name] for text in texts for name in named.findall(text))
    return sorted(set(map(tuple, chains)))


@functools.lru_cache(maxsize=4096)
def imports(code: CodeType) -> list[Import]:
    found: list[Import] = []
    for one in nested(code):
        steps = [step for step in dis.get_instructions(one) if step.opname != "EXTENDED_ARG"]
        found += (
            Import(step.argval, wanted.argval or (), level.argval)
            for level, wanted, step in zip(steps, steps[1:], steps[2:], strict=False)
            if step.opname == "IMPORT_NAME"
        )
    return found


def nested(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from nested(constant)
