"""The delta rule for a survey: the last one, with the added rows and less the removed ones.

What cannot be subtracted, such as the line in which a class first appears, comes from the table's
head. That is read on until it has shown all that the counts promise.
"""

import functools
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from refold import _core
from refold.engine.executor import Executor, each
from refold.inputs.source import Piece
from refold.inputs.tree import Node
from refold.jobs.sql.formats.rows import RowDelta, splits_of

_FIRST_HEAD, _SHORT_HEAD = 256 << 10, 4 << 20
# With a longer head than this share of the table, the engine's survey is the better one.
_LONGEST_HEAD = 1 / 16

# It surveys some pieces, with their values or without.
Look = Callable[[Sequence[Piece | _core.SelectedRows], bool], bytes]


class SurveyPatch(NamedTuple):
    """The way from an `old` survey to that of the table with this `root`."""

    old: bytes
    delta: RowDelta
    root: Node
    look: Look

    def apply(self, executor: Executor) -> bytes | None:
        """None if only a survey of all its values would tell."""
        added, removed = (splits_of(one, executor.workers) for one in self.delta)
        records = [node.pieces() for node in self.root.halves() or [self.root]]
        heads = self._heads()
        tasks = [functools.partial(self.look, one, True) for one in (*removed, *added)]
        tasks.append(functools.partial(self.look, next(heads, ()), True))
        tasks += (functools.partial(self.look, one, False) for one in records)
        try:
            found = iter(each(tasks, executor))
        except _core.InvalidError:
            return None
        less, more, head, all_records = (
            _core.merge_surveys([next(found) for _ in some])
            for some in (removed, added, [heads], records)
        )
        while not (patched := _core.patch_survey(head, all_records, (self.old, more, less))):
            if not (pieces := next(heads, None)):
                return None
            head = _core.merge_surveys([head, self.look(pieces, True)])
        return patched

    def _heads(self) -> Iterator[Sequence[Piece]]:
        """The table from its start, in runs that each double what has been read."""
        waiting, size = [self.root], 0
        while waiting and size < max(_SHORT_HEAD, _LONGEST_HEAD * self.root.size):
            run: list[Piece] = []
            end = size + (limit := max(size, _FIRST_HEAD))
            while waiting and size < end:
                if (node := waiting.pop()).size > limit and (halves := node.halves()):
                    waiting += reversed(halves)
                else:
                    run, size = [*run, *node.pieces()], size + node.size
            yield run
