"""Keys: digests of plain values."""

import enum
import json
import os

from refold._core import digest

# The `repr` of each class in these modules tells its values apart.
_EXACT_REPRS = {"datetime", "decimal", "uuid"}
_encode = json.JSONEncoder(separators=(",", ":"), check_circular=False).encode


def key_of(kind: str, *parts: object) -> bytes:
    """A digest of `parts`, among the keys of one `kind`.

    Raises `TypeError` for a value that is not plain data, whose spelling might not tell it from
    another, or might differ from one run to the next.
    """
    spelt = (p if isinstance(p, bytes) else _encode(_tagged(p)).encode() for p in parts)
    return digest(kind.encode(), *spelt)


def _tagged(value: object) -> object:
    """The same as JSON, in which an object stands for a type that JSON lacks."""
    if value is None or isinstance(value, str | int | float):
        return value
    if isinstance(value, list | tuple):
        return [*map(_tagged, value)]
    if isinstance(value, bytes):
        return {"bytes": value.hex()}
    if isinstance(value, dict):
        return {"dict": [*map(_tagged, value.items())]}
    if isinstance(value, set | frozenset):
        return {"set": sorted(_encode(_tagged(item)) for item in value)}
    if isinstance(value, enum.Enum) or any(c.__module__ in _EXACT_REPRS for c in type(value).mro()):
        return {"repr": repr(value)}
    if isinstance(value, os.PathLike):
        return _tagged(os.fspath(value))
    if hasattr(value, "tolist"):
        # NumPy's numbers, which users give where an option takes Python's.
        return _tagged(value.tolist())
    raise TypeError(f"a {type(value).__name__} cannot be part of a key")
