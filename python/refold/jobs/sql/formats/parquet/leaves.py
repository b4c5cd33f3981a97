"""A table's leaves for some of its columns, and their tree.

Invariant: a node's name covers the bytes of those columns, the way in which they are read, the
constants that are used and the rows that are deleted. It covers no other column, and no path.

Cost: a few microseconds for each file. Only a walk that goes into one makes its nodes.
"""

import functools
import itertools
import json
import re
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from refold import _core
from refold.inputs.reader import EDITS
from refold.inputs.stretches import coarsened
from refold.inputs.tree import Node, tree_of, tree_over
from refold.jobs.sql.formats.parquet.contents import TableContents
from refold.jobs.sql.formats.parquet.files import Projections
from refold.jobs.sql.formats.parquet.leaf import FilePart, Projection, RowGroup, RowGroups

_POSITION = re.compile(r"""('[^']*'|"[^"]*")|\bc(\d+)\b""")


class GroupSelection:
    """Some row groups of a table: their numbers, by the indexes of their files, in order."""

    def __init__(self, groups: Mapping[int, Sequence[int]]) -> None:
        self.groups = groups


class FileHistory(NamedTuple):
    """The changes to a table's files since its job's last run."""

    new: Sequence[str] = ()
    # By path, what `content_of` gave then for those that have changed.
    before: Mapping[str, str] = {}


