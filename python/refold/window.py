"""`refold.Window`: values under ordered keys, and their merge, kept up as the window slides.

It is a B-tree that is aggregated from its two ends, as FiBA is (Tangwongsan, Hirzel and Schneider).
The paths to the first and the last key pass by a few whole subtrees at each level. For each path
a stack holds the running merge of those, from the root outwards. A change near an end thus spoils
only the top of one stack, and the result is one merge of the two tops.

Changes only mark what they spoil. Merges run when a result is asked for.

Cost in merges, amortised: O(1) for a change at either end, O(log d) at distance d from the nearer
one, and O(log k) to drop k keys.
"""

import bisect
import functools
import operator
from collections.abc import Callable, Iterator, Sequence
from typing import Any, Generic, NamedTuple, TypeVar

T = TypeVar("T")

# Between operations a node below the root has at least `_FEWEST` children.
_FEWEST, _MOST = 2, 8
_KEY = operator.attrgetter("key")


class _SubtreeTotal(NamedTuple):
    """The merge of a subtree's values. Each change makes a new one, so its identity tells that."""

    value: Any


class _Subtree:
    """A node of the B-tree, or an item, which has no children and whose total is its value."""

    __slots__ = ("children", "key", "total")

    def __init__(
        self, key: Any, children: list["_Subtree"], total: _SubtreeTotal | None = None
    ) -> None:
        # No key below it is less, and all in the node before it are.
        self.key = key
        self.children = children
        self.total = total


class _PreparedRange(NamedTuple):
    """The merge of the keys that are expected to stay."""

    first: Any
    last: Any
    total: _SubtreeTotal


