"""Lets CSV records take the place of lines in a file's tree."""

import contextlib
from typing import IO, NamedTuple

from refold import _core
from refold.cache.entry import BytesKind
from refold.inputs.layout import Layout, encoded
from refold.inputs.source import Piece, Source

# By a path and its quoting, the memo by which unchanged chunks are not read again.
RECORD_ENDS = BytesKind("record ends")


class Marking(NamedTuple):
    """A request to find the ends of a file's CSV records."""

    source: Source
    layout: Layout

    @property
    def quoting(self) -> object:
        """What those depend on, below the lines that are always read."""
        names = "delimiter", "quote", "escape", "comment", "is_lenient"
        return [self.layout[name] for name in names]


class _WouldReadError(Exception):
    """A sign that a memo does not cover a file."""


def from_memo(marking: Marking, memo: bytes) -> tuple[bytes, bytes] | None:
    """As `marked`, if that takes no reading."""

    def refuse(first: int, end: int) -> IO[bytes]:
        raise _WouldReadError

    with contextlib.suppress(_WouldReadError):
        return _core.mark_records(refuse, marking.source.chunks, encoded(marking.layout), memo)
    return None


def marked(whole: Piece, layout: Layout, memo: bytes) -> tuple[bytes, bytes]:
    """A task. It gives the chunks with the ends of records for line ends, and the next memo."""
    with whole.source.changes(), contextlib.ExitStack() as opened:

        def open_next(first: int, end: int) -> IO[bytes]:
            opened.close()
            return opened.enter_context(whole.source.open_chunks(first, end))

        return _core.mark_records(open_next, whole.chunks(), encoded(layout), memo)
