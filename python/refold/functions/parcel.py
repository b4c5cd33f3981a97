"""Bytes that travel to a worker by name, and are fetched only if it needs them."""

from collections.abc import Callable, Iterable
from typing import Any

from refold.errors import RefoldError


class Parcel:
    """Bytes with a name. `needs` are the parcels that its bytes name."""

    # A worker puts its line to the driver here.
    fetch: Callable[[bytes], bytes] | None = None

    def __init__(
        self, name: bytes, read: Callable[[], bytes] | None = None, needs: Iterable["Parcel"] = ()
    ) -> None:
        self.name = name
        self.reader = read
        self.needs = list(needs)

    def read(self) -> bytes:
        if self.reader:
            return self.reader()
        if not Parcel.fetch:
            raise RefoldError("a stored result names a class or a broadcast that this run lacks")
        return Parcel.fetch(self.name)

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.name,)

    def __repr__(self) -> str:
        return self.name.hex()

    def __hash__(self) -> int:
        return hash(self.name)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Parcel) and self.name == other.name
