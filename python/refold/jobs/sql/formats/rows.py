"""One table's rows from run to run: whether they are compared, and which version the cache keeps.

A small table's rows always are. A large one gets its base in the first run that finds its change
scattered, or in which a stage needs it, since hashes take room and time.
`tables/rows/` in the core has the versions themselves.
"""

import functools
import os
import threading
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from refold import _core
from refold.cache import evict
from refold.cache.entry import EntryKind
from refold.cache.keys import key_of
from refold.cache.result import Result
from refold.cache.store import Cache
from refold.engine.executor import Executor, each
from refold.errors import InputChangedError
from refold.inputs.layout import Layout, encoded
from refold.inputs.place import Found
from refold.inputs.reader import Follower
from refold.inputs.source import Piece, Source, codec_for, is_compressed
from refold.inputs.split_sample import SplitSample
from refold.inputs.tree import Node
from refold.jobs.sql.formats.scatter import is_scattered_since, sample_of
from refold.options import Options

# A small table has at most so many chunks, and so many files.
_SMALL = 512
_UNPACKS_TO = 8
# A task takes at most so many of a selection's parts.
_MOST_PARTS = 128
# A table that has been shuffled to no gain is tried again after so many changes.
_RETRIED_AFTER = 8


class _Followed(NamedTuple):
    """A table as the last run on it left it."""

    # In hex, a digest of its files' content, layouts and partitions.
    content: str
    # One for each way in which that run has tried to read them.
    samples: Sequence[Sequence[object]]
    is_scattered: bool
    # In hex, the digest of the result that holds its version.
    version: str | None
    # The cache's cap, if its rows did not fit under that.
    too_low: int
    # Its changes since a step last had a delta rule for it.
    unruled: int


_FOLLOWED = EntryKind("rows", _Followed._make)
_SEED = EntryKind[int]("seed of rows", is_history=True)


class SelectedPiece(NamedTuple):
    """Some rows of a table's pool, in the place of a piece of a file."""

    rows: _core.SelectedRows
    context: bytes
    size: int


class RowDelta(NamedTuple):
    """The rows by which one version differs from an earlier one."""

    added: _core.RowSelection
    removed: _core.RowSelection


class TodaysFile(NamedTuple):
    """A scanned file of a table."""

    source: Source
    layout: Layout
    tree: Node

    def for_core(self) -> "_core._TableFile":
        source = self.source
        piece = Piece(source, b"", 0, source.size, 0, source.outline.end_chunk)
        given = source.open_chunks, source.path, piece.span(), encoded(self.layout)
        return given, partition_of(source.path)


def partition_of(path: str) -> str:
    """The folders in it that may give its rows columns."""
    return "".join(f"{one}/" for one in path.replace("\\", "/").split("/")[:-1] if "=" in one)


