"""Python values as the lines that a store of answers holds. `docs/formats.md` gives the format."""

import base64
import copyreg
import dataclasses
import datetime
import decimal
import functools
import json
import pathlib
import pickle
import uuid
from collections.abc import Callable
from types import BuiltinFunctionType, FunctionType, ModuleType
from typing import Any

from refold.errors import UsageError
from refold.functions import origin
from refold.functions.fingerprint import fingerprint
from refold.jobs.map.items import pickles

_TAG = "$"
_PLAIN = (type(None), bool, int, float, str)
_SPELT = (
    datetime.date,
    datetime.time,
    datetime.timedelta,
    decimal.Decimal,
    pathlib.PurePath,
    uuid.UUID,
)


class Questions:
    """The encoder of items as the lines under which their answers are stored.

    An object counts by its class's name and its state, whatever happens to the code.
    """

    def __init__(self) -> None:
        # Those of the items so far, which the function's identity must cover.
        self.classes: dict[type, None] = {}
        # The classes in the item at hand, and by its line those of each earlier item.
        self._kinds: list[type] = []
        self._kinds_by_line: dict[bytes, tuple[type, ...]] = {}

    def of(self, item: object) -> bytes:
        """It stays the same over releases of Python and of libraries, for all the usual types."""
        self._kinds.clear()
        try:
            line = _line(item, self._other)
        except (TypeError, RecursionError, pickle.PicklingError) as error:
            problem = "it is nested too deeply" if isinstance(error, RecursionError) else error
            raise UsageError(
                f"an item of type {type(item).__name__} cannot be told from others ({problem}).\n"
                "Give plain data, such as strings, tuples or dicts."
            ) from None
        if self._kinds:
            self._require_same_classes(line)
        return line

    def _require_same_classes(self, line: bytes) -> None:
        """A line has only bare names, which classes of two modules may share."""
        # Equal sets may give their members in any order.
        kinds = tuple(sorted(self._kinds, key=lambda kind: kind.__name__))
        for pair in zip(self._kinds_by_line.setdefault(line, kinds), kinds, strict=False):
            one, other = (f"{kind.__module__}.{kind.__qualname__}" for kind in pair)
            if one != other:
                raise UsageError(
                    f"two items differ only in the classes {one} and {other}, which count as one."
                    "\nPair each with a text that tells them apart."
                )

    def _other(self, item: Any) -> object:
        self.classes[kind := item if isinstance(item, type) else type(item)] = None
        self._kinds.append(kind)
        return {_TAG: ["object", [type(item).__name__, _tagged(_state(item), self._other)]]}


def _state(item: Any) -> object:
    kind = type(item)
    if isinstance(item, FunctionType | BuiltinFunctionType):
        return _function_state(item)
    if isinstance(item, type):
        return item.__name__
    if isinstance(item, _SPELT) or kind.__name__ == "NAType":
        zone = getattr(item, "tzinfo", None)
        return f"{item} {zone}" if zone else str(item)
    if kind.__module__ == "numpy" and hasattr(item, "tolist"):
        # The list of an empty array may not show its shape.
        return [str(item.dtype), item.tolist(), *([item.shape] if 0 in item.shape[:-1] else [])]
    if isinstance(item, tuple) and hasattr(item, "_asdict"):
        return dict(item._asdict())
    if dataclasses.is_dataclass(kind):
        fields = {field.name: getattr(item, field.name) for field in dataclasses.fields(kind)}
        fields = _uncached(getattr(item, "__dict__", {}), kind) | fields
        base = next((one for one in (list, dict, set) if isinstance(item, one)), None)
        return [fields, base(item)] if base and item else fields
    reducer = copyreg.dispatch_table.get(kind)
    if isinstance(reduced := reducer(item) if reducer else item.__reduce_ex__(4), str):
        return reduced
    make, arguments, state, members, pairs = (*reduced, None, None, None)[:5]
    state = _uncached(state, kind) if type(state) is dict else state
    return [getattr(make, "__name__", make), arguments, state, [*(members or ()), *(pairs or ())]]


def _function_state(function: FunctionType | BuiltinFunctionType) -> object:
    """A name stands only for a library's function that holds no values of its own."""
    if isinstance(function, FunctionType):
        if origin.is_own(function.__module__) or "<" in function.__qualname__:
            return fingerprint(function, "a function in an item", True).digest.hex()
    elif not isinstance(function.__self__, ModuleType | None):
        return [function.__self__, function.__name__]
    return [function.__module__, function.__qualname__]


def _uncached(fields: dict[Any, object], kind: type) -> dict[Any, object]:
    cached = functools.cached_property
    return {k: v for k, v in fields.items() if not isinstance(getattr(kind, str(k), 0), cached)}


def answer_of(value: object) -> bytes:
    return _line(value, lambda other: {_TAG: ["pickle", _base64(pickles.dumps(other))]})


def value_of(answer: bytes, classes: pickles.Classes) -> Any:
    if answer.startswith(b"="):
        return json.loads(answer[1:], object_hook=functools.partial(_untagged, classes))
    return answer.decode()


def _line(value: object, other: Callable[[Any], object]) -> bytes:
    if type(value) is str and value.isprintable() and not value.startswith("="):
        return value.encode()
    return b"=" + json.dumps(_tagged(value, other), separators=(",", ":")).encode()


def _tagged(value: Any, other: Callable[[Any], object]) -> object:
    kind = type(value)
    if kind in _PLAIN:
        return value
    if kind is list:
        return [one if type(one) in _PLAIN else _tagged(one, other) for one in value]
    if kind is dict and _TAG not in value and all(type(key) is str for key in value):
        return {key: _tagged(one, other) for key, one in value.items()}
    if kind is dict or kind is tuple:
        members = [list(pair) for pair in value.items()] if kind is dict else list(value)
        return {_TAG: [kind.__name__, _tagged(members, other)]}
    if kind is set or kind is frozenset:
        return {_TAG: [kind.__name__, sorted((_tagged(one, other) for one in value), key=ascii)]}
    if kind is bytes:
        return {_TAG: ["bytes", _base64(value)]}
    if (kind.__module__, kind.__name__) == ("numpy", "ndarray") and value.dtype.kind in "biufc":
        return {_TAG: ["array", [value.dtype.str, value.shape, _base64(value.tobytes())]]}
    return other(value)


def _base64(data: bytes) -> str:
    return base64.b64encode(data).decode()


def _untagged(classes: pickles.Classes, fields: dict[str, Any]) -> object:
    match fields.get(_TAG):
        case ["bytes", spelt]:
            return base64.b64decode(spelt)
        case ["pickle", spelt]:
            return pickles.loads(base64.b64decode(spelt), classes)
        case ["array", [kind, shape, spelt]]:
            import numpy

            return numpy.frombuffer(bytearray(base64.b64decode(spelt)), kind).reshape(shape)
        case [kind, members]:
            return {"dict": dict, "tuple": tuple, "set": set, "frozenset": frozenset}[kind](members)
    return fields
