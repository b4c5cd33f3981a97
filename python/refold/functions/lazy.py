"""What newer Pythons work out on first use: annotations, imports and type aliases.

A copy gets their values, so it is the same whether or not the caller has looked at them.
"""

import contextlib
import inspect
import sys
import types
import typing
from typing import Any

# Where Python 3.14 keeps a class's annotations.
ANNOTATION_FIELDS = frozenset({"__annotations__", "__annotate_func__", "__annotations_cache__"})

_IMPORT = getattr(types, "LazyImportType", None)


def annotations_of(owner: Any) -> dict[str, object]:
    """As text, if they name what only a type checker imports."""
    try:
        return inspect.get_annotations(owner)
    except Exception:
        if sys.version_info >= (3, 14):
            import annotationlib

            return annotationlib.get_annotations(owner, format=annotationlib.Format.STRING)
        raise


def imported(value: Any) -> Any:
    """What a variable stands for, if `lazy import` has set it and the import works."""
    if type(value) is _IMPORT:
        with contextlib.suppress(Exception):
            return value.resolve()
    return value


def reduce_type(value: Any) -> tuple[Any, ...] | None:
    """For a part of an annotation that pickle would look up by its name, or copy with its scope."""
    kind = type(value)
    if kind is typing.NewType:
        return typing.NewType, (value.__name__, value.__supertype__)
    if kind in (typing.ParamSpec, typing.TypeVarTuple):
        return kind, (value.__name__,)
    if kind is typing.ForwardRef:
        return kind, (value.__forward_arg__,)
    if kind is getattr(typing, "TypeAliasType", None):
        if value.__type_params__:
            return _generic_alias, (kind, value.__name__, value.__value__, value.__type_params__)
        # Its value may name it, and so comes after it.
        scope: dict[str, object] = {}
        return _alias, (value.__name__, scope), (scope, value.__value__), None, None, _fill_alias
    return None


def _generic_alias(kind: Any, name: str, value: object, parameters: object) -> object:
    return kind(name, value, type_params=parameters)


def _alias(name: str, scope: dict[str, object]) -> object:
    exec(f"type {name} = _value", scope)
    return scope[name]


def _fill_alias(_: object, state: tuple[dict[str, object], object]) -> None:
    scope, scope["_value"] = state
