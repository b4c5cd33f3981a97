"""One table's parsed columns: where the core looks for them, and which new ones the cache keeps.

They are shelved under the table's patterns, under the paths of its largest files, and under those
files' first bytes. So they are found by other queries, and after an edit, a rename or a copy.
"""

from __future__ import annotations

import collections
import contextlib
import os
import shutil
import threading
from collections.abc import Callable, Iterable, Sequence
from typing import IO, NamedTuple

from refold import _core, text
from refold.cache import columns, evict
from refold.cache.result import Result
from refold.cache.store import Cache
from refold.errors import RefoldError
from refold.inputs.fetched import RemoteSource
from refold.inputs.layout import Layout, encoded
from refold.inputs.place import Found
from refold.inputs.reader import Follower
from refold.inputs.scan import is_large
from refold.inputs.source import Piece, Source
from refold.jobs.sql.formats.rows import TableRows
from refold.options import Options

_MOST_SHELVED = 32
_TOP = 4096
# A column in more packs than this is gathered into two.
_MOST_PACKS = 16
# When this share of a table had to be parsed, the packs that were of no use are discarded.
_REWRITTEN = 0.9

# Its column's key, its path and its digest.
_NewPack = tuple[str, str, bytes]


class ParseHint(NamedTuple):
    """The layout and the columns of a table's largest file, which the next run expects again."""

    patterns: Sequence[str]
    # That of its rows.
    table: str
    layout: Layout
    keys: Sequence[str]


def core_piece(
    piece: Piece, layout: bytes, files: contextlib.ExitStack | None = None
) -> _core._TablePiece:
    """For the core, which opens its file among the `files` only if something is not stored."""

    def opened(first: int, end: int) -> IO[bytes]:
        assert files
        files.close()
        base = piece.first_chunk
        return files.enter_context(piece.source.open_chunks(base + first, base + end))

    return opened, piece.source.path, piece.span(), layout