class TableLeaves:
    """The leaves that these `projections` read, in all row groups or in a `selection`.

    The columns `constants` are used too. Among them may be the `filename`.
    """

    def __init__(
        self,
        contents: TableContents,
        projections: Projections,
        constants: Sequence[str],
        filename: str | None,
        selection: GroupSelection | None,
        history: FileHistory,
    ) -> None:
        self._contents, self._files, self._projections = contents, contents.files, projections
        self._constants, self._filename = constants, filename
        self._selection, self._history = selection, history
        self._readings = {schema: _reading(own) for schema, own in projections.items()}
        self._digests: Mapping[str, Sequence[bytes]] = {}

    @functools.cached_property
    def sizes(self) -> list[Sequence[int]]:
        """For each file, those of all its groups."""
        return self._files.sizes(self._projections)

    @functools.cached_property
    def chosen(self) -> list[tuple[int, Sequence[int]]]:
        """The index of each file that has any, with the numbers of its groups."""
        if self._selection:
            return [*self._selection.groups.items()]
        return [
            (index, range(len(rows)) if all(rows) else [at for at, n in enumerate(rows) if n])
            for index, rows in enumerate(self._files.rows_of)
            if any(rows)
        ]

    def parts(self) -> list[FilePart]:
        return [self.part(index) for index, _ in self.chosen]

    def part(self, index: int) -> FilePart:
        """Its groups have their digests once there is a `tree`."""
        files, deleted = self._files, self._contents.deleted.get(index, 0)
        rows, sizes, schema = files.rows_of[index], self.sizes[index], files.schema_of[index]
        firsts = [*itertools.accumulate(rows, initial=0)]
        digests = self._digests.get(files.tokens[index]) or [b""] * len(rows)
        bits = deleted.to_bytes(deleted.bit_length() // 8 + 1, "little")
        groups = [
            RowGroup(at, firsts[at], rows[at], sizes[at], digests[at])._replace(
                deleted=_bits_between(bits, firsts[at], firsts[at + 1]) if deleted else 0
            )
            for at in (self._selection.groups[index] if self._selection else range(len(rows)))
            if rows[at]
        ]
        own = schema, firsts[-1], self._projections[schema], self._texts(index), groups
        return FilePart(files.stored(index), *own)

    def _texts(self, index: int) -> dict[str, str | None]:
        path, partition = self._files.found[index].path, self._contents.partition_of
        return {n: path if n == self._filename else partition(index, n) for n in self._constants}

    @functools.cached_property
    def tree(self) -> Node:
        self._hash()
        tokens, schemas, deleted = self._files.tokens, self._files.schema_of, self._contents.deleted
        every, given = self.sizes, []
        for index, numbers in self.chosen:
            digests, sizes = self._digests[tokens[index]], every[index]
            if len(numbers) < len(digests) or index in deleted:
                groups = self.part(index).groups
                digests, sizes = [*map(_with_deleted, groups)], [one.size for one in groups]
            context = self._readings[schemas[index]]
            if self._constants:
                context += ascii(self._texts(index)).encode()
            given.append((context, digests, sum(sizes)))
        outlines = _core.file_outlines(given)
        root = tree_of(outlines, lambda at: self._file_node(self.chosen[at][0], *outlines[at]))
        return root or Node(_core.digest(b"no row groups"), 0, 0, None, tuple)

    def _file_node(self, index: int, name: bytes, mark: int, size: int) -> Node:
        part = self.part(index)
        offsets = [*itertools.accumulate(self.sizes[index], initial=0)]

        def children() -> Sequence[Node]:
            context = context_of(part)
            leaves = [
                Node(
                    _core.digest(context, _with_deleted(group)),
                    _mark(group.digest),
                    group.size,
                    RowGroups(part, offsets[group.number], group.size, at, at + 1),
                    tuple,
                )
                for at, group in enumerate(part.groups)
            ]
            return root.halves() if (root := tree_over(leaves)) else ()

        piece = RowGroups(part, offsets[part.groups[0].number], size, 0, len(part.groups))
        return Node(name, mark, size, piece, children)

    def _hash(self) -> None:
        files, unhashed = self._files, []
        self._digests = known = files.digests(self._projections).known
        for index, numbers in self.chosen:
            own = known.get(files.tokens[index])
            if not (own and (all(own) or all(own[at] for at in numbers))):
                part = self.part(index)
                groups = [group for group in part.groups if not group.digest]
                unhashed.append((index, part._replace(groups=groups)))
        if unhashed:
            files.hash(self._projections, unhashed)
            self._note_edits()

    def _note_edits(self) -> None:
        """For `refold why`."""
        files, before = self._files, self._history.before
        for index, numbers in self._new_in_edited().items():
            ends = [*itertools.accumulate(self.sizes[index], initial=0)]
            versions = before[files.found[index].path], self._contents.content_of(index)
            stretches = coarsened([(ends[at], ends[at + 1]) for at in numbers])
            files.inference.cache.entry(EDITS, *versions).save(stretches)

    def _new_in_edited(self) -> dict[int, list[int]]:
        """In each file that has been written again, the groups that it did not have."""
        files, before, found = self._files, self._history.before, {}
        facts = files.digests(self._projections)
        for index, numbers in self.chosen if before else ():
            if content := before.get(files.found[index].path):
                old = {*(facts.earlier(content.split()[0]) or ())}
                now = self._digests[files.tokens[index]]
                found[index] = [at for at in numbers if now[at] not in old]
        return found

    def new_share(self) -> float:
        """How much of their bytes the job's last run did not have."""
        total, new, found = self.tree.size, {*self._history.new}, self._files.found
        edited = self._new_in_edited().items()
        size = sum(self.sizes[index][at] for index, numbers in edited for at in numbers)
        size += sum(sum(self.sizes[index]) for index, _ in self.chosen if found[index].path in new)
        return size / max(total, 1)


def context_of(part: FilePart) -> bytes:
    """All that its rows depend on, beside its leaves' bytes and the rows that are deleted."""
    return _reading(part.projection) + (ascii(part.constants).encode() if part.constants else b"")


def _reading(projection: Projection) -> bytes:
    """It does not say where the columns stand among the others."""
    ranks = {str(position): f"#{rank}" for rank, position in enumerate(projection.positions)}
    values = projection.values.items()
    spelt = [(name, _POSITION.sub(lambda m: m[1] or ranks[m[2]], sql)) for name, sql in values]
    return json.dumps(spelt).encode()


def _with_deleted(group: RowGroup) -> bytes:
    if not group.deleted:
        return group.digest
    return _core.digest(group.digest, group.deleted.to_bytes(-(-group.rows // 8)))


def _mark(digest: bytes) -> int:
    return int.from_bytes(digest[:8], "little")


def _bits_between(bits: bytes, start: int, end: int) -> int:
    wide = int.from_bytes(bits[start // 8 : end // 8 + 1], "little")
    return (wide >> start % 8) & ((1 << end - start) - 1)
