"""Answers the planner's questions from a few splits. The answers are kept in the cache."""

import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

import duckdb

from refold.cache.memo import memo, memos
from refold.cache.store import Cache
from refold.engine.executor import Executor, each
from refold.inputs.tree import Node, Split
from refold.jobs.sql.duck import syntax
from refold.jobs.sql.duck.connection import Connection
from refold.jobs.sql.execute.identity import StepIdentities, identity_of
from refold.jobs.sql.execute.step_job import SplitSource
from refold.jobs.sql.execute.zone_maps import ZoneMapTask, as_table
from refold.jobs.sql.formats.parquet.skipping import skipping
from refold.jobs.sql.formats.parquet.table import ParquetTable
from refold.jobs.sql.formats.table import Table, label_of, representative_split
from refold.jobs.sql.plan.comparisons import family_of
from refold.jobs.sql.plan.operators import Operator
from refold.jobs.sql.plan.statistics import Clustering

_PROBES, _FEWEST_PROBES, _PROBE_SIZE = 8, 3, 1 << 20
# Rows are clustered if this share of the pairs of probes do not overlap.
_APART = 0.25


class SampledStatistics(NamedTuple):
    """The planner's `Statistics`. `split_size` is the user's, if any."""

    identities: StepIdentities
    cache: Cache
    executor: Executor
    split_size: int | None

    def skipping(self, step: Operator, stub: str) -> Table:
        table, used, _ = step.scans[stub]
        table, selects = table.narrowed(used), syntax.selects(step.tree)
        if not (isinstance(table, ParquetTable) and any(one["where_clause"] for one in selects)):
            return table
        with self.identities.database.worker() as connection:
            return skipping(
                table, step.over_nothing(but=stub), stub, connection, self.cache.scratch
            )

    def kept_share(self, rows: Operator, stub: str) -> float:
        """From a few small pieces, and again when the table has doubled."""
        table, used, _ = rows.scans[stub]

        def probe() -> float:
            source = SplitSource.of(rows, stub, self.identities.database)
            nodes = _probed(table.tree(used), table.probe_limit()).values()
            tasks = [functools.partial(_kept_and_rows, source, node.pieces()) for _, node in nodes]
            kept, seen = map(sum, zip(*each(tasks, self.executor), strict=True))
            return float(kept / max(seen, 1))

        where = label_of(table.reference), table.size.bit_length()
        return memo(self.cache, ("kept", self._digest(rows, stub), where), probe)

    def clustering(self, values: Operator, stub: str) -> Clustering:
        """From a few small pieces, and again when the table has doubled or been rewritten."""
        table, used, _ = values.scans[stub]
        if isinstance(table, ParquetTable) and (known := _by_statistics(table, values, used)):
            return known
        root, limit = table.tree(used), min(self.split_size or table.probe_limit(), _PROBE_SIZE)
        sign = table.size.bit_length(), _base_of(table) or representative_split(root, limit).name
        question = "clustering", self._digest(values, stub), label_of(table.reference), limit, sign
        probe = functools.partial(self._probe, values, stub, root, limit)
        found, failure = memo(self.cache, question, probe)
        # A failure is due to a single row, which may have been mended.
        if failure and _node_at(root, failure[0], limit).name.hex() != failure[1]:
            found, _ = memo(self.cache, (question, root.name), probe)
        return Clustering(found)

    def groups(self, sizes: Operator, stub: str) -> float | None:
        table, used, _ = sizes.scans[stub]
        node = representative_split(root := table.tree(used), table.probe_limit())
        source = SplitSource.of(sizes, stub, self.identities.database)
        task = functools.partial(_groups_and_rows, source, node.pieces())
        question = "groups", self._digest(sizes, stub), _base_of(table) or node.name
        [(groups, rows)] = memos(
            self.cache, [(question, task)], lambda new: each(new, self.executor)
        )
        if groups < 10_000 or 2 * groups < rows:
            return None
        # Among n rows drawn from g groups, about n²/2g repeat a group.
        splits = root.size // max(node.size, 1)
        return min(rows * rows / max(2 * (rows - groups), 1), groups * splits)

    def _digest(self, step: Operator, stub: str) -> bytes:
        return identity_of("statistic", self.identities.parts(step, stub)).digest

    def _probe(
        self, values: Operator, stub: str, root: Node, limit: int
    ) -> tuple[Clustering, tuple[int, str] | None]:
        """With a failure, it gives the place and the name of a piece that fails."""
        database = self.identities.database
        if len(nodes := _probed(root, limit)) < _FEWEST_PROBES:
            return Clustering.TOO_SMALL, None
        width = len(values.tree["select_list"])
        task = ZoneMapTask(SplitSource.of(values, stub, database), width, self.cache.scratch)
        tasks = [functools.partial(task.extent, node.pieces()) for _, node in nodes.values()]
        extents = each(tasks, self.executor)
        for (place, node), extent in zip(nodes.values(), extents, strict=True):
            if extent.nulls is None:
                return Clustering.FAILING, (place, node.name.hex())
        [(_, kind), *_] = database.main.describe(values.over_nothing())
        if not family_of(kind):
            return Clustering.SCATTERED, None
        table = as_table(extents, kind, width)
        gaps = (
            f"a.greatest_{at} < b.least_{at} OR b.greatest_{at} < a.least_{at}"
            for at in range(width)
        )
        [(apart,)] = database.main.rows(
            f"SELECT count(*) FROM {table} AS a, {table} AS b "
            f"WHERE a.number < b.number AND ({' OR '.join(gaps)})"
        )
        return _clustering(apart, len(nodes)), None