def splits_of(selection: _core.RowSelection, workers: int) -> list[list[_core.SelectedRows]]:
    """Enough to keep so many workers busy."""
    most = min(_MOST_PARTS, max(8, selection.parts // (2 * workers)))
    splits: list[list[_core.SelectedRows]] = []
    parts = most
    for piece in selection.pieces(most):
        if parts >= most:
            splits.append([])
            parts = 0
        splits[-1].append(piece)
        parts += piece.parts
    return splits


def unpack_for(
    followers: Mapping[Source, _core.Follower | None], options: Options, executor: Executor
) -> None:
    """Show compressed files to their followers, several at once and with no copy on the disk."""
    pairs = ((source, follower) for source, follower in followers.items() if follower)
    each([functools.partial(s.unpack_for, one, options.chunk_size) for s, one in pairs], executor)


class TableRows:
    """The rows of the table with this `key`, whose files are `found`. `store` has its columns."""

    def __init__(
        self,
        cache: Cache,
        key: str,
        store: _core.ColumnStore,
        room: int,
        found: Sequence[Found],
        options: Options,
    ) -> None:
        self.key, self._cache, self._store, self._room = key, cache, store, room
        size = sum(one.stamp.size * (_UNPACKS_TO if codec_for(one) else 1) for one in found)
        self.is_small = size <= _SMALL * options.chunk_size and len(found) <= _SMALL
        self._options, self._lock = options, threading.RLock()
        self._entry = cache.entry(_FOLLOWED, key)
        self._last = self._now = self._entry.load()
        self._fits = not (self._last and self._last.too_low >= evict.configured_cap())
        self._is_required = False
        # The arguments of the last `update`.
        self._today: tuple[Sequence[TodaysFile], Sequence[str], Executor] | None = None
        self._tracker: _core.RowTracker | None = None
        self._deltas: dict[int, RowDelta | None] = {}
        # Today's, with the path of its file if this run has made it.
        self._version: _core.RowVersion | None = None
        self._path: str | None = None
        self._samples: list[SplitSample] = []
        self._is_accepted = False

    @functools.cached_property
    def stored(self) -> _core.RowVersion | None:
        """The version that the last run on the table left."""
        digest = self._last and self._last.version
        results = self._cache.fetch([(digest, {})]) if digest else None
        return _core.RowVersion(results[0].path) if results else None

    @property
    def version(self) -> _core.RowVersion | None:
        """Today's, if the table's rows are compared."""
        return self._version if self._version and self._version.id is not None else None

    @property
    def is_scattered(self) -> bool:
        """Whether the table's latest change was."""
        return bool(self._now and self._now.is_scattered)

    @property
    def has_grown_pool(self) -> bool:
        """Whether today's version has the base of the stored one."""
        return bool(self.version and self.stored and self.version.base_id == self.stored.base_id)

    @property
    def has_left_pool(self) -> bool:
        """Whether nothing needs the rows that the table had before."""
        if not (self._is_accepted and self._now and self._last):
            return False
        is_new = bool(self._path) or self._now.content != self._last.content
        return is_new and (self.is_scattered or bool(self.stored)) and not self.has_grown_pool

    def note_rule(self) -> None:
        """A step of a kind that has a delta rule reads the table."""
        if self._now and self._now.unruled:
            self._now = self._now._replace(unruled=0)

    def require(self) -> None:
        """A stage with a rule reads the table, and needs deltas of appends and single edits too."""
        self.note_rule()
        if not (self._is_required or self._version) and self._today:
            self._is_required = True
            self._make(*self._today)
            self._store.patch_from(self.version)

    def delta(self, since: int) -> RowDelta | None:
        """From the version with that id to today's, if both have one base."""
        if not self.version or self.version.id is None:
            return None
        if since not in self._deltas:
            pair = self.version.delta(since, self.version.id)
            self._deltas[since] = pair and RowDelta(*pair)
        return self._deltas[since]

    def follower(self, layout: bytes, keys: Sequence[str], path: str) -> Follower:
        """For the scan of the file at `path`. Any thread may ask.

        Rows are hashed in case they turn out to be scattered, but not in a log that was compressed.
        """
        tracker = self._tracker_for(keys)
        if not (tracker and (self.is_small or self.stored or not is_compressed(path))):
            return Follower(self._store.follower(layout, keys))
        # Its results then rest on the rows' hashes, so its chunks need no stronger one.
        is_ruled = self._last and self._last.is_scattered and not self._last.unruled
        seed = self._seed if is_ruled and not self.is_small and tracker.compares(keys) else None
        return Follower(tracker.follower(self._store, layout, keys, partition_of(path)), seed)

    @functools.cached_property
    def _seed(self) -> int:
        if (seed := (entry := self._cache.entry(_SEED)).load()) is None:
            entry.save(seed := _random_word())
        return seed

    def _tracker_for(self, keys: Sequence[str]) -> _core.RowTracker | None:
        with self._lock:
            is_wanted = self.is_small or self._last or self._is_required
            if is_wanted and self._fits and not self._tracker:
                is_unruled = self._last and self._last.unruled % _RETRIED_AFTER
                effort = "always" if self.is_small else "in_order" if is_unruled else "unless_new"
                given = self.stored, self._seed, encoded(effort), self._cache.scratch.path
                self._tracker = _core.RowTracker(self._store, *given, self._options.threads)
            # A dry run keeps nothing, but must hold the new rows to know what a real one would do.
            if self._tracker and not self._cache.takes_columns and self._tracker.compares(keys):
                self._store.allow(self._room)
            return self._tracker

    def update(self, files: Sequence[TodaysFile], keys: Sequence[str], executor: Executor) -> None:
        """Make today's version, with at least the columns that have these `keys`."""
        trees, last = [file.tree for file in files], self._last
        partitions = [partition_of(file.source.path) for file in files]
        content = key_of("content", partitions, *(tree.name for tree in trees)).hex()
        self._version = self._path = None
        self._deltas, self._today = {}, (files, keys, executor)
        if last and content == last.content:
            self._now, self._version = last, self.stored
            if self.version and not {*keys} <= {*self.version.keys}:
                self._make(files, keys, executor)
        else:
            samples = map(SplitSample._make, last.samples if last else ())
            is_scattered = bool(last) and all(is_scattered_since(one, trees) for one in samples)
            self._samples += [one for one in [sample_of(trees)] if one not in self._samples]
            too_low, unruled = (last.too_low, last.unruled + 1) if last else (0, 1)
            self._now = _Followed(content, [*self._samples], is_scattered, None, too_low, unruled)
            self._make(files, keys, executor)
        self._store.patch_from(self.version)

    def _make(self, files: Sequence[TodaysFile], keys: Sequence[str], executor: Executor) -> None:
        self._version, path = None, self._cache.scratch.new_path()
        if not (tracker := self._tracker_for(keys)):
            return
        is_due = self.is_small or self.is_scattered or self._is_required
        may_begin = self._cache.takes_columns and is_due
        try:
            if tracker.is_mostly_new(sum(file.source.size for file in files)):
                self._version = tracker.sketch(path) if may_begin else None
            elif may_begin or tracker.compares(keys):
                self._unpack(tracker, files, keys, executor)
                given = [file.for_core() for file in files], keys, _random_word(), path
                self._version = executor.call(functools.partial(tracker.advance, *given))
                if may_begin and not self._version:
                    self._version = executor.call(functools.partial(tracker.base, *given))
        except _core.ChangedError as error:
            raise InputChangedError(files[error.args[0]].source.path) from None
        except _core.InvalidError:
            pass  # The survey names a fault in the files. Any other cause only costs time.
        self._path = path if self._version else None

    def _unpack(
        self,
        tracker: _core.RowTracker,
        files: Sequence[TodaysFile],
        keys: Sequence[str],
        executor: Executor,
    ) -> None:
        """For the compressed files that the scan has not shown."""
        followers = {
            file.source: tracker.follower(self._store, encoded(file.layout), keys, given[1])
            for file in files
            if file.source.is_packed and tracker.must_read(given := file.for_core(), keys)
        }
        unpack_for(followers, self._options, executor)

    def accept(self) -> None:
        """The files can be read as the last `update` took them to be."""
        self._is_accepted = self._now is not None

    def keep(self, fits: bool) -> None:
        """Leave today's version for the next run, if its columns `fits` under the cache's cap."""
        cache, now, old = self._cache, self._now, self._last and self._last.version
        if not (now and self._is_accepted) or (now is self._last and not self._path):
            return
        if new := self._path and fits and Result.of(self._path, {}):
            cache.add(new)
            now = now._replace(version=new.digest.hex())
        elif self._path or not self._version:
            now = now._replace(version=None)
        now = now if fits else now._replace(too_low=evict.configured_cap())
        self._entry.save(now, [bytes.fromhex(now.version)] if now.version else [])
        if old and old != now.version:
            cache.remove(bytes.fromhex(old))
        self._last = self._now = now
        self.stored, self._path = self._version, None


def _random_word() -> int:
    """From the system, since forks of one process would repeat any generator's."""
    return int.from_bytes(os.urandom(8))
