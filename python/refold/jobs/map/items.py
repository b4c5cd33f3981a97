"""Python values as the lines that a store of answers holds. `docs/formats.md` gives the format."""

import base64
import dataclasses
import datetime
import decimal
import json
import pathlib
import pickle
import uuid
from collections.abc import Callable
from typing import Any

from refold.functions.fingerprint import fingerprint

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


def question_of(item: object) -> bytes:
    """It stays the same over releases of Python and of libraries, for all the usual types."""
    return _line(item, _other_question)


def answer_of(value: object) -> bytes:
    return _line(value, lambda other: {_TAG: ["pickle", _base64(pickle.dumps(other, protocol=5))]})


def value_of(answer: bytes) -> Any:
    if answer.startswith(b"="):
        return json.loads(answer[1:], object_hook=_untagged)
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


def _other_question(item: Any) -> object:
    kind = type(item)
    fields: object
    if isinstance(item, _SPELT) or kind.__name__ == "NAType":
        fields = str(item)
    elif kind.__module__ == "numpy":
        fields = [str(item.dtype), item.tolist()]
    elif dataclasses.is_dataclass(kind):
        fields = {field.name: getattr(item, field.name) for field in dataclasses.fields(kind)}
    elif isinstance(item, tuple):
        fields = list(item)
    else:
        fields = fingerprint(item, f"an item of type {kind.__name__}", True).digest.hex()
    return {_TAG: ["object", [kind.__name__, _tagged(fields, _other_question)]]}


def _base64(data: bytes) -> str:
    return base64.b64encode(data).decode()


def _untagged(fields: dict[str, Any]) -> object:
    match fields.get(_TAG):
        case ["bytes", spelt]:
            return base64.b64decode(spelt)
        case ["pickle", spelt]:
            return pickle.loads(base64.b64decode(spelt))
        case ["array", [kind, shape, spelt]]:
            import numpy

            return numpy.frombuffer(bytearray(base64.b64decode(spelt)), kind).reshape(shape)
        case [kind, members]:
            return {"dict": dict, "tuple": tuple, "set": set, "frozenset": frozenset}[kind](members)
    return fields