class Window(Generic[T]):
    """A sliding window of values, with their merge.

    `merge` must be associative, and must not change its arguments.

    It needs no inverse and need not be commutative. Keys are anything that is ordered.
    """

    def __init__(self, merge: Callable[[T, T], T]) -> None:
        self._merge = merge
        self._root = _Subtree(None, [])
        self._size = 0
        # The levels of nodes between the root and the items.
        self._height = 0
        # For each path: a subtree's total, and its merge with all that are nearer to the root.
        self._left: list[tuple[_SubtreeTotal, Any]] = []
        self._right: list[tuple[_SubtreeTotal, Any]] = []
        self._result: _SubtreeTotal | None = None
        self._prepared: _PreparedRange | None = None
        self._dropped_since_result = self._last_slide = 0

    def __len__(self) -> int:
        return self._size

    def add(self, key: Any, value: T) -> None:
        """A key that is there already gets the new value."""
        if not key <= key:
            raise ValueError(f"the key {key!r} has no place in an order")
        path, item = self._path_to(key), _Subtree(key, [], _SubtreeTotal(value))
        items = path[-1].children
        at = bisect.bisect_left(items, key, key=_KEY)
        is_new = at == len(items) or key < items[at].key
        self._spoil(path, key)
        items[at : at + (not is_new)] = [item]
        self._size += is_new
        for node in path if at == 0 else ():
            node.key = key if self._size == 1 else min(node.key, key)
        for parent, node in zip(path[-2::-1], path[::-1], strict=False):
            if len(node.children) > _MOST:
                _split(parent, parent.children.index(node))
        if len(self._root.children) > _MOST:
            self._root = _Subtree(self._root.key, [self._root])
            self._height += 1
            _split(self._root, 0)

    def drop(self, key: Any) -> None:
        """Raises `KeyError` if it is not there."""
        path = self._path_to(key)
        items = path[-1].children
        at = bisect.bisect_left(items, key, key=_KEY)
        if at == len(items) or not items[at].key <= key:
            raise KeyError(key)
        self._dropped_since_result += items[at] is self._first()
        self._spoil(path, key)
        del items[at]
        self._size -= 1
        self._mend(key)

    def drop_before(self, key: Any) -> None:
        """Drop all that are less than `key`."""
        if not self._size or not self._first().key < key:
            return
        if self._prepared and self._prepared.first < key:
            self._prepared = None
        path, before = self._path_to(key), self._size
        for node in path:
            is_leaf = node is path[-1]
            end = bisect.bisect_left(node.children, key, key=_KEY) if is_leaf else _place(node, key)
            self._size -= sum(1 for child in node.children[:end] for _ in _items(child))
            del node.children[:end]
            node.total = None
        self._result = None
        self._dropped_since_result += before - self._size
        self._mend(key)

    def result(self) -> T:
        """The values merged in the order of their keys. Raises `ValueError` if there are none."""
        if not self._size:
            raise ValueError("the window is empty")
        if not self._result:
            if prepared := self._prepared:
                before = _beyond(self._root, prepared.first, is_after=False)
                after = _beyond(self._root, prepared.last, is_after=True)
                totals = [*map(self._total, before), prepared.total, *map(self._total, after)]
                self._result = self._merged(totals)
            else:
                self._result = self._from(self._first().key)
            self._prepared = None
            self._last_slide, self._dropped_since_result = self._dropped_since_result, 0
        value: T = self._result.value
        return value

    def prepare(self) -> None:
        """Merge now what will stay if the next slide drops as many keys as the last one did.

        The next result then takes one merge for each new value.
        """
        if self._size > self._last_slide:
            items = _items(self._root)
            for _ in range(self._last_slide):
                next(items)
            first, last = next(items).key, self._root
            while last.children:
                last = last.children[-1]
            self._prepared = _PreparedRange(first, last.key, self._from(first))

    def _first(self) -> _Subtree:
        return next(_items(self._root))

    def _path_to(self, key: Any) -> list[_Subtree]:
        """From the root to the node that holds the item, or would."""
        path = [node := self._root]
        for _ in range(self._height):
            path.append(node := node.children[_place(node, key)])
        return path

    def _spoil(self, path: Sequence[_Subtree], key: Any) -> None:
        if self._prepared and self._prepared.first <= key <= self._prepared.last:
            self._prepared = None
        self._result = None
        for node in path:
            node.total = None

    def _mend(self, key: Any) -> None:
        """Join the thin nodes on the way to `key` with their neighbours, from the top down."""
        node, height = self._root, self._height
        while height:
            at = _place(node, key)
            if len(node.children) > 1 and len(node.children[at].children) <= _FEWEST:
                _join(node, min(at, len(node.children) - 2))
            elif node is self._root and len(node.children) == 1:
                self._root = node = node.children[0]
                self._height = height = height - 1
            else:
                node, height = node.children[at], height - 1
                node.total = None

    def _from(self, first: Any) -> _SubtreeTotal:
        """Of the keys from `first` on, which is one of them."""
        node = self._root
        while (at := _place(node, first)) == len(node.children) - 1:
            if not (node := node.children[at]).children:
                return self._total(node)
        left, right, last = node.children[at + 1 : -1][::-1], [], node.children[-1]
        node = node.children[at]
        while node.children:
            at = _place(node, first)
            left += node.children[:at:-1]
            node = node.children[at]
        while last.children:
            right += last.children[:-1]
            last = last.children[-1]
        older = self._top(self._left, [*left, node], lambda rest, one: self._merge(one, rest))
        return _SubtreeTotal(
            self._merge(older, self._top(self._right, [*right, last], self._merge))
        )

    def _top(
        self,
        stack: list[tuple[_SubtreeTotal, Any]],
        nodes: Sequence[_Subtree],
        merge: Callable[[T, T], T],
    ) -> T:
        same, most = 0, min(len(stack), len(nodes))
        while same < most and stack[same][0] is nodes[same].total:
            same += 1
        del stack[same:]
        for total in map(self._total, nodes[same:]):
            stack.append((total, merge(stack[-1][1], total.value) if stack else total.value))
        top: T = stack[-1][1]
        return top

    def _total(self, node: _Subtree) -> _SubtreeTotal:
        node.total = node.total or self._merged([self._total(child) for child in node.children])
        return node.total

    def _merged(self, totals: Sequence[_SubtreeTotal]) -> _SubtreeTotal:
        return _SubtreeTotal(functools.reduce(self._merge, (total.value for total in totals)))


def _place(node: _Subtree, key: Any) -> int:
    return bisect.bisect_right(node.children, key, 1, key=_KEY) - 1


def _split(parent: _Subtree, at: int) -> None:
    node = parent.children[at]
    half = len(node.children) // 2
    parent.children.insert(at + 1, _Subtree(node.children[half].key, node.children[half:]))
    del node.children[half:]


def _join(parent: _Subtree, at: int) -> None:
    node = parent.children[at]
    node.children += parent.children.pop(at + 1).children
    node.total = None
    if len(node.children) > _MOST:
        _split(parent, at)


def _items(node: _Subtree) -> Iterator[_Subtree]:
    pending = [node]
    while pending:
        if (node := pending.pop()).children:
            pending += node.children[::-1]
        elif node.total:
            yield node


def _beyond(node: _Subtree, key: Any, is_after: bool) -> list[_Subtree]:
    """The fewest subtrees that hold the items before `key`, or after it, in order."""
    found: list[_Subtree] = []
    while node.children:
        at = _place(node, key)
        found = [*node.children[at + 1 :], *found] if is_after else [*found, *node.children[:at]]
        node = node.children[at]
    return found
