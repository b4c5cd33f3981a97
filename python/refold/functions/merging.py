"""Merges stored values with the user's function. Each is loaded afresh, so it may mutate them."""

from collections.abc import Callable, Sequence
from typing import Any

from refold.functions import values
from refold.functions.shipment import Shipment

# As many as a node has children, twice over for those that only grouped splits.
_IN_A_ROW = 32


def merged(merge: Callable[[Any, Any], Any], paths: Sequence[str]) -> Any:
    """Long rows go by halves, since a merge that concatenates would take quadratic time."""
    if len(paths) > _IN_A_ROW:
        half = len(paths) // 2
        return merge(merged(merge, paths[:half]), merged(merge, paths[half:]))
    value = values.load(paths[0])
    for path in paths[1:]:
        value = merge(value, values.load(path))
    return value


def merge_task(merge: Shipment, paths: Sequence[str], out: str) -> None:
    values.save(merged(merge.kept(), paths), out)
