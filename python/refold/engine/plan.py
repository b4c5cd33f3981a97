"""Decides what to reuse, what to map and what to merge.

The walk goes down from the root, and stops at every node that has a stored result. A split is the
highest node that is within the byte limit.

Invariant: read from left to right, the steps cover each wanted byte of the input exactly once.

Cost: the nodes on the paths to what changed, and their children. Planning reads no file.
"""

from collections.abc import Callable, Iterator, Sequence, Set
from typing import NamedTuple

from refold.engine.stored import Stored
from refold.inputs.tree import Node, Wanted


class Reuse(NamedTuple):
    """A step that takes a node's result from the cache."""

    node: Node
    stored: Stored


class Map(NamedTuple):
    """A step that computes a node as one split."""

    node: Node


class Merge(NamedTuple):
    """A step that makes a node's result from those of other steps."""

    node: Node
    steps: Sequence["Step"]


Step = Reuse | Map | Merge


class Rules(NamedTuple):
    """All that a plan depends on, beside the tree."""

    limit: int
    spans_files: bool
    lookup: Callable[[Node], Stored | None]
    # The names of nodes that are known to have a result somewhere below them.
    opened: Set[bytes] = frozenset()
    # If files are expected to grow, the limit for the split that ends one.
    end_limit: int | None = None
    # Within a split, no result is looked for in a part with fewer bytes.
    finest: float = 0

    def fits(self, node: Node) -> bool:
        return node.size <= self.limit and (self.spans_files or node.piece is not None)


def plan(node: Node, rules: Rules) -> list[Step]:
    """The steps that give the results for `node`. If all of it is wanted there is just one."""
    if node.wanted is Wanted.NONE:
        return []
    if node.wanted is Wanted.ALL:
        if stored := rules.lookup(node):
            return [Reuse(node, stored)]
        if rules.fits(node) and not _holds_a_result(node, rules) and not _will_grow(node, rules):
            return [Map(node)]
    halves = node.halves()
    if node.wanted is Wanted.GROWING and (rules.fits(node) or not halves):
        return []
    if not halves:
        return [Map(node)]
    steps = [step for half in halves for step in plan(half, rules)]
    # Groups exist to make splits. Above that size, merges follow the tree's own wider nodes.
    if node.wanted is not Wanted.ALL or (node.is_group and not rules.fits(node)):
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
    if not (piece and limit and node.size > limit):
        return False
    return piece.offset + piece.size == piece.source.size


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
        rules.lookup(half) or _holds_a_result(half, rules)
        for half in node.halves()
        if half.size >= rules.finest
    )


def walk(steps: Sequence[Step]) -> Iterator[Step]:
    """Every step, each after those that it needs."""
    for step in steps:
        if isinstance(step, Merge):
            yield from walk(step.steps)
        yield step


def distinct(steps: Sequence[Step]) -> list[Step]:
    """As `walk`, but equal stretches of the input have one name, and are computed once."""
    return [*{step.node.name: step for step in walk(steps)}.values()]
