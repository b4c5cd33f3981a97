"""The input's tree, as the plan walks it.

The core builds each file's tree, and one more over the files. Nodes become Python objects only
when a walk reaches them.

Invariant: a node's name covers its bytes, their context, and whether they start a file. Equal
names therefore mean that any job gives equal results.
"""

import enum
import functools
import itertools
from collections.abc import Callable, Iterable, Sequence
from typing import Any, Protocol, Self, TypeVar

from refold import _core
from refold.inputs.source import Piece, Source


class FragmentSource(Protocol):
    """The file that a fragment is of."""

    @property
    def path(self) -> str: ...

    @property
    def size(self) -> int: ...

    def hold(self) -> None:
        """A task is going to read it."""

    def release(self) -> None:
        """That task is done."""


class Fragment(Protocol):
    """Whole records that adjoin in one file, as its format delimits them.

    A format supplies its own, with what its tasks need to read them. For text they are `Piece`s.
    """

    @property
    def source(self) -> FragmentSource: ...

    @property
    def offset(self) -> int:
        """The bytes in the file's earlier fragments."""

    @property
    def size(self) -> int: ...

    def through(self, last: Self, size: int) -> Self:
        """One of `size` bytes, which goes on to the end of a later one."""


F = TypeVar("F", bound=Fragment)


class Wanted(enum.Enum):
    """How much of a node a job wants. Only a view wants less than all."""

    ALL = enum.auto()
    NONE = enum.auto()
    # Ask again of its parts.
    PART = enum.auto()
    # It may still grow, and then be regrouped. Only parts that fill a split are safe to compute.
    GROWING = enum.auto()


class Split(list[F]):
    """The fragments below the node that has this `name`, and all else that its task needs."""

    def __init__(self, pieces: Iterable[F], name: bytes, detail: Any = None) -> None:
        super().__init__(pieces)
        self.name, self.detail = name, detail


class Node:
    """Part of the input, under a name that covers it."""

    __slots__ = ("_children", "is_group", "mark", "name", "piece", "size", "wanted")

    def __init__(
        self,
        name: bytes,
        mark: int,
        size: int,
        piece: Fragment | None,
        children: Callable[[], Sequence["Node"]],
        is_group: bool = False,
    ) -> None:
        self.name = name
        self.mark = mark
        self.size = size
        # None if the node spans several files.
        self.piece = piece
        self._children = children
        # Whether `halves` made it out of some of a node's children.
        self.is_group = is_group
        self.wanted = Wanted.ALL

    def halves(self, even: bool = False) -> Sequence["Node"]:
        """The children in two groups, parted at the highest mark. A leaf has none.

        Sizes go up about eightfold from a node to its parent, and groups fill that gap, so splits
        can be near any limit. Marks decide, so an edit leaves the other groups as they were.
        `even` gives that up for halves of about one size.
        """
        children = self._children()
        count = len(children)
        if not count:
            return ()
        if even:
            ends = list(itertools.accumulate(child.size for child in children))
            at = min(range(1, count), key=lambda i: abs(2 * ends[i - 1] - self.size))
        else:
            at = max(range(1, count), key=lambda i: (children[i].mark, -abs(2 * i - count)))
        return _group(children[:at]), _group(children[at:])

    def pieces(self) -> Split[Any]:
        below = (
            (piece for child in self._children() for piece in child.pieces())
            if not self.piece
            else [self.piece]
        )
        return Split(below, self.name)

    def splits(self, limit: int) -> list["Node"]:
        """The highest nodes that are within `limit`, in order."""
        halves = self.halves() if self.size > limit else ()
        return [node for half in halves for node in half.splits(limit)] or [self]


class Leaf(Node):
    """One task's input, which may also come from earlier results. Its `name` must cover it all."""

    __slots__ = ("_split",)

    def __init__(
        self, name: bytes, size: int, pieces: Sequence[Fragment], detail: object = None
    ) -> None:
        super().__init__(name, int.from_bytes(name[:8], "little"), size, None, tuple)
        self._split = Split(pieces, name, detail)

    def pieces(self) -> Split[Any]:
        return self._split


def unsplit(node: Node) -> Node:
    """The same input as one task's, whatever its size and whatever is stored for its parts."""
    return Leaf(_core.digest(b"unsplit", node.name), node.size, node.pieces())


def at_its_offset(node: Node) -> Node:
    """The same part of a file, for a job that gives other results where that lies elsewhere."""
    assert node.piece
    name = _core.digest(b"at %d" % node.piece.offset, node.name)
    return Node(
        name, node.mark, node.size, node.piece, lambda: [*map(at_its_offset, node._children())]
    )


def node_over(children: Sequence[Node], is_group: bool = False) -> Node:
    """One level above any nodes, in their order."""
    if len(children) == 1:
        return children[0]
    name = _core.digest(b"over", *(child.name for child in children))
    size = sum(child.size for child in children)
    return Node(name, children[0].mark, size, None, lambda: children, is_group)


def _group(nodes: Sequence[Node]) -> Node:
    if len(nodes) == 1:
        return nodes[0]
    size = sum(node.size for node in nodes)
    name = _core.digest(b"group", *(node.name for node in nodes))
    piece = _spanning(nodes[0], nodes[-1], size)
    return Node(name, nodes[0].mark, size, piece, lambda: nodes, is_group=True)


def _spanning(first: Node, last: Node, size: int) -> Fragment | None:
    if first.piece and last.piece and first.piece.source is last.piece.source:
        return first.piece.through(last.piece, size)
    return None


def file_tree(source: Source, context: bytes) -> Node:
    """The file's chunks are loaded only if a walk goes below its root."""

    def children() -> list[Node]:
        return _file_nodes(source, context, source.tree.node(source.tree.root)[4])

    root = source.outline
    piece = Piece(source, context, 0, root.size, 0, root.end_chunk)
    return Node(_core.digest(b"start", context, root.digest), root.mark, root.size, piece, children)


def _file_nodes(source: Source, context: bytes, indexes: tuple[int, int]) -> list[Node]:
    def node(index: int) -> Node:
        digest, mark, (start, end), chunks, children = source.tree.node(index)
        name = _core.digest(b"rest" if start else b"start", context, digest)
        piece = Piece(source, context, start, end - start, *chunks)
        return Node(name, mark, piece.size, piece, lambda: _file_nodes(source, context, children))

    return [*map(node, range(*indexes))]


def tree_over(leaves: Sequence[Node]) -> Node | None:
    """One tree over other trees, or over the parts of one file, in their order."""
    return tree_of([(leaf.name, leaf.mark, leaf.size) for leaf in leaves], leaves.__getitem__)


def tree_of(outlines: Sequence[tuple[bytes, int, int]], make: Callable[[int], Node]) -> Node | None:
    """As `tree_over`, given the name, mark and size of each leaf. A walk has it `make` a few."""
    tree, leaf = _core.Tree.of_leaves(outlines), functools.cache(make)

    def node(index: int) -> Node:
        digest, mark, (start, end), (first, stop), children = tree.node(index)
        if children[0] == children[1]:
            return leaf(first)
        piece = _spanning(leaf(first), leaf(stop - 1), end - start)
        return Node(digest, mark, end - start, piece, lambda: [node(i) for i in range(*children)])

    return node(tree.root) if outlines else None
