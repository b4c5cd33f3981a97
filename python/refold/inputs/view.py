"""A view: a tree as one job sees it. Windows, samples and pipes are all views.

A view has the nodes of its tree. For each it says how much of it the job wants, and may give it
another name, under which its result is stored, and a detail for its task.

Cost: one call of the judge for each node that a plan reaches.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from refold.inputs.tree import Node, Split, Wanted


class Judgement(NamedTuple):
    """What a view says of one node."""

    wanted: Wanted
    # In place of the node's own. It must cover that, and the `detail`.
    name: bytes | None = None
    detail: object = None


# It gets a node, and the number of bytes in the tree before it.
Judge = Callable[[Node, int], Judgement]


class View(Node):
    """A node, and all below it, as a judge sees them."""

    __slots__ = ("_detail", "_judge", "_node", "_start")

    def __init__(self, node: Node, judge: Judge, start: int = 0) -> None:
        wanted, name, self._detail = judge(node, start)
        super().__init__(name or node.name, node.mark, node.size, node.piece, tuple, node.is_group)
        self.wanted, self._node, self._judge, self._start = wanted, node, judge, start

    def halves(self, even: bool = False) -> Sequence[Node]:
        if not (halves := self._node.halves(even)):
            return ()
        left, right = halves
        middle = self._start + left.size
        return View(left, self._judge, self._start), View(right, self._judge, middle)

    def pieces(self) -> Split[Any]:
        return Split(self._node.pieces(), self.name, self._detail)
