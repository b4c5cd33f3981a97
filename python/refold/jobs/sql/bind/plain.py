"""Puts refold's tables into a statement that it has no tree for."""

import contextlib
import itertools
from collections.abc import Callable, Iterator, Sequence, Set

import duckdb

from refold.jobs.sql.bind import names
from refold.jobs.sql.duck import statements, syntax
from refold.jobs.sql.duck.database import Connection
from refold.jobs.sql.duck.statements import Statement, StatementKind, Token
from refold.jobs.sql.formats import reference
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


# It gives SQL for a table, or None to leave that to DuckDB.
Reader = Callable[[Reference], str | None]


def with_tables(
    statement: Statement,
    read: Reader,
    no_files: Set[str],
    connection: Connection,
    of_view: Callable[[list[str]], str | None] | None = None,
) -> str:
    """A table that `read` leaves, or that is no constant, DuckDB detects from every row.

    `no_files` are the names of the script's own tables and macros that look like files or readers.
    `of_view` gives a subquery in the place of a name, or None.
    """
    tokens, text = statement.tokens, statement.text
    edits: list[tuple[int, int, str]] = []
    files = set(file_names(tokens, no_files))
    named = _table_names(tokens) if of_view else {}
    is_macro = statement.kind in (StatementKind.MACRO, StatementKind.TABLE_MACRO)
    parameters = {t.word for t in statements.tokenize(statement.part("list")) if is_macro} - {""}
    start = statement.spans["query"][0] if is_macro else 0
    for index, token in enumerate(tokens):
        is_call = [one.text for one in tokens[index + 1 : index + 2]] == ["("]
        if token.word in READERS.keys() - no_files and is_call and token.start >= start:
            last = statements.closing(tokens, index + 1)
            given = {token.word for token in tokens[index + 1 : last]}
            call, alias = text[token.start : tokens[last].start], token.word
            found = None if given & parameters else _reference(f"{call})", connection)
            options = EVERY_ROW[READERS[token.word]].items()
            added = "".join(f", {name} := {value}" for name, value in options if name not in given)
            has_ordinality = [one.word for one in tokens[last + 1 : last + 3]] == [
                "with",
                "ordinality",
            ]
            new = (found and read(found)) or f"{call}{added})"
            if has_ordinality and not new.startswith(token.text):
                new = f"(SELECT *, row_number() OVER () AS ordinality FROM {new})"
                last += 2
        elif index in files and (reader := reference.reader_of(path := token.string or "")):
            found, last, alias = Reference(reader, [path], {}), index, reference.default_alias(path)
            new = read(found) or found.detecting([path])
        elif of_view and (view := index in named and of_view(named[index])):
            new, last, alias = view, index + 2 * len(named[index]) - 2, named[index][-1]
        else:
            continue
        after = tokens[min(last + 1, len(tokens) - 1)]
        if tokens[index - 1].word in ("describe", "summarize"):
            new = f"FROM {new}"
        elif last + 1 == len(tokens) or (after.word in _NO_ALIAS and after.string is None):
            new += f" AS {syntax.identifier(alias)}"
        edits.append((token.start, tokens[last].end, new))
    for start, end, new in reversed(edits):
        text = text[:start] + new + text[end:]
    return text


def file_names(tokens: Sequence[Token], no_files: Set[str]) -> Iterator[int]:
    """The index of each string that stands for a table and names a file.

    `no_files` are tables whose names look like paths. A CTE may have such a name too.
    """
    no_files = {*no_files, *_cte_names(tokens)}
    for index in _table_starts(tokens):
        name = (tokens[index].string or "").lower()
        is_schema = [after.text for after in tokens[index + 1 : index + 2]] == ["."]
        if reference.reader_of(name) and name not in no_files and not is_schema:
            yield index


def tables_like_paths(tokens: Sequence[Token]) -> Iterator[list[str]]:
    """The names that DuckDB may take for files, and that refold does not."""
    files = {*file_names(tokens, set())}
    paths = (path for index, path in _paths(tokens).items() if index not in files)
    return (path for path in paths if "." in ".".join(path))


def _table_names(tokens: Sequence[Token]) -> dict[int, list[str]]:
    """By the index of its start, each table's name that is surely no CTE's and no function's."""
    words = [token.word or token.text for token in tokens]
    ctes = {word for word, after in itertools.pairwise(words) if after == "("}
    ctes |= {
        words[at]
        for at in range(len(words) - 2)
        if words[at + 1] == "as" and words[at + 2] in ("(", "not", "materialized")
    }
    return {
        at: path for at, path in _paths(tokens).items() if path and path[-1].lower() not in ctes
    }


def _paths(tokens: Sequence[Token]) -> dict[int, list[str]]:
    """By its index, the name at each place where a table may stand."""
    after_using = (at + 1 for at, one in enumerate(tokens[:-1]) if one.word == "using")
    starts = (at for at in {*_table_starts(tokens), *after_using} if tokens[at].text != "(")
    return {at: next(names.dotted(tokens[at:]), []) for at in starts}


def _table_starts(tokens: Sequence[Token]) -> Iterator[int]:
    # For each open bracket, whether a list of tables is being read.
    in_from = [False]
    for index, token in enumerate(tokens):
        before = tokens[index - 1]
        if in_from[-1] and (before.word in _BEFORE_TABLES or before.text == ","):
            yield index
        if token.string is not None:
            continue
        if token.text == "(":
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


def _reference(call: str, connection: Connection) -> Reference | None:
    with contextlib.suppress(duckdb.Error):
        if tree := connection.parse(f"FROM {call}"):
            return reference.of_call(tree["from_table"]["function"], connection)
    return None
