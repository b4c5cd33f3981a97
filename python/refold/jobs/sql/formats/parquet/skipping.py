"""Skips the row groups in which no row can meet a step's conditions, before any is read or hashed.

DuckDB's optimiser says which conditions reach the table. A partition's value or a footer's
statistics must then rule one of them out. Whatever is in any doubt is kept.
"""

import dataclasses
import decimal
import fractions
import re
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from duckdb._sources.nodes import Binary, Col, In, Lit, Node, Postfix, exact_value

from refold import _core
from refold.cache.scratch import Scratch
from refold.jobs.sql.duck import results, syntax
from refold.jobs.sql.duck.connection import ArrowSource, Connection
from refold.jobs.sql.formats import conditions
from refold.jobs.sql.formats.columns import is_integer
from refold.jobs.sql.formats.parquet.leaves import GroupSelection
from refold.jobs.sql.formats.parquet.table import ParquetTable

# It gets a group's least and greatest value, its NULLs and its rows, and says if a row may pass.
_Test = Callable[[Any, Any, int | None, int], bool]

_AS_THEY_ARE = re.compile(r"DATE|TIMESTAMP(_MS| WITH TIME ZONE)?|FLOAT|DOUBLE")


class _PredicateTrap(ArrowSource):
    """A table with no rows, which notes the predicates that DuckDB offers it."""

    def __init__(self, path: str, width: int) -> None:
        super().__init__(1000, lambda: _core.read_arrow([path], 0, width))
        self.offered: list[Node] = []

    def accepts(self, predicate: Node) -> bool:
        self.offered.append(predicate)
        return False


def skipping(
    table: ParquetTable, sql: str, stub: str, connection: Connection, scratch: Scratch
) -> ParquetTable:
    """With only the row groups that may matter to `sql`, in which `stub` stands for it once."""
    columns = [(name, kind) for name, kind in table.columns.items() if name in table.used]
    flat = [(name, kind) for name, kind in columns if _is_flat(kind)]
    if not flat:
        return table
    results.write(connection, results.no_rows(flat), flat, path := scratch.new_path())
    source = connection.attach("trap", trap := _PredicateTrap(path, len(flat)))
    own = {name: f"c{at}" for at, (name, _) in enumerate(flat)}
    # A constant in the place of a column could make a condition look impossible.
    unknown = "CASE WHEN random() < 2 THEN CAST(NULL AS {}) END".format
    items = [f"{own.get(n) or unknown(kind)} AS {syntax.identifier(n)}" for n, kind in columns]
    rows = f"(SELECT {', '.join(items)} FROM {source})"
    connection.rows(f"EXPLAIN {syntax.fill(sql, {stub: rows})}")

    chosen, skipped_by = dict(table.leaves().chosen), set[str]()
    for predicate in trap.offered:
        if len(named := {*conditions.columns_in([predicate])}) == 1:
            name = flat[int(named.pop()[1:])][0]
            kept = _kept(table, name, own[name], predicate, chosen, connection)
            if sum(map(len, kept.values())) < sum(map(len, chosen.values())):
                chosen, skipped_by = kept, skipped_by | {name}
    if not skipped_by:
        return table
    return dataclasses.replace(table, selection=GroupSelection(chosen), skipped_by=skipped_by)


def _is_flat(kind: str) -> bool:
    """Whether Arrow has the type as it is."""
    is_number = (is_integer(kind) and "HUGE" not in kind) or re.fullmatch(r"DECIMAL\(.*\)", kind)
    return bool(is_number or _AS_THEY_ARE.fullmatch(kind) or kind in ("VARCHAR", "BOOLEAN"))


