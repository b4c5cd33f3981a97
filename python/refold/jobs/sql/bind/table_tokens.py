"""Finds the file tables of a statement that has no parse tree, and replaces them in its text."""

import contextlib
import itertools
from collections.abc import Callable, Iterator, Sequence, Set
from typing import NamedTuple

import duckdb

from refold.jobs.sql.bind import names
from refold.jobs.sql.duck import syntax
from refold.jobs.sql.duck.connection import Connection
from refold.jobs.sql.duck.statements import Statement
from refold.jobs.sql.duck.tokens import Token, closing, cte_names, outline, tokenize
from refold.jobs.sql.formats import reference
from refold.jobs.sql.formats.reference import EVERY_ROW, READERS, Reference

_TAKE_ONE_TABLE = {"pivot", "pivot_wider", "unpivot", "pivot_longer", "describe", "summarize"}
# The keywords that end a list of tables.
_AFTER_TABLES = {
    *("select", "where", "group", "having", "order", "limit", "set", "values", "qualify"),
    *("window", "union", "except", "intersect", "returning", "into"),
}
_NO_ALIAS = {
    *_TAKE_ONE_TABLE,
    *_AFTER_TABLES,
    *("", "tablesample", "offset", "on", "using", "when", "from", "join"),
    *("left", "right", "full", "inner", "cross", "natural", "semi", "anti", "asof", "positional"),
}
# Among the arguments of these functions, FROM starts no clause.
_TAKE_FROM = {"extract", "substring", "trim", "overlay"}
# In these statements TABLE can only start a query.
_CHANGE_ROWS = {"insert", "update", "delete", "merge", "with"}
_HAS_TABLE = "SELECT 1 FROM information_schema.tables WHERE lower(table_name) = {}"
# It gives SQL for a table, or None to leave that to DuckDB.
Reader = Callable[[Reference], str | None]


def with_tables(
    statement: Statement,
    read: Reader,
    no_files: Set[str],
    connection: Connection,
    of_view: Callable[[list[str]], str | None] | None = None,
) -> str:
    """The statement's text, with the SQL that `read` gives in the place of each file table.

    A table that `read` leaves, or that is no constant, DuckDB detects from every row.
    `no_files` are the names of the script's own tables and macros that look like files or readers.
    `of_view` gives a subquery in the place of a name, or None.
    """
    tokens, text = statement.tokens, statement.text
    found = [*_reader_calls(statement, read, no_files, connection)]
    for first, last, path in _named_files(tokens, no_files, connection):
        table = Reference(reference.reader_of(path) or "", [path], {})
        sql = read(table) or table.detecting([path])
        found.append(_Replacement(first, last, sql, reference.default_alias(path)))
    taken = {one.first for one in found}
    for at, name in sorted(_table_names(tokens).items()) if of_view else ():
        if of_view and at not in taken and (view := of_view(name)):
            found.append(_Replacement(at, at + 2 * len(name) - 2, view, name[-1]))
    for one in sorted(found, reverse=True):
        text = text[: tokens[one.first].start] + one.text(tokens) + text[tokens[one.last].end :]
    return text


class _Replacement(NamedTuple):
    """The SQL for a table, in the place of the tokens from `first` to `last`."""

    first: int
    last: int
    sql: str
    # The name by which the table has gone, unless the statement gives it one.
    alias: str

    def text(self, tokens: Sequence[Token]) -> str:
        before, after = tokens[self.first - 1].outlined, tokens[self.last + 1 : self.last + 2]
        if before in ("describe", "summarize") or tokens[self.first].outlined == "table":
            return f"FROM {self.sql}"
        has_alias = before == ":" or any(one.string or one.word not in _NO_ALIAS for one in after)
        return self.sql if has_alias else f"{self.sql} AS {syntax.identifier(self.alias)}"


def _reader_calls(
    statement: Statement, read: Reader, no_files: Set[str], connection: Connection
) -> Iterator[_Replacement]:
    tokens, readers = statement.tokens, READERS.keys() - no_files
    header = tokenize(statement.part("list")) if statement.is_macro else []
    parameters = {token.word for token in header} - {""}
    body = statement.spans["query"][0] if statement.is_macro else 0
    for at, (name, after) in enumerate(itertools.pairwise(tokens)):
        if name.word not in readers or after.text != "(" or name.start < body:
            continue
        first, last = at, closing(tokens, at + 1)
        while tokens[first - 1].text == ".":
            first -= 2
        given = {token.word for token in tokens[at + 1 : last]}
        call = statement.text[name.start : tokens[last].start]
        table = None if given & parameters else _reference(f"{call})", connection)
        if not (sql := table and read(table)):
            options = EVERY_ROW[READERS[name.word]].items()
            added = "".join(f", {key} := {value}" for key, value in options if key not in given)
            sql = f"{call}{added})"
        has_ordinality = outline(tokens[last + 1 : last + 3]) == "with ordinality "
        if has_ordinality and not sql.startswith(name.text):
            sql, last = f"(SELECT *, row_number() OVER () AS ordinality FROM {sql})", last + 2
        yield _Replacement(first, last, sql, name.word)


