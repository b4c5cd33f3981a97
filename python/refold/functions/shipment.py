"""A function or a value, frozen as it is now and named by its fingerprint."""

import functools
import io
import pickle
from typing import Any

from refold.errors import UncopyableError
from refold.functions import values
from refold.functions.copying import Copier
from refold.functions.fingerprint import Fingerprint, fingerprint
from refold.functions.parcel import Parcel


class Shipment(Parcel):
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


def ship(value: object, label: str, copies_modules: bool) -> Shipment:
    """`label` names the value for the user. Raises `UncopyableError`."""
    taken = fingerprint(value, label, copies_modules)
    copier = Copier(file := io.BytesIO(), copies_modules)
    try:
        copier.dump(value)
    except Exception as error:
        raise UncopyableError(f"{label} cannot be copied ({error})") from None
    classes = [(fingerprint(cls, "a class", copies_modules).digest, cls) for cls in copier.classes]
    copier.dump(classes)
    for name, cls in classes:
        values.name_class(name, cls)
    shipment = Shipment(taken.digest, file.getvalue, copier.parcels)
    shipment.fingerprint = taken
    return shipment
