"""Merges, in idle time, the files that will stay in a sliding window (Slider's split processing).

It expects the next slide to be like the last. The next run's root then has those files as one
child, beside the few that came or did not go, so only those few are merged.
"""

from collections.abc import Sequence
from typing import NamedTuple

from refold.inputs.tree import Node, node_over, tree_over

_FEWEST_FILES = 16
# With more files around those that stayed, the tree's own merges are no worse.
_MOST_AROUND = 1 / 4


class Lookahead:
    """The use of idle time in one run under `--watch`.

    A run takes what was merged ahead. One that `prepares` is a dry run, which merges it.
    """

    def __init__(self, prepares: bool = False) -> None:
        self.prepares = prepares
        # Whether a window of files has slid, so that preparing would be of use.
        self.has_slid = False


class Slide(NamedTuple):
    """A run's files, and what became of those before them."""

    names: Sequence[str]
    # How many left at the start, the last time that any did.
    leaving: int = 0
    # Whether the last file changed, as a live log does.
    is_growing: bool = False
    has_moved: bool = False

    def then(self, files: Sequence[Node]) -> "Slide":
        if (names := _names(files)) == self.names:
            return self
        if len(names) < _FEWEST_FILES or names[0] not in self.names:
            return Slide(names)
        leaving = self.names.index(names[0]) or self.leaving
        return Slide(names, leaving, self.names[-1] not in names, has_moved=True)

    def staying(self, files: Sequence[Node]) -> slice | None:
        """Where those that were expected to stay are among `files`, if they all have."""
        expected = self.names[self.leaving * 5 // 4 : len(self.names) - self.is_growing]
        names = _names(files)
        if not self.has_moved or len(expected) < (1 - _MOST_AROUND) * len(names):
            return None
        start = names.index(expected[0]) if expected[0] in names else 0
        found = slice(start, start + len(expected))
        return found if names[found] == expected else None


def files_below(node: Node) -> list[Node]:
    halves = () if node.piece else node.halves()
    return [file for half in halves for file in files_below(half)] or [node]


def around(files: Sequence[Node], staying: slice, stayed: Node) -> Node:
    """It is a group, so it gets no merge: the job's last step reads its few results anyway."""
    sides = tree_over(files[: staying.start]), stayed, tree_over(files[staying.stop :])
    return node_over([*filter(None, sides)], is_group=True)


def _names(files: Sequence[Node]) -> list[str]:
    return [file.name[:8].hex() for file in files]