def _named_files(
    tokens: Sequence[Token], no_files: Set[str], connection: Connection
) -> Iterator[tuple[int, int, str]]:
    """The first and last token of each table that is a file's name, and that name.

    It may be a string, be unquoted as in `FROM t.csv`, or follow TABLE, which is then its first.
    """
    yield from ((at, at, tokens[at].string or "") for at in file_names(tokens, no_files))
    others = [(at, at, path) for at, path in _paths(tokens).items() if len(path) > 1]
    if tokens[0].word in _CHANGE_ROWS:
        others += [(at - 1, at, path) for at, path in _files_after_table(tokens)]
    for first, start, parts in others:
        path = ".".join(parts)
        if not reference.reader_of(path) or path.lower() in {*no_files, *_quoted_ctes(tokens)}:
            continue
        # A table goes before a file, and `t.csv` may be the table `csv` of the schema `t`.
        if not connection.rows(_HAS_TABLE.format(syntax.literal(parts[-1].lower()))):
            yield first, start + 2 * len(parts) - 2, path


def file_names(tokens: Sequence[Token], no_files: Set[str]) -> Iterator[int]:
    """The index of each string that stands for a table and names a file.

    `no_files` are tables whose names look like paths. A CTE may have such a name too.
    """
    no_files = {*no_files, *_quoted_ctes(tokens)}
    for index in _table_starts(tokens):
        name = (tokens[index].string or "").lower()
        is_schema = [after.text for after in tokens[index + 1 : index + 2]] == ["."]
        if reference.reader_of(name) and name not in no_files and not is_schema:
            yield index


def tables_like_paths(tokens: Sequence[Token]) -> Iterator[list[str]]:
    """The names that DuckDB may take for files, and that `file_names` leaves out.

    Among them is any name after TABLE that ends as a file does, since `TABLE name` is a query.
    """
    files = {*file_names(tokens, set())}
    paths = (path for index, path in _paths(tokens).items() if index not in files)
    yield from (path for path in paths if "." in ".".join(path))
    yield from (path for _, path in _files_after_table(tokens))


def _files_after_table(tokens: Sequence[Token]) -> Iterator[tuple[int, list[str]]]:
    """The index and the parts of each name that follows TABLE and ends as a file does."""
    for at in (at for at, token in enumerate(tokens, 1) if token.outlined == "table"):
        path = next(names.dotted(tokens[at:]), [])
        if reference.reader_of(".".join(path)):
            yield at, path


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
    """By its index, the name at each place where a table stands."""
    starts = (at for at in _table_starts(tokens) if tokens[at].word or tokens[at].string)
    return {at: next(names.dotted(tokens[at:])) for at in starts}


def _table_starts(tokens: Sequence[Token]) -> Iterator[int]:
    """The index of the first token of each table that is read, after any `alias:`."""
    words = [*(token.outlined for token in tokens), ""]
    # For the statement and each open bracket, the keyword of the clause that is being read.
    clauses, is_due = [words[0]], False
    for at, word in enumerate(words[:-1]):
        before, after = words[at - 1], words[at + 1]
        if is_due and ":" in (word, after):
            continue
        is_start, is_due, clause = is_due, False, clauses[-1]
        if is_start and word not in ("(", "select", "with", "values", "from"):
            yield at
        if word in ("(", "[", "{"):
            # A join may stand in brackets.
            is_due = is_start and word == "("
            clauses.append("from" if is_due else "call" if before in _TAKE_FROM else "")
        elif word in (")", "]", "}"):
            clauses = clauses[:-1] or [""]
        elif word == ",":
            is_due = clause == "from"
        elif before == "." or clause in ("call", "copy"):
            continue
        elif (word, after) in (("delete", "from"), ("merge", "into")) and clause != "select":
            clauses[-1] = "target"
        elif clause == "target" and word in ("from", "into", "using"):
            is_due = word == "using"
            clauses[-1] = "from" if is_due else clause
        elif word in ("from", "join") and before != "distinct":
            clauses[-1], is_due = "from", True
        elif word in _TAKE_ONE_TABLE and (is_start or clause != "from"):
            clauses[-1], is_due = word, True
        elif word in _AFTER_TABLES or (word == "with" and is_start):
            clauses[-1] = word


def _quoted_ctes(tokens: Sequence[Token]) -> Iterator[str]:
    return (name.string.lower() for name in cte_names(tokens) if name.string)


def _reference(call: str, connection: Connection) -> Reference | None:
    with contextlib.suppress(duckdb.Error):
        if tree := connection.parse(f"FROM {call}"):
            return reference.of_call(tree["from_table"]["function"], connection)
    return None
