"""Prints a plan, for `--dry-run`."""

import re
import textwrap

from refold import text
from refold.jobs.sql.bind.scopes import STORED
from refold.jobs.sql.duck import syntax
from refold.jobs.sql.formats.rows import RowDelta
from refold.jobs.sql.formats.table import Table
from refold.jobs.sql.plan.operators import PARTS, Operator
from refold.jobs.sql.plan.query_plan import QueryPlan

_NAMES = {"r": "step_", "k": "key_", "v": "partial_", "c": "cte_", "u": "table_", "s": "text_"}


def steps(plan: QueryPlan) -> list[str]:
    lines = [line for stub, step in plan.steps.items() for line in _step(stub, step)]
    paths = {stub: syntax.literal(table.name) for stub, table in plan.split.items()}
    return [*lines, "last, on the results:", _shown(syntax.fill(plan.last, paths))]


def _step(name: str, step: Operator) -> list[str]:
    lines = [line for stub in sorted(step.inputs) for line in _step(stub, step.inputs[stub])]
    read = {stub: scan.table.name for stub, scan in step.scans.items()}
    sql = syntax.fill(step.sql, {stub: syntax.literal(name) for stub, name in read.items()})
    over = f"each split of {' and of '.join(read.values())}"
    if step.inputs:
        over = f"runs of splits of {_named(next(iter(step.inputs)))}"
    lines += [f"{_named(name)} keeps {step.keeps} for {over}:", _shown(sql)]
    if step.merge:
        lines += ["and merges them with:", _shown(syntax.fill(step.merge, {PARTS: "results"}))]
    return lines


def whole(statement: str) -> list[str]:
    return ["DuckDB runs this as it is:", _shown(statement)]


def unknown(statement: str) -> list[str]:
    return ["from here on, the script needs what a dry run leaves undone:", _shown(statement)]


def _named(sql: str) -> str:
    stub = rf"{syntax.RESERVED}([{''.join(_NAMES)}])(\d+)"
    sql = sql.replace(STORED, "stored")
    return re.sub(stub, lambda match: f"{_NAMES[match[1]]}{int(match[2]) + 1}", sql)


def _shown(sql: str) -> str:
    lines = textwrap.wrap(_named(sql), 94, break_long_words=False, break_on_hyphens=False)
    return "    " + "\n      ".join(lines)


def head(table: Table) -> str:
    return f"only the head of {table.name} was read, and later rows may add columns or widen types"


def rule(table: Table, delta: RowDelta | None) -> str:
    """`delta` is that since the step last ran."""
    if not delta:
        return (
            f"a step evaluates all rows of {table.name}, so that later runs need only the changes"
        )
    added, removed = text.counted(delta.added.rows, "row"), delta.removed.rows
    return f"a step patches its result with {added} added to {table.name} and {removed:,} removed"
