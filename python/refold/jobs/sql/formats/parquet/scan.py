"""SQL that reads some leaves, in their order.

Files of one schema that follow each other make one call of `read_parquet`. What differs between
them, such as a partition's value or the rows that are deleted, is looked up by `file_index`.
"""

import base64
import itertools
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from refold.jobs.sql.duck import results, syntax
from refold.jobs.sql.formats.parquet.leaf import FilePart, RowGroup
from refold.jobs.sql.formats.path_columns import PathColumns

# DuckDB takes a bit's place as an INTEGER.
_MOST_MASKED = 1 << 30


class _FileRead(NamedTuple):
    """Row groups that adjoin in the file at `path`, from its `first_row` on."""

    path: str
    part: FilePart
    first_row: int
    groups: Sequence[RowGroup]

    @property
    def rows(self) -> int:
        return sum(group.rows for group in self.groups)

    @property
    def is_excerpt(self) -> bool:
        return bool(self.groups[0].copy)

    @property
    def is_whole(self) -> bool:
        return self.is_excerpt or self.rows == self.part.file_rows

    def deleted(self) -> bytes:
        """Its bits, as a number with the highest byte first."""
        start = self.groups[0].first_row
        bits = sum(group.deleted << (group.first_row - start) for group in self.groups)
        return bits.to_bytes(-(-self.rows // 8) if bits else 0)


class LeafScan(NamedTuple):
    """The writer of a table's scans. `options` are those for `read_parquet`."""

    options: Mapping[str, object]
    constants: PathColumns

    def sql(self, parts: Sequence[FilePart], columns: Mapping[str, str]) -> str:
        """A subquery with these `columns`. A remote file's groups must have copies."""
        calls = [self._call(reads, columns) for reads in _calls(parts)]
        return f"({' UNION ALL '.join(calls)})" if calls else results.no_rows([*columns.items()])

    def _call(self, reads: Sequence[_FileRead], columns: Mapping[str, str]) -> str:
        first, conditions = reads[0], []
        positions, width, values = first.part.projection
        texts = {
            name: _by_file(
                [one.part.constants[name] for one in reads],
                "VARCHAR" if name in values else columns[name],
            )
            for name in first.part.constants
            if name in columns
        }
        lacking = {n: f"CAST(NULL AS {kind})" for n, kind in columns.items() if n not in texts}
        items = self.constants.items(columns, {**lacking, **values}, texts)
        paths = [syntax.exactly(one.path) for one in reads]
        call = syntax.call("read_parquet", paths, {**self.options, "hive_partitioning": False})
        # No column keeps its name, which might hide one that DuckDB adds.
        aliases = [f"c{at}" for at in (positions if first.is_excerpt else range(width))] or ["c"]
        if not first.is_whole:
            end = first.first_row + first.rows
            conditions.append(f"file_row_number >= {first.first_row} AND file_row_number < {end}")
        if any(map(_has_deleted, reads)):
            conditions.append(_is_live(reads))
        where = f" WHERE {' AND '.join(conditions)}" if conditions else ""
        return f"SELECT {items} FROM {call} AS t({', '.join(aliases)}){where}"


def _reads(part: FilePart) -> Iterator[_FileRead]:
    run: list[RowGroup] = []
    for group in part.groups:
        if run and (group.copy or group.first_row != run[-1].first_row + run[-1].rows):
            yield _FileRead(part.path, part, run[0].first_row, run)
            run = []
        if group.copy:
            yield _FileRead(group.copy, part, 0, [group])
        else:
            run.append(group)
    if run:
        yield _FileRead(part.path, part, run[0].first_row, run)


def _calls(parts: Sequence[FilePart]) -> Iterator[list[_FileRead]]:
    reads = [read for part in parts for read in _reads(part)]
    masked = any(map(_has_deleted, reads))
    ends = itertools.accumulate(read.rows * masked for read in reads)

    def kind(pair: tuple[_FileRead, int]) -> object:
        read, part = pair[0], pair[0].part
        alone = None if read.is_whole else id(read)
        like = part.schema, part.projection, part.constants.keys(), read.is_excerpt
        return like, alone, pair[1] // _MOST_MASKED

    for _, pairs in itertools.groupby(zip(reads, ends, strict=True), kind):
        yield [read for read, _ in pairs]


def _has_deleted(read: _FileRead) -> bool:
    return any(group.deleted for group in read.groups)


def _by_file(values: Sequence[object], kind: str) -> str:
    if len({*values}) == 1:
        return syntax.literal(values[0])
    return f"CAST({syntax.literal(values)} AS {kind}[])[file_index::BIGINT + 1]"


def _is_live(reads: Sequence[_FileRead]) -> str:
    """A condition on a string of bits, in which each file that has any has its last row first."""
    masks = [read.deleted() for read in reads]
    each = zip(reads, masks, itertools.accumulate(map(len, masks)), strict=True)
    zeros = [8 * end - 1 + read.first_row if mask else None for read, mask, end in each]
    bits = f"from_base64('{base64.b64encode(b''.join(masks)).decode()}')::BIT"
    place = f"{_by_file(zeros, 'BIGINT')} - file_row_number"
    # DuckDB may try this condition first, on rows that another one leaves out.
    is_within = f"{place} BETWEEN 0 AND {8 * sum(map(len, masks)) - 1}"
    return f"CASE WHEN {is_within} THEN get_bit({bits}, ({place})::INTEGER) = 0 ELSE true END"
