"""The rows that the last run found added and removed, for `refold why --rows`."""

from collections.abc import Iterator, Sequence

from refold import _core
from refold.cache.store import Cache
from refold.errors import RefoldError
from refold.jobs.sql.formats.parsed import ParsedColumns
from refold.options import Options
from refold.report.report import RowChange


def changed_rows(cache: Cache, change: RowChange) -> Iterator[Sequence[str]]:
    """A header, and then `-` or `+` with each row's values as its file had them."""
    parsed = ParsedColumns(cache, change.patterns, change.key, (), Options(), lambda _: None)
    version, keys = parsed.rows.stored, [*change.columns.values()]
    gone = RefoldError(f"the cache no longer has the rows of {change.table} as that run saw them")
    if not (version and (delta := version.delta(change.since, change.until))):
        raise gone
    added, removed = (selection.pieces(16) for selection in delta)
    has_folders = any(piece.partition for piece in (*added, *removed))
    own = [name + "_" * (name in change.columns) for name in ("change", "partition")]
    yield [own[0], *change.columns, *own[1:] * has_folders]
    for sign, pieces in (("-", removed), ("+", added)):
        for piece in pieces:
            try:
                columns = piece.texts(keys, parsed.store)
            except _core.InvalidError:
                raise gone from None
            folder = [piece.partition.removesuffix("/")] * has_folders
            for row in zip([sign] * piece.rows, *columns, strict=True):
                yield [*row, *folder]
