"""Answers the planner's questions from a few splits. The answers are kept in the cache."""

import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

import duckdb

from refold.cache.memo import memo, memos
from refold.cache.store import Cache
from refold.engine.executor import Executor, each
from refold.inputs.tree import Node, Split
from refold.jobs.sql.duck.database import Connection
from refold.jobs.sql.execute.identity import StepIdentities, identity_of
from refold.jobs.sql.execute.step_job import SplitSource
from refold.jobs.sql.execute.zone_maps import ZoneMapTask, as_table
from refold.jobs.sql.formats.table import Table, label_of, landmark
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

    def clustering(self, values: Operator, stub: str, split_limit: int) -> Clustering:
        """From a few small pieces, and again when the table has doubled or been rewritten."""
        table, used, _ = values.scans[stub]
        root, limit = table.tree(used), min(self.split_size or split_limit, _PROBE_SIZE)
        sign = table.size.bit_length(), _base_of(table) or landmark(root, limit).name
        question = "clustering", self._digest(values, stub), label_of(table.reference), limit, sign
        probe = functools.partial(self._probe, values, stub, root, limit)
        found, failure = memo(self.cache, question, probe)
        # A failure is due to a single row, which may have been mended.
        if failure and _node_at(root, failure[0], limit).name.hex() != failure[1]:
            found, _ = memo(self.cache, (question, root.name), probe)
        return Clustering(found)

    def groups(self, sizes: Operator, stub: str) -> float | None:
        table, used, _ = sizes.scans[stub]
        node = landmark(root := table.tree(used), table.fine_limit())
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
        places = (root.size * (2 * at + 1) // (2 * _PROBES) for at in range(_PROBES))
        found = ((place, _node_at(root, place, limit)) for place in places)
        if len(nodes := {node.name: (place, node) for place, node in found}) < _FEWEST_PROBES:
            return Clustering.SCATTERED, None
        task = ZoneMapTask(SplitSource.of(values, stub, database), self.cache.scratch)
        tasks = [functools.partial(task.extent, node.pieces()) for _, node in nodes.values()]
        extents = each(tasks, self.executor)
        for (place, node), extent in zip(nodes.values(), extents, strict=True):
            if extent.nulls is None:
                return Clustering.FAILING, (place, node.name.hex())
        [(_, kind)] = database.main.describe(values.over_nothing())
        if not family_of(kind):
            return Clustering.SCATTERED, None
        table = as_table(extents, kind)
        [(apart,)] = database.main.rows(
            f"SELECT count(*) FROM {table} AS a, {table} AS b WHERE a.greatest < b.least"
        )
        is_clustered = apart >= _APART * len(nodes) * (len(nodes) - 1) / 2
        return Clustering.CLUSTERED if is_clustered else Clustering.SCATTERED, None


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
