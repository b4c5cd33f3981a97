"""What a worker does for a split, and for the probe."""

import functools
import pickle
from collections.abc import Sequence

from refold.functions import values
from refold.functions.parcel import Parcel
from refold.functions.shipment import ShipmentMember


def map_split(function: ShipmentMember, data: Parcel, out: str) -> None:
    values.save(function.kept()(data.read()), out)


def map_data(function: ShipmentMember, data: bytes) -> bytes:
    return values.dumps(function.kept()(data))


def merge_results(function: ShipmentMember, results: Sequence[bytes]) -> bytes:
    return values.dumps(functools.reduce(function.kept(), map(pickle.loads, results)))


def load(function: ShipmentMember) -> None:
    function.kept()
