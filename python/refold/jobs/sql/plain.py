"""Rewrites a statement that refold has no tree for, so that DuckDB still gets its types right."""

import contextlib

import duckdb

from refold.jobs.sql import statements, syntax
from refold.jobs.sql.database import Connection
from refold.jobs.sql.statements import Statement
from refold.jobs.sql.tables import reference
from refold.jobs.sql.tables.opening import Tables
from refold.jobs.sql.tables.reference import EVERY_ROW, READERS, Reference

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


def with_all_rows(statement: Statement, tables: Tables | None, connection: Connection) -> str:
    """With `tables`, each file table gets the types that refold has found. Without, as for a
    definition that is used later, DuckDB is told to detect them from every row."""
    tokens, text = statement.tokens, statement.text
    edits: list[tuple[int, int, str]] = []
    # For each open bracket, whether a list of tables is being read.
    in_from = [False]
    for index, token in enumerate(tokens):
        before, after = tokens[index - 1], tokens[min(index + 1, len(tokens) - 1)]
        reader = token.string and reference.reader_of(token.string)
        if token.word in READERS and after.text == "(":
            last = statements.closing(tokens, index + 1)
            given = {token.word for token in tokens[index:last]}
            call = text[token.start : tokens[last].start]
            new = tables and _typed(f"{call})", tables, connection)
            options = EVERY_ROW[READERS[token.word]].items()
            added = "".join(f", {name} := {value}" for name, value in options if name not in given)
            edits.append((token.start, tokens[last].end, new or f"{call}{added})"))
        elif reader and in_from[-1] and (before.word in _BEFORE_TABLES or before.text == ","):
            path = token.string or ""
            found = Reference(reader, [path], {})
            new = tables.open(found).whole() if tables else found.detecting([path])
            if after is token or after.word in _NO_ALIAS:
                new += f" AS {syntax.identifier(reference.default_alias(path))}"
            edits.append((token.start, token.end, new))
        elif token.text == "(":
            in_from.append(False)
        elif token.text == ")":
            in_from.pop()
        elif token.word in _BEFORE_TABLES | _CLAUSES:
            is_load = len(in_from) == 1 and tokens[0].word == "copy"
            in_from[-1] = token.word in _BEFORE_TABLES and before.word != "distinct" and not is_load
    for start, end, new in reversed(edits):
        text = text[:start] + new + text[end:]
    return text


def _typed(call: str, tables: Tables, connection: Connection) -> str | None:
    found = None
    with contextlib.suppress(duckdb.Error):
        if tree := connection.parse(f"FROM {call}"):
            found = reference.of_call(tree["from_table"]["function"], connection)
    return tables.open(found).whole() if found else None
