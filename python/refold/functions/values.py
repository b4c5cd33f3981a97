"""How what the user's functions return is stored.

It is pickled. A class that was copied to the worker goes by its fingerprint, so equal results have
equal bytes in every run, and the driver gets instances of its own class back.
"""

import io
import itertools
import pickle
from collections.abc import Iterable, Iterator
from typing import IO, Any

import cloudpickle

from refold.functions.parcel import Parcel

# Pickling a list at once is much faster than one record at a time.
_FIRST_BATCH, _BATCH_BYTES, _LARGEST_BATCH = 16, 1 << 20, 1 << 16

CLASSES: dict[bytes, type] = {}
_NAMES: dict[type, bytes] = {}


def name_class(name: bytes, cls: type) -> None:
    CLASSES[name], _NAMES[cls] = cls, name


def _class_named(name: bytes) -> type:
    """A later stage may get instances of a class that its own functions do not mention."""
    cls = CLASSES.get(name) or pickle.loads(Parcel(name).read())
    name_class(name, cls)
    return cls


class _ValuePickler(cloudpickle.Pickler):  # type: ignore[misc]
    """A pickler that stores the user's classes by name."""

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, type) and value in _NAMES:
            return _class_named, (_NAMES[value],)
        return super().reducer_override(value)


def dumps(value: object) -> bytes:
    _ValuePickler(file := io.BytesIO(), protocol=5).dump(value)
    return file.getvalue()


def save(value: object, path: str) -> None:
    with open(path, "wb") as file:
        _ValuePickler(file, protocol=5).dump(value)


def load(path: str) -> Any:
    with open(path, "rb") as file:
        return pickle.load(file)


def write_records(records: Iterable[object], file: IO[bytes]) -> None:
    """In batches of about a megabyte."""
    rest, count = iter(records), _FIRST_BATCH
    while batch := list(itertools.islice(rest, count)):
        count = next_count(count, file.write(dumps(batch)), _BATCH_BYTES)


def next_count(count: int, size: int, wanted: int) -> int:
    """The records for the next batch, if `count` of them took `size` bytes."""
    return max(1, min(count * wanted // size, 64 * count, _LARGEST_BATCH))


def read_batches(file: IO[bytes], end: int) -> Iterator[list[Any]]:
    while file.tell() < end:
        yield pickle.load(file)