def _kept(
    table: ParquetTable,
    name: str,
    alias: str,
    predicate: Node,
    chosen: Mapping[int, Sequence[int]],
    connection: Connection,
) -> dict[int, Sequence[int]]:
    """A column that is both stored and a partition must be ruled out in both ways."""
    contents, files, kind = table.contents, table.contents.files, table.columns[name]
    if name == table.from_path.filename:
        return {**chosen}
    texts = {at: contents.partition_of(at, name) for at in chosen if name in table.from_path.hive}
    passing = _passing({*texts.values()}, kind, alias, predicate, connection) if texts else set()
    projections = contents.projections([name])
    bounds = files.bounds(projections) if any(p.positions for p in projections.values()) else ()
    tests = {}
    for schema, (positions, _, values) in projections.items():
        stored = files.schemas[schema].columns[positions[0]][1] if positions else None
        is_alike = stored == kind or (stored and is_integer(stored) and is_integer(kind))
        if name in values:
            tests[schema] = _test(predicate, kind) if is_alike else None
    null_passes = (_test(predicate, kind) or _always)(None, None, 1, 1)

    kept: dict[int, Sequence[int]] = {}
    for index, numbers in chosen.items():
        schema = files.schema_of[index]
        if schema not in tests:
            numbers = numbers if (texts[index] in passing if texts else null_passes) else ()
        elif (test := tests[schema]) and not (texts and texts[index] in passing):
            own, rows = bounds[index], files.rows_of[index]
            numbers = [at for at in numbers if test(*own[at], rows[at])]
        if numbers:
            kept[index] = numbers
    return kept


def _passing(
    texts: set[str | None], kind: str, alias: str, predicate: Node, connection: Connection
) -> set[str | None]:
    """With those that are not of that type, for the step to complain of."""
    values = f"SELECT text, TRY_CAST(text AS {kind}) AS {alias} FROM unnest($1::VARCHAR[]) t(text)"
    condition = f"{predicate.fragment()} OR (text IS NOT NULL AND {alias} IS NULL)"
    found = connection.rows(f"SELECT text FROM ({values}) WHERE {condition}", [*texts])
    return {text for (text,) in found}


def _test(predicate: Node, kind: str) -> _Test | None:
    """None if statistics can say nothing of it."""
    match predicate:
        case Binary("AND" | "OR" as word):
            parts = [_test(one, kind) or _always for one in conditions.operands(predicate, word)]
            combined = all if word == "AND" else any
            return lambda *known: combined(part(*known) for part in parts)
        case Postfix("IS NULL", Col((_,))):
            return lambda _least, _most, nulls, _rows: nulls != 0
        case Postfix("IS NOT NULL", Col((_,))):
            return lambda _least, _most, nulls, rows: nulls != rows
        case Binary(operator, Col((_,)), Lit() as constant):
            return _compared(operator, [_value(constant, kind)])
        case In(Col((_,)), constants):
            return _compared("=", [_value(one, kind) for one in constants])
    return None


def _compared(operator: str, values: Sequence[Any]) -> _Test | None:
    if None in values:
        return None
    ordered, first = sorted(values), values[0]
    # Statistics leave out NaN, which DuckDB takes for the greatest number.
    if isinstance(first, float) and operator in (">", ">=", "!="):
        return None
    overlaps: Callable[[Any, Any], bool] = {
        "=": lambda least, most: bisect_left(ordered, least) < bisect_right(ordered, most),
        "!=": lambda least, most: not least == most == first,
        "<": lambda least, _: least < first,
        "<=": lambda least, _: least <= first,
        ">": lambda _, most: most > first,
        ">=": lambda _, most: most >= first,
    }[operator]

    def test(least: Any, most: Any, nulls: int | None, rows: int) -> bool:
        is_known = type(least) is type(first) and least <= most
        return nulls != rows and (not is_known or overlaps(least, most))

    return test


def _value(constant: Node, kind: str) -> int | float | bytes | None:
    """As the core's bounds have it, if that is sure."""
    if not (isinstance(constant, Lit) and constant.type == kind and exact_value(constant)):
        return None
    match value := constant.value:
        case str():
            return value.encode()
        case float():
            return value
        case decimal.Decimal():
            return int(fractions.Fraction(value) * 10 ** int(kind[:-1].partition(",")[2]))
    return conditions.rank_of(value)


def _always(*_: object) -> bool:
    return True
