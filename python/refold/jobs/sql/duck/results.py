"""Writes a query's rows to an Arrow file and reads them back, with no value changed."""

import re
from collections.abc import Sequence

from refold import _core
from refold.cache.result import Result, paths_of
from refold.jobs.sql.duck import syntax
from refold.jobs.sql.duck.connection import STATE, ArrowSource, Columns, Connection
from refold.jobs.sql.duck.syntax import UnsupportedError

# Arrow has no type that holds every value of these, and their text does.
_AS_TEXT = re.compile(r"\b(INTERVAL|TIME WITH TIME ZONE|BIT|UHUGEINT|BIGNUM)\b")
_NEVER = re.compile(r"\b(VARIANT|GEOMETRY|UNION|TYPE|AGGREGATE_STATE)\b")


def unstorable(columns: Columns) -> str | None:
    """The first type among `columns` that cannot be stored."""
    for _, kind in columns:
        bare = re.sub(r'"[^"]*"', "", kind.removeprefix(STATE))
        if _NEVER.search(bare) or (_AS_TEXT.search(bare) and not _AS_TEXT.fullmatch(kind)):
            return kind
    return None


def has_states(columns: Columns) -> bool:
    return any(kind.startswith(STATE) for _, kind in columns)


def write(connection: Connection, sql: str, columns: Columns, path: str) -> Result:
    try:
        rows = _core.write_arrow(connection.arrow(_exported(sql, columns)), path)
    except _core.InvalidError as error:
        raise UnsupportedError(str(error)) from None
    return Result.of(path, {"rows": rows})


def attach(
    connection: Connection, stub: str, results: Sequence[Result], columns: Columns, empty: str = ""
) -> str:
    """A subquery for `results`. It holds until others are attached for the same stub.

    A state's type has no name in SQL, so it is taken from `empty`, the step's query over no rows.
    A column without a type is left out, as are those that a result has beyond the `columns`.
    """
    if not results:
        return renamed(empty, columns) if empty else no_rows([one for one in columns if one[1]])
    rows, paths = count_rows(results), paths_of(results)
    source = ArrowSource(rows, lambda: _core.read_arrow(paths, rows, len(columns)))
    return _imported(connection.attach(stub, source), columns, empty)


def lend(lender: Connection, sql: str, rows: int, borrower: Connection, slot: str) -> str:
    """A subquery with which the `borrower` reads the `rows` of a query in another database."""
    query = _exported(sql, columns := lender.describe(sql))
    source = ArrowSource(rows, lambda: lender.arrow(query))
    return _imported(borrower.attach(slot, source), columns)


def _exported(sql: str, columns: Columns) -> str:
    items = []
    for index, (_, kind) in enumerate(columns):
        typed = f"c{index}" if kind.startswith(STATE) else f"CAST(c{index} AS {kind})"
        items.append(f"{typed}{'::VARCHAR' * bool(_AS_TEXT.fullmatch(kind))} AS c{index}")
    return f"SELECT {', '.join(items)} FROM {_numbered(sql, columns)}"


def _imported(name: str, columns: Columns, empty: str = "") -> str:
    items = []
    for index, (column, kind) in enumerate(columns):
        value = f"CAST(c{index} AS {kind})"
        if kind.startswith(STATE):
            model = f"SELECT c{index} FROM {_numbered(empty, columns)} WHERE false"
            value = f"cast_to_type(c{index}, ({model}))"
        items += [f"{value} AS {syntax.identifier(column)}"] * bool(kind)
    return f"(SELECT {', '.join(items)} FROM {name})"


def no_rows(columns: Columns) -> str:
    items = [f"CAST(NULL AS {kind}) AS {syntax.identifier(name)}" for name, kind in columns]
    return f"(SELECT {', '.join(items) or f'NULL AS {syntax.RESERVED}'} WHERE false)"


def renamed(sql: str, columns: Columns) -> str:
    return f"(FROM ({sql}) AS t({listed(columns)}))"


def listed(columns: Columns) -> str:
    return ", ".join(syntax.identifier(name) for name, _ in columns)


def count_rows(results: Sequence[Result]) -> int:
    return sum(result.notes["rows"] for result in results)


def _numbered(sql: str, columns: Columns) -> str:
    return f"({sql}) AS t({', '.join(f'c{index}' for index in range(len(columns)))})"
