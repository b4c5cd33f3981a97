"""Keys: digests of plain values."""

import enum
import json

from refold._core import digest

# The `repr` of each class in these modules tells its values apart.
_EXACT_REPRS = {"datetime", "decimal", "uuid"}


def key_of(kind: str, *parts: object) -> bytes:
    """A digest of `parts`, among the keys of one `kind`.

    Raises `TypeError` for a value that is not plain data, whose spelling might not tell it from
    another, or might differ from one run to the next.
    """
    spelt = (part if isinstance(part, bytes) else _ENCODER.encode(part).encode() for part in parts)
    return digest(kind.encode(), *spelt)


def _tagged(value: object) -> object:
    if isinstance(value, bytes):
        return {"\0bytes": value.hex()}
    if isinstance(value, set | frozenset):
        return {"\0set": sorted(map(_ENCODER.encode, value))}
    if isinstance(value, enum.Enum) or any(c.__module__ in _EXACT_REPRS for c in type(value).mro()):
        return {"\0repr": repr(value)}
    raise TypeError(f"a {type(value).__name__} cannot be part of a key")


_ENCODER = json.JSONEncoder(separators=(",", ":"), default=_tagged, check_circular=False)