def _probed(root: Node, limit: int) -> dict[bytes, tuple[int, Node]]:
    """By their names, a few pieces from all over a tree, with their places."""
    places = (root.size * (2 * at + 1) // (2 * _PROBES) for at in range(_PROBES))
    found = ((place, _node_at(root, place, limit)) for place in places)
    return {node.name: (place, node) for place, node in found}


def _by_statistics(table: ParquetTable, values: Operator, used: Sequence[str]) -> Clustering | None:
    """What footers and partitions tell of a value that is just a column."""
    items = (item for select in syntax.selects(values.tree) for item in select["select_list"])
    if len(used) != 1 or not all(item["class"] in ("COLUMN_REF", "STAR") for item in items):
        return None
    if used[0] in table.skipped_by or used[0] in table.from_path.hive:
        return Clustering.CLUSTERED
    bounds = table.contents.files.bounds(table.contents.projections(used))
    every = [one for own in bounds for one in own]
    some = every[:: max(1, len(every) // _PROBES)][:_PROBES]
    if len({type(least) for least, *_ in some}) != 1 or some[0][0] is None:
        return None
    apart = sum(one[1] < other[0] for one in some for other in some)
    return _clustering(apart, len(some)) if len(some) >= _FEWEST_PROBES else Clustering.TOO_SMALL


def _clustering(apart: int, probes: int) -> Clustering:
    """So many pairs of the `probes` lie `apart`."""
    is_clustered = apart >= _APART * probes * (probes - 1) / 2
    return Clustering.CLUSTERED if is_clustered else Clustering.SCATTERED


def _kept_and_rows(source: SplitSource, split: Split[Any]) -> tuple[int, int]:
    def count(connection: Connection, sql: str) -> int:
        return int(connection.rows(f"SELECT count(*) FROM ({sql})")[0][0])

    try:
        return source.run(split, count)
    except (duckdb.DataError, duckdb.InvalidInputException):
        return 0, 0  # The step meets that row too.


def _base_of(table: Table) -> int | None:
    """What stands for a large table whose splits are new in each run, though most rows stay."""
    rows = table.files.rows
    is_rewritten = rows and rows.is_scattered and not rows.is_small
    return rows.version.base_id if rows and rows.version and is_rewritten else None


def _groups_and_rows(source: SplitSource, split: Split[Any]) -> Sequence[int]:
    def count(connection: Connection, sql: str) -> Sequence[int]:
        return connection.rows(f"SELECT count(*), coalesce(sum(n), 0) FROM ({sql}) AS t(n)")[0]

    try:
        return source.run(split, count)[0]
    except (duckdb.DataError, duckdb.InvalidInputException):
        return 0, 0  # The row may be outside the query's window.


def _node_at(node: Node, place: int, limit: int) -> Node:
    while (node.size > limit or not node.piece) and (halves := node.halves()):
        is_second = place >= halves[0].size
        node, place = halves[is_second], place - is_second * halves[0].size
    return node
