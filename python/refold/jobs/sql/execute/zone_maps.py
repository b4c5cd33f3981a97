"""The job that finds the least and the greatest of some value in each split, and any NULLs.

A result lists the splits below its node in order, so that of the root describes the whole table.
"""

import enum
import functools
import json
import re
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import duckdb

from refold.cache.result import Result
from refold.engine.job import EarlierMerge, Split
from refold.inputs.tree import Node
from refold.jobs.sql.bind.functions import Functions
from refold.jobs.sql.duck import syntax
from refold.jobs.sql.duck.syntax import UnsupportedError
from refold.jobs.sql.execute.job import TableJob, landmark, step_parts
from refold.jobs.sql.formats.table import Table
from refold.jobs.sql.plan.operators import Step, over_nothing

# Types within one of these compare in their own order, whichever is cast to which.
_FAMILIES = {
    "number": r"U?(TINY|SMALL|BIG|HUGE)INT|U?INTEGER|FLOAT|DOUBLE|DECIMAL\(.*\)",
    "moment": r"DATE|TIMESTAMP(_[MN]?S| WITH TIME ZONE)?",
    "time": "TIME",
    "text": "VARCHAR",
}
_PROBES, _FEWEST_PROBES, _PROBE_SIZE = 8, 3, 1 << 20
# Rows are clustered if this share of the pairs of probes do not overlap.
_APART = 0.25


class Extent(NamedTuple):
    size: int
    # As text. None if there are only NULLs.
    least: str | None = None
    greatest: str | None = None
    # None if nothing is known, as when the value cannot be computed for some row.
    nulls: int | None = None


class Order(enum.StrEnum):
    CLUSTERED = enum.auto()
    SCATTERED = enum.auto()
    FAILING = enum.auto()


def family_of(kind: str) -> str | None:
    return next((name for name, kinds in _FAMILIES.items() if re.fullmatch(kinds, kind)), None)


def as_table(extents: Sequence[Extent], kind: str) -> str:
    """SQL with the columns `number`, `least`, `greatest` and `nulls`."""
    rows = syntax.literal(json.dumps([[at, *one[1:]] for at, one in enumerate(extents)]))
    return f"""(
        SELECT r[1]::INTEGER AS number, CAST(r[2] AS {kind}) AS least,
               CAST(r[3] AS {kind}) AS greatest, r[4]::BIGINT AS nulls
        FROM (SELECT unnest(from_json({rows}, '[["VARCHAR"]]')) AS r))"""


class ExtentsJob(TableJob):
    """The `step` gives one column, the value."""

    merges = True
    _TRAVELS = "_table", "_used", "_stub", "_sql"

    def __init__(
        self, step: Step, stub: str, tables: Mapping[str, Table], functions: Functions, limit: int
    ) -> None:
        own, self._used = step.tables[stub]
        self._table = table = tables[own]
        self._stub, self._sql = stub, over_nothing(step, tables, stub)
        self._empty = over_nothing(step, tables)
        parts = "extents", step_parts(step, stub, tables, functions)
        super().__init__(table.work, parts, limit, table.shares_splits(self._used))

    def all(self) -> list[Extent]:
        [result] = self.work.run.survey(self._table.tree(self._used), self)
        return _load(result)

    def order(self) -> Order:
        """From a few small pieces, and again when the table has doubled or been rewritten."""
        run, root = self.work.run, self._table.tree(self._used)
        limit = min(self.work.options.split_size or self.split_limit, _PROBE_SIZE)
        sign = self._table.size.bit_length(), landmark(root, limit).name
        question: object = "order", self.identity.digest, self._table.label, limit, sign
        order, failure = run.memo(question, lambda: self._probe(root, limit))
        # A failure is due to a single row, which may have been mended.
        if failure and _node_at(root, failure[0], limit).name.hex() != failure[1]:
            order, _ = run.memo((question, root.name), lambda: self._probe(root, limit))
        return Order(order)

    def _probe(self, root: Node, limit: int) -> tuple[Order, tuple[int, str] | None]:
        """With a failure, it gives the place and the name of a piece that fails."""
        main = self.work.database.main
        places = (root.size * (2 * at + 1) // (2 * _PROBES) for at in range(_PROBES))
        found = ((place, _node_at(root, place, limit)) for place in places)
        if len(nodes := {node.name: (place, node) for place, node in found}) < _FEWEST_PROBES:
            return Order.SCATTERED, None
        tasks = [functools.partial(self._extent, node.pieces()) for _, node in nodes.values()]
        extents = self.work.run.each(tasks)
        for (place, node), extent in zip(nodes.values(), extents, strict=True):
            if extent.nulls is None:
                return Order.FAILING, (place, node.name.hex())
        [(_, kind)] = main.describe(self._empty)
        table = as_table(extents, kind) if family_of(kind) else None
        pairs = f"SELECT count(*) FROM {table} AS a, {table} AS b WHERE a.greatest < b.least"
        is_apart = table and main.rows(pairs)[0][0] >= _APART * len(nodes) * (len(nodes) - 1) / 2
        return Order.CLUSTERED if is_apart else Order.SCATTERED, None

    def map(self, splits: Sequence[Split]) -> list[Result]:
        return [self._saved([self._extent(split)]) for split in splits]

    def merge(self, results: Sequence[Result], earlier: EarlierMerge | None) -> Result:
        return self._saved([one for result in results for one in _load(result)])

    def _extent(self, split: Split) -> Extent:
        size = sum(piece.size for piece in split)
        with self.work.database.worker() as worker:
            try:
                source = self._table.read(split, self._used, worker)
                [(*found, is_exact)] = worker.connection.rows(f"""
                    SELECT a::VARCHAR, z::VARCHAR, nulls, a IS NULL OR (
                        cast_to_type(a::VARCHAR, a) = a AND cast_to_type(z::VARCHAR, z) = z)
                    FROM (SELECT min(v) AS a, max(v) AS z, count(*) - count(v) AS nulls
                          FROM ({syntax.fill(self._sql, {self._stub: source})}) AS t(v))""")
            except (duckdb.InterruptException, duckdb.FatalException):
                raise
            except (duckdb.Error, UnsupportedError):
                # The whole query may never get to that row, so it decides.
                return Extent(size)
            finally:
                self._table.confirm(split)
        return Extent(size, *found) if is_exact else Extent(size)

    def _saved(self, extents: object) -> Result:
        with open(path := self.work.new_path(), "w") as file:
            file.write(json.dumps(extents))
        return Result.of(path, {})


def _load(result: Result) -> list[Extent]:
    with open(result.path, "rb") as file:
        return [Extent(*one) for one in json.load(file)]


def _node_at(node: Node, place: int, limit: int) -> Node:
    while (node.size > limit or not node.piece) and (halves := node.halves()):
        is_second = place >= halves[0].size
        node, place = halves[is_second], place - is_second * halves[0].size
    return node
