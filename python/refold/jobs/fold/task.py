"""What a worker does for a split."""

from refold.functions import values
from refold.functions.parcel import Parcel
from refold.functions.shipment import Member


def map_split(function: Member, data: Parcel, out: str) -> None:
    values.save(function.kept()(data.read()), out)


def load(function: Member) -> None:
    function.kept()
