"""Chooses between a statement's steps and its stages' rules.

What rules store costs time and room, so a large input must first be seen to change. A lake need
not, since gaining files is what it is for.
"""

from collections.abc import Sequence
from typing import NamedTuple

from refold.jobs.sql.execute.stages import costs
from refold.jobs.sql.execute.stages.inputs import FileInput, StageInput
from refold.jobs.sql.plan.operators import PartialAggregate, TopRows
from refold.jobs.sql.plan.query_plan import QueryPlan


class StatementHistory(NamedTuple):
    """The record of a statement's last run."""

    # In hex, a digest of all the files behind it, and the fingerprint of its result.
    origin: str = ""
    fingerprint: str = ""
    uses_rules: bool = False
    # What DuckDB took after its steps and stages, and what it last took without rules.
    seconds: float = 0.0
    plain_seconds: float = 0.0
    # Those of the table that it made.
    rows: int = 0


def wants_rules(
    plan: QueryPlan,
    uses: Sequence[tuple[StageInput, Sequence[str]]],
    past: StatementHistory,
    is_changing: bool,
) -> bool:
    """`plan` has its steps, and `uses` are its inputs with their columns."""
    files = [(one, names) for one, names in uses if isinstance(one, FileInput)]
    large = [(one, names) for one, names in files if one.table.size > costs.SMALL_FILE]
    is_slow, reads_only_files = past.seconds > costs.SLOW_QUERY, len(files) == len(uses)
    if reads_only_files and leaves_few_rows(plan, past) and not (is_slow or past.uses_rules):
        return False
    # The tree serves a large file that has no deltas.
    if not all(one.can_be_followed(names) for one, names in large):
        return False
    if past.uses_rules:
        return True
    # A table that is new or edited costs no more with a rule, if its inputs have deltas already.
    is_followed = any(one.table.files.rows for one, _ in large) or not all(
        one.has_order for one, _ in uses
    )
    if plan.bound.table and is_followed:
        return True
    if plan.bound.table or not reads_only_files:
        is_changing |= any(one.is_expected_to_grow for one, _ in uses)
        return is_changing or not (large or any(one.rows > costs.FEW_ROWS for one, _ in uses))
    is_scattered = any(rows.is_scattered for one, _ in files if (rows := one.table.files.rows))
    return bool(large) and is_changing and (is_slow or is_scattered)


def leaves_few_rows(plan: QueryPlan, past: StatementHistory) -> bool:
    """Whether its steps do nearly all the work, and a comparison can find its table's delta."""
    kinds = {type(step) for step in plan.steps.values()}
    return bool(kinds) and kinds <= {PartialAggregate, TopRows} and past.rows <= costs.MOST_COMPARED
