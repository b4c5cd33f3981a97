"""Versions of a Parquet table, and the rows by which two differ.

A version is a list of leaves. A leaf that both have stays, but for the rows that one of them
deletes. Any other is added or removed, whole.

The rows of a removed leaf must still be read. A table's log keeps its old files for a while. Of
any other table, and of one that would have to be fetched again, the cache keeps excerpts.
"""

import functools
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from refold.cache.entry import EntryKind
from refold.cache.result import Result
from refold.cache.stamp import Observation, Stamp
from refold.engine.executor import each
from refold.jobs.sql.formats.parquet.facts import PlainDataKind
from refold.jobs.sql.formats.parquet.leaf import FilePart, ParquetFile, Projection, RowGroup
from refold.jobs.sql.formats.parquet.leaves import context_of
from refold.jobs.sql.formats.parquet.table import ParquetTable

# By the name of its tree.
_VERSION = PlainDataKind("leaves")
# By a leaf's digest, that of its excerpt in hex.
_EXCERPT = EntryKind[str]("excerpt", is_referred_to=True)
_COPIED_IN_A_TASK = 32

_Leaf = tuple[FilePart, RowGroup]


class LeafDelta(NamedTuple):
    """An earlier version of a table, and how today's differs from it."""

    old: Sequence[FilePart]
    added: Sequence[FilePart]
    removed: Sequence[FilePart]


class TableVersion:
    """Today's version of these columns of a `table`."""

    def __init__(self, table: ParquetTable, names: Sequence[str]) -> None:
        self._table, self._leaves = table, table.leaves(names)
        self._inference = table.contents.files.inference
        self._cache, self.id = self._inference.cache, self._leaves.tree.name.hex()
        self._has_copies = not (table.contents.has_log and table.is_quick_to_read)

    @functools.cached_property
    def parts(self) -> list[FilePart]:
        """Those of a remote table have the copies that the cache has."""
        if self._table.is_quick_to_read:
            return self._leaves.parts()
        return _joined(self._with_copies(_leaves_of(self._leaves.parts())))

    def keep(self) -> None:
        """So that a later run can tell its delta. Its files may have moved since it was kept."""
        parts, cache = self._leaves.parts(), self._cache
        if not cache.takes_columns:
            return
        leaves = {leaf[1].digest: leaf for leaf in _leaves_of(parts) if self._has_copies}
        entries = [cache.entry(_EXCERPT, digest) for digest in leaves]
        pairs = zip(leaves.values(), cache.entry.load(entries), strict=True)
        new = [leaf for leaf, known in pairs if not known]
        batches = (new[at : at + _COPIED_IN_A_TASK] for at in range(0, len(new), _COPIED_IN_A_TASK))
        each(
            [functools.partial(self._copy, some) for some in batches], self._inference.executor.here
        )
        cache.entry(_VERSION, self.id).save([*map(_plain, parts)], [one.key for one in entries])

    def _copy(self, leaves: Sequence[_Leaf]) -> None:
        parts, _ = self._table.store.with_excerpts(_joined(leaves))
        for _, group in _leaves_of(parts):
            self._cache.add(result := Result.of(group.copy, {}))
            self._cache.entry(_EXCERPT, group.digest).save(result.digest.hex(), [result.digest])

    def since(self, version: str) -> LeafDelta | None:
        """None if that version is not known, or its rows can no longer be read."""
        if (stored := self._cache.entry(_VERSION, version).load()) is None:
            return None
        unmatched: dict[tuple[bytes, bytes], list[_Leaf]] = {}
        for part in map(_revived, stored):
            context = context_of(part)
            for group in part.groups:
                unmatched.setdefault((context, group.digest), []).append((part, group))
        old, added, removed = list[_Leaf](), list[_Leaf](), list[_Leaf]()
        for part in self.parts:
            context = context_of(part)
            for group in part.groups:
                alike = unmatched.get((context, group.digest))
                every = before = (1 << group.rows) - 1
                if alike:
                    before = alike.pop(0)[1].deleted
                old.append((part, group._replace(deleted=before)))
                if before != group.deleted:
                    added.append((part, group._replace(deleted=every & ~before | group.deleted)))
                    removed.append((part, group._replace(deleted=every & ~group.deleted | before)))
        gone = self._readable([leaf for some in unmatched.values() for leaf in some])
        if gone is None:
            return None
        return LeafDelta(_joined([*old, *gone]), _joined(added), _joined([*removed, *gone]))

    def _readable(self, leaves: Sequence[_Leaf]) -> Sequence[_Leaf] | None:
        if self._has_copies:
            leaves = self._with_copies(leaves)
            return leaves if all(group.copy for _, group in leaves) else None
        files = {part.file for part, _ in leaves}
        is_there = all(one.observed.stamp == Stamp.if_any(one.path) for one in files)
        return leaves if is_there else None

    def _with_copies(self, leaves: Sequence[_Leaf]) -> list[_Leaf]:
        cache, found = self._cache, []
        entries = [cache.entry(_EXCERPT, group.digest) for _, group in leaves]
        for (part, group), digest in zip(leaves, cache.entry.load(entries), strict=True):
            copies = cache.fetch([(digest, {})]) if digest else None
            found.append((part, group._replace(copy=copies[0].path) if copies else group))
        return found


def rows_in(parts: Iterable[FilePart]) -> int:
    return sum(group.live_rows for _, group in _leaves_of(parts))


def _leaves_of(parts: Iterable[FilePart]) -> list[_Leaf]:
    return [(part, group) for part in parts for group in part.groups]


def _joined(leaves: Iterable[_Leaf]) -> list[FilePart]:
    """Without those that have no rows."""
    runs: list[tuple[FilePart, list[RowGroup]]] = []
    for part, group in (leaf for leaf in leaves if leaf[1].live_rows):
        if not (runs and runs[-1][0] is part):
            runs.append((part, []))
        runs[-1][1].append(group)
    return [part._replace(groups=groups) for part, groups in runs]


def _plain(part: FilePart) -> tuple[Any, ...]:
    (path, (stamp, *seen), token), schema, rows, projection, constants, groups = part
    own = schema, rows, (*projection,), constants, [*map(tuple, groups)]
    return path, (*stamp,), seen, token, *own


def _revived(fields: Any) -> FilePart:
    path, stamp, seen, token, schema, rows, projection, constants, groups = fields
    file = ParquetFile(path, Observation(Stamp(*stamp), *seen), token)
    own = Projection(*projection), constants, [*map(RowGroup._make, groups)]
    return FilePart(file, schema, rows, *own)
