"""Tells where stored results cannot pay for themselves."""

import functools
from collections.abc import Mapping, Sequence

import duckdb

from refold.engine.job import Split
from refold.engine.plan import Map, Rules, plan, walk
from refold.inputs.tree import Node
from refold.jobs.sql.duck import syntax
from refold.jobs.sql.duck.syntax import Tree
from refold.jobs.sql.execute.job import landmark
from refold.jobs.sql.execute.step_job import StepJob
from refold.jobs.sql.formats.table import Table
from refold.jobs.sql.plan.cutter import Cut
from refold.jobs.sql.plan.operators import Shape
from refold.jobs.sql.work import Work

_STORES_NOTHING = "so refold stores nothing for it"
# For a smaller table it makes no difference what is stored.
SMALL_TABLE = 4 << 20
# A table is rewritten if less than this share of it is as it was in the last run.
_KEPT_SHARE = 0.1
MANY_GROUPS = 1_000_000


def is_a_copy(query: Tree, cut: Cut, tables: Mapping[str, Table]) -> str | None:
    if len(cut.steps) != 1 or query["type"] != "SELECT_NODE":
        return None
    [step] = cut.steps.values()
    is_plain = all(
        not (node["where_clause"] or node["qualify"] or node["from_table"]["type"] == "JOIN")
        and all(modifier["type"] == "ORDER_MODIFIER" for modifier in node["modifiers"])
        and all(item["class"] == "STAR" for item in node["select_list"])
        and node["from_table"]["type"] in ("BASE_TABLE", "SUBQUERY")
        for node in syntax.selects(query)
    )
    if step.shape is not Shape.ROWS or not is_plain:
        return None
    name = tables[next(iter(step.tables.values()))[0]].name
    return f"the answer is all of {name}, and writing it out is most of the work, {_STORES_NOTHING}"


def count_groups(job: StepJob) -> float | None:
    """About how many groups the table has, if hardly any repeat within a split.

    The job's query gives the number of rows in each group.
    """
    node = landmark(job.root, job.split_limit)
    question = "groups", job.identity.digest, node.name
    [(groups, rows)] = job.work.run.memos(
        [(question, functools.partial(_groups_and_rows, job, node.pieces()))]
    )
    splits = job.root.size // max(node.size, 1)
    if groups < 10_000 or 2 * groups < rows:
        return None
    # Among n rows drawn from g groups, about n²/2g repeat a group.
    return min(rows * rows / max(2 * (rows - groups), 1), groups * splits)


def _groups_and_rows(job: StepJob, split: Split) -> Sequence[int]:
    with job.work.database.worker() as worker:
        counted = f"SELECT count(*), coalesce(sum(n), 0) FROM ({job.query(split, worker)}) AS t(n)"
        try:
            return worker.connection.rows(counted)[0]
        except (duckdb.DataError, duckdb.InvalidInputException):
            return 0, 0  # The row may be outside the query's window.


def too_many_groups(groups: float, table: Table) -> str:
    count = f"about {groups / 1e6:.0f} million groups"
    return f"{table.name} has {count}, and combining them is most of the work, {_STORES_NOTHING}"


class Churn:
    """Watches for a table that is rewritten from run to run, as a shuffled export is.

    After one such run its splits are remembered. If the next run has none of them either, nothing
    is stored until a run does.
    """

    def __init__(self, table: Table, work: Work, label: str) -> None:
        self._table, self._run, self._label = table, work.run, f"churn{label}{table.label}"
        self.is_on = self._goes_on()
        if self.is_on:
            work.report.note_reason(
                f"nearly all of {table.name} changes from run to run, as when its rows are "
                f"shuffled or each has a new timestamp, {_STORES_NOTHING} until that ends"
            )

    def _goes_on(self) -> bool:
        if self._table.size <= SMALL_TABLE or not (before := self._run.recall(self._label)):
            return False
        splits = self._splits()
        if sum(splits.get(name, 0) for name in before) > _KEPT_SHARE * self._table.size:
            return False
        self._run.remember(self._label, list(splits))
        return True

    def note(self, job: StepJob, computed: int) -> None:
        changes, size = self._table.changes, self._table.size
        is_new_input = (changes.edited or changes.new) and not job.identity.reasons
        if is_new_input and size > SMALL_TABLE and computed > (1 - _KEPT_SHARE) * size:
            self._run.remember(self._label, list(self._splits()))

    def _splits(self) -> dict[str, int]:
        rules = Rules(self._table.split_limit(), False, lambda _: None)
        steps = walk(plan(self._table.tree(), rules))
        nodes: list[Node] = [step.node for step in steps if isinstance(step, Map)]
        return {node.name[:6].hex(): node.size for node in nodes}
