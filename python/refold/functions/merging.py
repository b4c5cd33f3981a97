"""Merges stored values with the user's function. Each is loaded afresh, so it may mutate them."""

from collections.abc import Callable, Sequence
from typing import Any

from refold.functions import values
from refold.functions.shipment import Shipment, ShipmentMember


class Merging:
    """A running merge of stored values, which are added in order.

    A merge that updates its left side costs about the size of its right, so that side stays small.
    Any other may copy both, so it gets sides of one size, and never takes quadratic time.
    """

    def __init__(self, merge: Callable[[Any, Any], Any]) -> None:
        self._merge = merge
        # Values, with the number of results in each. One that is updated in place counts as one.
        self._stack: list[tuple[Any, int]] = []

    def add(self, path: str) -> None:
        self._stack.append((values.load(path), 1))
        while len(self._stack) > 1 and self._stack[-2][1] <= self._stack[-1][1]:
            self._merge_last()

    def value(self) -> Any:
        while len(self._stack) > 1:
            self._merge_last()
        return self._stack[0][0]

    def _merge_last(self) -> None:
        (right, more), (left, count) = self._stack.pop(), self._stack.pop()
        value = self._merge(left, right)
        self._stack.append((value, 1 if value is left else count + more))


def merged(merge: Callable[[Any, Any], Any], paths: Sequence[str]) -> Any:
    merging = Merging(merge)
    for path in paths:
        merging.add(path)
    return merging.value()


def merge_task(merge: Shipment | ShipmentMember, paths: Sequence[str], out: str) -> None:
    values.save(merged(merge.kept(), paths), out)
