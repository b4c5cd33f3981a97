"""Shows how a query was cut, for `--dry-run`."""

import re
import textwrap
from collections.abc import Mapping

from refold.jobs.sql.duck import syntax
from refold.jobs.sql.formats.table import Table
from refold.jobs.sql.plan.cutter import Cut
from refold.jobs.sql.plan.operators import PARTS, Step

_NAMES = {"r": "step_", "k": "key_", "v": "partial_", "c": "cte_", "u": "table_"}


def cut(cut: Cut, tables: Mapping[str, Table]) -> list[str]:
    lines = [line for stub, step in cut.steps.items() for line in _step(stub, step, tables)]
    paths = {stub: syntax.literal(table.name) for stub, table in tables.items()}
    return [*lines, "last, on the results:", _shown(syntax.fill(cut.last, paths))]


def _step(name: str, step: Step, tables: Mapping[str, Table]) -> list[str]:
    lines = [
        line for stub in sorted(step.inputs) for line in _step(stub, step.inputs[stub], tables)
    ]
    read = {stub: tables[own].name for stub, (own, _) in step.tables.items()}
    sql = syntax.fill(step.sql, {stub: syntax.literal(name) for stub, name in read.items()})
    over = f"each split of {' and of '.join(read.values())}"
    if step.inputs:
        over = f"runs of splits of {_named(next(iter(step.inputs)))}"
    lines += [f"{_named(name)} keeps {step.shape.value} for {over}:", _shown(sql)]
    if step.merge:
        lines += ["and merges them with:", _shown(syntax.fill(step.merge, {PARTS: "results"}))]
    return lines


def plain(statement: str) -> list[str]:
    return ["DuckDB runs this as it is:", _shown(statement)]


def unknown(statement: str) -> list[str]:
    return ["from here on, the script needs what a dry run leaves undone:", _shown(statement)]


def _named(sql: str) -> str:
    stub = rf"{syntax.RESERVED}([{''.join(_NAMES)}])(\d+)"
    return re.sub(stub, lambda match: f"{_NAMES[match[1]]}{int(match[2]) + 1}", sql)


def _shown(sql: str) -> str:
    lines = textwrap.wrap(_named(sql), 94, break_long_words=False, break_on_hyphens=False)
    return "    " + "\n      ".join(lines)
