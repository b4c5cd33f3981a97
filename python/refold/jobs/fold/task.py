"""What a worker does for a split."""

from refold.functions import values
from refold.functions.parcel import Parcel
from refold.functions.shipment import Shipment


def map_split(function: Shipment, data: Parcel, out: str) -> None:
    values.save(function.kept()(data.read()), out)


def load(function: Shipment) -> None:
    function.kept()
