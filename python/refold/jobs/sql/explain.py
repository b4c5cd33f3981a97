"""Shows how a query was cut, for `--dry-run`."""

import re
import textwrap
from collections.abc import Mapping

from refold.jobs.sql import syntax
from refold.jobs.sql.cut.cutter import Cut
from refold.jobs.sql.cut.step import PARTS
from refold.jobs.sql.tables.table import Table

_NAMES = {"r": "step_", "k": "key_", "v": "partial_", "c": "cte_", "u": "table_"}


def cut(cut: Cut, tables: Mapping[str, Table]) -> list[str]:
    lines = []
    for number, step in enumerate(cut.steps.values(), start=1):
        read = {stub: tables[own].name for stub, (own, _) in step.tables.items()}
        sql = syntax.fill(step.sql, {stub: syntax.literal(name) for stub, name in read.items()})
        names = " and of ".join(read.values())
        lines += [f"step {number} keeps {step.shape.value} for each split of {names}:", _shown(sql)]
        if step.merge:
            lines += ["and merges them with:", _shown(syntax.fill(step.merge, {PARTS: "results"}))]
    paths = {stub: syntax.literal(table.name) for stub, table in tables.items()}
    return [*lines, "last, on the results:", _shown(syntax.fill(cut.last, paths))]


def plain(statement: str) -> list[str]:
    return ["DuckDB runs this as it is:", _shown(statement)]


def _shown(sql: str) -> str:
    stub = rf"{syntax.RESERVED}([{''.join(_NAMES)}])(\d+)"
    sql = re.sub(stub, lambda match: f"{_NAMES[match[1]]}{int(match[2]) + 1}", sql)
    lines = textwrap.wrap(sql, 94, break_long_words=False, break_on_hyphens=False)
    return "    " + "\n      ".join(lines)
