"""Which bucket a key goes to. Equal keys get the same in every process and every run.

Workers have a fixed hash seed, but Python hashes None, NaN and most objects by their address.
"""

import bisect
import dataclasses
import datetime
import enum
import numbers
import pathlib
import sys
import uuid
from collections.abc import Callable, Iterable, Sequence
from typing import Any

BUCKETS = 256
_PLAIN = frozenset({str, int, bytes, bool})
_BY_VALUE = (
    *(str, bytes, range, numbers.Number, enum.Enum, uuid.UUID, pathlib.PurePath),
    *(datetime.date, datetime.time, datetime.timedelta),
)


def _stand_in(key: Any) -> object:
    if type(key) in _PLAIN:
        return key
    if isinstance(key, tuple | list):
        return tuple([one if type(one) in _PLAIN else _stand_in(one) for one in key])
    if isinstance(key, frozenset):
        return frozenset(map(_stand_in, key))
    if isinstance(key, _BY_VALUE) or type(key).__module__ == "numpy":
        return key if key == key else 0
    # Only the `__eq__` that the decorator writes is known to compare just the fields.
    equality = getattr(type(key).__eq__, "__code__", None)
    if dataclasses.is_dataclass(key) and equality and equality.co_filename == "<string>":
        return _stand_in([getattr(key, f.name) for f in dataclasses.fields(key) if f.compare])
    return 0


def hashes(keys: Sequence[object]) -> Iterable[int]:
    """A tuple's hash mixes the bits, which that of a number does not."""
    is_plain = _PLAIN.issuperset(map(type, keys))
    return map(hash, zip(keys if is_plain else map(_stand_in, keys), strict=True))


def portable_hash(key: object) -> int:
    """PySpark's, so that a given number of partitions holds the same keys as there."""
    if not isinstance(key, tuple):
        return hash(_stand_in(key))
    value = 0x345678
    for one in key:
        value = ((value ^ portable_hash(one)) * 1_000_003) & sys.maxsize
    return value ^ len(key)


# Routes. Each gives the buckets of some keys.


def by_hash(keys: Sequence[object]) -> Iterable[int]:
    return [value & (BUCKETS - 1) for value in hashes(keys)]


def by_partition(
    function: Callable[[Any], int], partitions: int, each: int, keys: Sequence[object]
) -> Iterable[int]:
    """A partition has `each` buckets."""
    pairs = zip(keys, hashes(keys), strict=True)
    return [function(key) % partitions * each + value % each for key, value in pairs]


def by_order(
    function: Callable[[Any], Any], bounds: Sequence[Any], ascending: bool, keys: Sequence[object]
) -> Iterable[int]:
    spread = [rank * BUCKETS // (len(bounds) + 1) for rank in range(len(bounds) + 1)]
    spread = spread if ascending else spread[::-1]
    return [spread[bisect.bisect_left(bounds, function(key))] for key in keys]
