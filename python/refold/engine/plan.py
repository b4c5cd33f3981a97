"""Decides what to reuse, what to map and what to merge.

The walk goes down from the root, and stops at every node that has a stored result. A split is the
highest node that is within the byte limit.

Invariant: read from left to right, the steps cover each wanted byte of the input exactly once.

Cost: the nodes on the paths to what changed, and their children. Planning reads no file.
"""

from collections.abc import Callable, Iterator, Sequence, Set
from typing import NamedTuple

from refold.engine.job import Verdict
from refold.engine.stored import Stored
from refold.inputs.tree import Node


class Reuse(NamedTuple):
    node: Node
    stored: Stored


class Map(NamedTuple):
    node: Node


class Merge(NamedTuple):
    node: Node
    steps: Sequence["Step"]


Step = Reuse | Map | Merge


class Rules(NamedTuple):
    limit: int
    shares_splits: bool
    lookup: Callable[[Node], Stored | None]
    choose: Callable[[Node], Verdict] = lambda _: Verdict.USE
    # The names of nodes that are known to have a result somewhere below them.
    opened: Set[bytes] = frozenset()
    # If files are expected to grow, the limit for the split that ends one.
    end_limit: int | None = None

    def fits(self, node: Node) -> bool:
        return node.size <= self.limit and (self.shares_splits or node.piece is not None)


class Arrived(NamedTuple):
    """The part of a pipe that comes after the `done` bytes, and that more input cannot regroup.

    Only the nodes on the tree's right edge can still grow, so the splits are those of a file.
    """

    done: int
    has_ended: bool

    def chooser(self, root: Node, limit: int) -> Callable[[Node], Verdict]:
        def choose(node: Node) -> Verdict:
            assert node.piece
            start, end = node.piece.offset, node.piece.offset + node.size
            if end <= self.done:
                return Verdict.SKIP
            if end == root.size and not self.has_ended:
                return Verdict.DESCEND if node.size > limit and node.halves() else Verdict.SKIP
            return Verdict.DESCEND if start < self.done else Verdict.USE

        return choose

    def largest_closed(self, root: Node) -> Node:
        closed, edge = [], root
        while halves := edge.halves():
            closed.append(halves[0])
            edge = halves[1]
        return max(closed, key=lambda node: node.size, default=root)


def plan(node: Node, rules: Rules) -> list[Step]:
    """The steps that give the results for `node`. If all of it is wanted there is just one."""
    verdict = rules.choose(node)
    if verdict is Verdict.SKIP:
        return []
    if verdict is Verdict.USE:
        if stored := rules.lookup(node):
            return [Reuse(node, stored)]
        if rules.fits(node) and not _holds_a_result(node, rules) and not _will_grow(node, rules):
            return [Map(node)]
    if not (halves := node.halves()):
        return [Map(node)]
    steps = [step for half in halves for step in plan(half, rules)]
    # Groups exist to make splits. Above that size, merges follow the tree's own wider nodes.
    if verdict is Verdict.DESCEND or (node.is_group and not rules.fits(node)):
        return steps
    return [Merge(node, steps)]


def spread(steps: Sequence[Step], workers: int, smallest: int) -> list[Step]:
    """Halve the largest splits while workers would stand idle, if they have `smallest` bytes.

    A small edit then takes less time than its split would. The split still gets its entry, so
    later plans are as they would have been.
    """
    maps = {step.node.name: step.node for step in walk(steps) if isinstance(step, Map)}
    halved: dict[bytes, Sequence[Node]] = {}
    nodes = list(maps.values())
    while nodes and len(maps) + len(halved) < workers:
        nodes.remove(node := max(nodes, key=lambda node: node.size))
        if node.size >= smallest and (halves := node.halves(even=True)):
            halved[node.name] = halves
            nodes += halves

    def rebuilt(step: Step) -> Step:
        if isinstance(step, Merge):
            return Merge(step.node, [rebuilt(part) for part in step.steps])
        if isinstance(step, Map) and step.node.name in halved:
            return Merge(step.node, [rebuilt(Map(half)) for half in halved[step.node.name]])
        return step

    return [rebuilt(step) for step in steps] if halved else list(steps)


def _will_grow(node: Node, rules: Rules) -> bool:
    """An append renames the split that ends the file, so that one is kept small."""
    piece, limit = node.piece, rules.end_limit
    return bool(piece and limit and node.size > limit and piece.ends_file())


def _holds_a_result(node: Node, rules: Rules) -> bool:
    if node.name in rules.opened:
        return True
    if node.piece and rules.end_limit and node.size > rules.end_limit:
        # What was computed while the file ended in this node starts where the node does.
        while halves := node.halves():
            if rules.lookup(node := halves[0]):
                return True
        return False
    # A file that was computed stays so when rotation gives it new neighbours. Within a file the
    # search would cost a lookup for every chunk, and save less than one task.
    return node.piece is None and any(
        rules.lookup(half) or _holds_a_result(half, rules) for half in node.halves()
    )


def walk(steps: Sequence[Step]) -> Iterator[Step]:
    """Every step, each after those that it needs."""
    for step in steps:
        if isinstance(step, Merge):
            yield from walk(step.steps)
        yield step