class ParsedColumns:
    """The parsed columns of the table with these `patterns`, whose files are `found`.

    `key` names its rows.
    """

    def __init__(
        self,
        cache: Cache,
        patterns: Sequence[str],
        key: str,
        found: Sequence[Found],
        options: Options,
        note: Callable[[str], None],
    ) -> None:
        self._cache, self._given, self._note = cache, patterns, note
        self._patterns, self._is_large = [*map(absolute, patterns)], any(map(is_large, found))
        room = shutil.disk_usage(cache.root).free // 4
        self.store = _core.ColumnStore(cache.scratch.new_path(), room * cache.takes_columns)
        self.rows = TableRows(cache, key, self.store, room, found, options)
        largest = sorted(found, key=lambda one: -one.stamp.size)[:_MOST_SHELVED]
        # Those among the largest files whose first bytes have not been looked up.
        self._unseen = {one.path for one in largest}
        self._lock = threading.Lock()
        self._shelves: set[bytes] = set()
        # By the paths at which the core has them, the digests of the cache's packs in hex.
        self._packs: dict[str, str] = {}
        # Its files with their layouts, once those are known.
        self._files: Sequence[tuple[Source, Layout]] = ()
        self.hint: ParseHint | None = None
        self._consult([*self._patterns[:_MOST_SHELVED], *map(absolute, self._unseen)])

    def follower(
        self, path: str, top: Callable[[int], bytes], layout: Layout, keys: Sequence[str]
    ) -> Follower:
        """For the scan of the file at `path`, whose first bytes `top` gives. Any thread may ask."""
        self._consult_top(path, top)
        return self.rows.follower(encoded(layout), keys, path)

    def expect(self, files: Sequence[tuple[Source, Layout]], keys: Sequence[str]) -> None:
        """Called before these columns of its `files` are surveyed."""
        self._files = files
        if self.rows.is_small and not self.rows.stored:
            # Its base needs all its columns, even if another table has left the query's results.
            self._consult_tops()
        if self._is_large and not self.hint:
            _, layout = max(files, key=lambda one: one[0].size)
            self.hint = ParseHint(self._given, self.rows.key, layout, keys)

    def _consult_top(self, path: str, top: Callable[[int], bytes]) -> None:
        if path in self._unseen:
            self._unseen.discard(path)
            self._consult([top(_TOP)])

    def _consult(self, names: Iterable[str | bytes]) -> None:
        with self._lock:
            shelves = [*{columns.SHELF.key(name) for name in names} - self._shelves]
            self._shelves.update(shelves)
            for shelf in columns.load(self._cache, shelves):
                for key, pack in ((key, pack) for key, packs in shelf.items() for pack in packs):
                    if (path := self._cache.result_path(bytes.fromhex(pack))) not in self._packs:
                        self._packs[path] = pack
                        self.store.add_pack(key, path)

    def settle(self) -> int:
        """Hand the cache what has been parsed since the last call, and give its size as text."""
        news, parsed = self.store.settle()
        if not self._cache.takes_columns:
            return parsed if self.rows.has_grown_pool else 0
        gone = self._outdated(news, parsed)
        if crowded := self._crowded(news, gone, parsed):
            pieces = [core_piece(source.whole(), encoded(one)) for source, one in self._files]
            kept = self.store.gather(crowded, pieces)
            gone |= {path for key, path, *_ in news if key in crowded} - {*map(str, kept)}
            news += self.store.settle()[0]
        if any(digest for _, _, digest, *_ in news):
            self._consult_tops()
        fits = True
        if any(digest or is_used or is_lost for *_, digest, is_used, is_lost in news):
            with self._cache.index.transaction():
                fits = self._file(news, gone)
        self.rows.keep(fits)
        return parsed

    def _size(self) -> int:
        return sum(source.size for source, _ in self._files)

    def _outdated(self, news: Sequence[_core._PackNews], parsed: int) -> set[str]:
        """The paths of the packs that are of no more use."""
        rows, size = self.rows, self._size()
        is_rewritten = parsed >= _REWRITTEN * size > 0 and not rows.version
        rewritten = {key for key, _, new, *_ in news if new and is_rewritten}
        return {
            path
            for key, path, new, is_used, _ in news
            if (key in rewritten and not (new or is_used))
            or (columns.is_of_rows(key) and not rows.version and (new or rows.has_left_pool))
        }

    def _consult_tops(self) -> None:
        """Those of files that no scan has shown. A large table's are not worth a request."""
        for source, _ in self._files:
            with contextlib.suppress(RefoldError):
                if self.rows.is_small or not isinstance(source, RemoteSource):
                    self._consult_top(source.path, source.top)

    def _crowded(self, news: Sequence[_core._PackNews], gone: set[str], parsed: int) -> list[str]:
        """Only a column that has just been written or read is worth the work."""
        counts = collections.Counter(
            key for key, path, *_, is_lost in news if not is_lost and path not in gone
        )
        busy = {key for key, _, digest, is_used, _ in news if digest or is_used}
        is_scanned = bool(self._files) and all(source.is_scanned for source, _ in self._files)
        # A shuffled table that a query has parsed again leaves a whole copy each time.
        is_copy = self.rows.has_grown_pool and 2 * parsed > self._size()
        most = 1 if self.rows.has_left_pool or is_copy else _MOST_PACKS
        return [key for key in busy if is_scanned and counts[key] > most]

    def _file(self, news: Sequence[_core._PackNews], gone: set[str]) -> bool:
        """Gives whether all that is new fits under the cap.

        What is dropped goes first, since parsing again may have made the very same pack.
        """
        cache, dropped = self._cache, set[str]()
        for _, path, *_, is_lost in news:
            if (is_lost or path in gone) and (pack := self._packs.pop(path, None)):
                dropped.add(pack)
                label = columns.label_of(cache, digest := bytes.fromhex(pack))
                is_own = label is not None and label.patterns == self._patterns
                if (is_lost or is_own) and columns.discard(cache, digest) and is_lost:
                    cache.note_damage()
        new = [(k, path, own) for k, path, own, *_ in news if own and path not in gone]
        for key, path, digest in (fitting := self._fitting(new)):
            columns.keep(cache, Result(digest, path, {}), columns.PackLabel(self._patterns, key))
            self._packs[path] = digest.hex()
        used = {
            self._packs[path]: key
            for key, path, own, is_used, _ in news
            if (own or is_used) and path in self._packs
        }
        columns.shelve(cache, self._shelves, used, dropped - used.keys())
        return len(fitting) == len(new)

    def _fitting(self, new: list[_NewPack]) -> list[_NewPack]:
        """Those that are to be kept. The values come before what it takes to compare rows."""
        values = [one for one in new if not columns.is_of_rows(one[0])]
        room = evict.configured_cap() / 2
        of_values, of_all = (sum(os.path.getsize(one[1]) for one in some) for some in (values, new))
        if of_all <= room:
            return new
        what, size, fate = "rows' hashes and parsed columns", of_all, "its rows are not compared"
        if of_values > room:
            what, size, fate, values = "parsed columns", of_values, "they are not kept", []
        self._note(
            f"the {what} of {self._given[0]} take {text.size(size)}, over half of the cache's cap, "
            f"so {fate}. Raise REFOLD_CACHE_SIZE."
        )
        return values


def absolute(path: str) -> str:
    return path if "://" in path else os.path.abspath(os.path.expanduser(path))
