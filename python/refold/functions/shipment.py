"""A function or a value, frozen as it is now and named by its fingerprint."""

import functools
import io
import pickle
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from refold._core import digest
from refold.errors import UncopyableError
from refold.functions import values
from refold.functions.copying import Copier
from refold.functions.fingerprint import Fingerprint, fingerprint
from refold.functions.parcel import Parcel
from refold.functions.settings import LibrarySettings
from refold.serialize import Payload


class Shipment(Parcel):
    """A pickled value, named by its fingerprint."""

    # Only the driver has it.
    fingerprint: Fingerprint

    def load(self) -> Any:
        """A fresh copy."""
        unpickler = pickle.Unpickler(io.BytesIO(self.read()))
        try:
            value, classes = unpickler.load(), unpickler.load()
        except Exception as error:  # It runs the user's own `__setstate__`, and imports.
            problem = f"{type(error).__name__}: {error}"
            raise UncopyableError(f"a worker cannot load the job ({problem})") from None
        for name, cls in classes:
            values.name_class(name, cls)
        return value

    @functools.lru_cache(maxsize=32)  # noqa: B019 (holding on to them is the point)
    def kept(self) -> Any:
        """A copy that later tasks of this worker get too."""
        return self.load()


class ShipmentMember(NamedTuple):
    """One of the functions that were shipped together. `fingerprint` covers it alone."""

    shipment: Shipment
    at: int
    fingerprint: Fingerprint

    @property
    def name(self) -> bytes:
        return self.fingerprint.digest

    def kept(self) -> Any:
        return self.shipment.kept()[self.at][0]

    def __reduce__(self) -> tuple[Any, ...]:
        return ShipmentMember, (self.shipment, self.at, None)


def ship_together(
    functions: Mapping[str, object], classes: Sequence[type] = ()
) -> list[ShipmentMember]:
    """By their labels, with the user's modules and settings as they are now.

    A worker has one copy of each class, whose methods must share their globals with them all.
    """
    settings = LibrarySettings()
    given = {label: (function, classes, settings) for label, function in functions.items()}
    taken = [fingerprint(one, label, True) for label, one in given.items()]
    whole = taken[0]._replace(digest=digest(*(one.digest for one in taken)))
    shipment = _packed(list(given.values()), " or ".join(given), True, whole)
    return [ShipmentMember(shipment, at, one) for at, one in enumerate(taken)]


def ship(value: object, label: str, copies_modules: bool) -> Shipment:
    """`label` names the value for the user. Raises `UncopyableError`."""
    return _packed(value, label, copies_modules, fingerprint(value, label, copies_modules))


def _packed(value: object, label: str, copies_modules: bool, taken: Fingerprint) -> Shipment:
    copier = Copier(file := io.BytesIO(), copies_modules)
    try:
        copier.dump(value)
    except Exception as error:
        raise UncopyableError(f"{label} cannot be copied ({error})") from None
    classes = [(fingerprint(cls, "a class", copies_modules).digest, cls) for cls in copier.classes]
    copier.dump(classes)
    for name, cls in classes:
        values.name_class(name, cls)
    shipment = Shipment(taken.digest, Payload(file.getvalue()).read, copier.parcels)
    shipment.fingerprint = taken
    return shipment
