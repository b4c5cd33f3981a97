"""Rewrites a statement that refold has no tree for, so that DuckDB still gets its types right."""

import contextlib
from collections.abc import Iterator, Sequence, Set

import duckdb

from refold.jobs.sql.duck import statements, syntax
from refold.jobs.sql.duck.database import Connection
from refold.jobs.sql.duck.statements import Statement, Token
from refold.jobs.sql.formats import reference
from refold.jobs.sql.formats.opening import OpenTables
from refold.jobs.sql.formats.reference import EVERY_ROW, READERS, Reference

_BEFORE_TABLES = {"from", "join", "pivot", "unpivot", "describe", "summarize"}
_CLAUSES = {"select", "where", "on", "using", "group", "having", "order", "limit", "set", "values"}
_CLAUSES |= {"qualify", "window", "union", "except", "intersect", "returning", "into", "when"}
_JOINS = {
    "left",
    "right",
    "full",
    "inner",
    "cross",
    "natural",
    "semi",
    "anti",
    "asof",
    "positional",
}
_NO_ALIAS = {"", "tablesample", "offset", *_BEFORE_TABLES, *_CLAUSES, *_JOINS}


def with_all_rows(
    statement: Statement, tables: OpenTables | None, no_files: Set[str], connection: Connection
) -> str:
    """With `tables`, each file table gets the types that refold has found. Without, as for a
    definition that is used later, DuckDB is told to detect them from every row."""
    tokens, text = statement.tokens, statement.text
    edits: list[tuple[int, int, str]] = []
    names = set(file_names(tokens, no_files))
    for index, token in enumerate(tokens):
        after = tokens[min(index + 1, len(tokens) - 1)]
        if token.word in READERS and after.text == "(":
            last = statements.closing(tokens, index + 1)
            given = {token.word for token in tokens[index:last]}
            call = text[token.start : tokens[last].start]
            new = tables and _typed(f"{call})", tables, connection)
            options = EVERY_ROW[READERS[token.word]].items()
            added = "".join(f", {name} := {value}" for name, value in options if name not in given)
            edits.append((token.start, tokens[last].end, new or f"{call}{added})"))
        elif index in names and (reader := reference.reader_of(path := token.string or "")):
            found = Reference(reader, [path], {})
            new = tables.whole(tables.open(found)) if tables else found.detecting([path])
            if after is token or after.word in _NO_ALIAS:
                new += f" AS {syntax.identifier(reference.default_alias(path))}"
            edits.append((token.start, token.end, new))
    for start, end, new in reversed(edits):
        text = text[:start] + new + text[end:]
    return text


def file_names(tokens: Sequence[Token], no_files: Set[str]) -> Iterator[int]:
    """The index of each string that stands for a table and names a file.

    `no_files` are tables whose names look like paths. A CTE may have such a name too.
    """
    no_files = {*no_files, *_cte_names(tokens)}
    # For each open bracket, whether a list of tables is being read.
    in_from = [False]
    for index, token in enumerate(tokens):
        before, name = tokens[index - 1], (token.string or "").lower()
        is_table = in_from[-1] and (before.word in _BEFORE_TABLES or before.text == ",")
        if is_table and reference.reader_of(name):
            is_schema = [after.text for after in tokens[index + 1 : index + 2]] == ["."]
            if name not in no_files and not is_schema:
                yield index
        elif token.text == "(":
            in_from.append(False)
        elif token.text == ")":
            in_from = in_from[:-1] or [False]
        elif token.word in _BEFORE_TABLES | _CLAUSES:
            is_load = len(in_from) == 1 and tokens[0].word == "copy"
            in_from[-1] = token.word in _BEFORE_TABLES and before.word != "distinct" and not is_load


def _cte_names(tokens: Sequence[Token]) -> Iterator[str]:
    """Those that are in quotes."""
    for index, token in enumerate(tokens[1:-2], 1):
        if token.string and tokens[index - 1].text.lower() in ("with", "recursive", ","):
            last = statements.closing(tokens, index + 1) if tokens[index + 1].text == "(" else index
            after = [one.text.lower() for one in tokens[last + 1 : last + 3]]
            if after in (["as", "("], ["as", "not"], ["as", "materialized"], ["using", "key"]):
                yield token.string.lower()


def _typed(call: str, tables: OpenTables, connection: Connection) -> str | None:
    found = None
    with contextlib.suppress(duckdb.Error):
        if tree := connection.parse(f"FROM {call}"):
            found = reference.of_call(tree["from_table"]["function"], connection)
    return tables.whole(tables.open(found)) if found else None
