"""The paths that a statement reads and writes, found in its tokens."""

import contextlib
import re
from collections.abc import Iterator, Sequence, Set
from typing import NamedTuple

import duckdb

from refold.jobs.sql.bind import table_tokens
from refold.jobs.sql.duck import statements, syntax
from refold.jobs.sql.duck.database import Database
from refold.jobs.sql.duck.statements import Statement, StatementKind
from refold.jobs.sql.duck.tokens import Token, closing, comma_separated, tokenize

# Their arguments are no paths.
_READ_NO_FILE = re.compile(r"duckdb_|pragma_|enable_|which_secret|summary")


class ReadPath(NamedTuple):
    """A path or a glob that DuckDB reads."""

    pattern: str
    # A glob for the files that it takes from a folder, if it takes a folder.
    names: str | None = None


def names_in_folder(reader: str) -> str | None:
    return next((f"*.{kind}*" for kind in ("csv", "json", "parquet") if kind in reader), None)


def sources(
    sql: str, readers: Set[str], tables: Set[str], database: Database
) -> Iterator[ReadPath]:
    """`readers` are the table functions and macros, and `tables` the names that are no files."""
    tokens = tokenize(sql)
    for index in table_tokens.file_names(tokens, tables):
        yield ReadPath(tokens[index].string or "")
    for index, token in enumerate(tokens[:-1]):
        if _starts_copy(tokens, index) and (path := _loaded_path(tokens, index)):
            yield from (ReadPath(text, "*") for text in _path_values(path, sql, database))
        if token.word not in readers or tokens[index + 1].text != "(":
            continue
        if _READ_NO_FILE.match(token.word):
            continue
        arguments = tokens[index + 2 : closing(tokens, index + 1)]
        for argument in comma_separated(arguments):
            for text in _values(argument, sql, database):
                if token.word == "query":
                    yield from sources(text, readers, tables, database)
                elif text.lower() not in tables or token.word != "query_table":
                    yield ReadPath(text, names_in_folder(token.word))
            if token.word.startswith(("read_", "parquet_", "sniff_")):
                break  # The others are options.


def copies(statement: Statement, database: Database) -> Iterator[Statement]:
    """Each `COPY … TO` that it is or holds, as in a CTE."""
    tokens = statement.tokens
    if statement.kind is StatementKind.COPY:
        yield statement
    for index in range(1, len(tokens) - 1):
        if _starts_copy(tokens, index):
            last = closing([Token("(", 0, ""), *tokens[index:]], 0) + index - 1
            is_enclosed = sum((t.text == "(") - (t.text == ")") for t in tokens[:index]) > 0
            end = tokens[last].start if is_enclosed else None
            with contextlib.suppress(duckdb.Error):
                inner = statements.split(
                    database.main.raw, statement.text[tokens[index].start : end]
                )
                yield from (
                    spelt_out(one, database) for one in inner if one.kind is StatementKind.COPY
                )


def spelt_out(copy: Statement, database: Database) -> Statement:
    """The same COPY, with a string in the place of a target that is an expression or a name."""
    if copy.target is not None or copy.copies_to_stdout:
        return copy
    first = next(at for at, one in enumerate(copy.tokens) if one.start == copy.spans["target"][0])
    path = _path_at(copy.tokens, first)
    spelt = copy.text[path[0].start : path[-1].end]
    try:
        value = spelt if path[0].word else database.main.rows(f"SELECT {spelt}")[0][0]
    except duckdb.Error:
        return copy
    if not isinstance(value, str):
        return copy
    text = copy.text[: path[0].start] + syntax.literal(value) + copy.text[path[-1].end :]
    return statements.split(database.main.raw, text)[0]


def _starts_copy(tokens: Sequence[Token], at: int) -> bool:
    before = tokens[at - 1].text.lower() if at else "("
    return tokens[at].text.lower() == "copy" and before in ("(", ")", "as", "analyze", "analyse")


def _loaded_path(tokens: Sequence[Token], copy: int) -> Sequence[Token]:
    """The tokens of the path, if those from `copy` on are a `COPY table FROM path`."""
    at = copy + 2
    while at < len(tokens) and tokens[at].text == ".":
        at += 2
    if at < len(tokens) and tokens[at].text == "(":
        at = closing(tokens, at) + 1
    is_load = at + 1 < len(tokens) and tokens[at].word == "from" and tokens[copy + 1].text != "("
    return _path_at(tokens, at + 1) if is_load else ()


def _path_at(tokens: Sequence[Token], first: int) -> Sequence[Token]:
    """A COPY's path is a string, a parameter, an expression in brackets, or a name with dots."""
    last = first + (tokens[first].text == "$")
    if tokens[first].text == "(":
        last = closing(tokens, first)
    while last + 2 < len(tokens) and tokens[last + 1].text == ".":
        last += 2
    return tokens[first : last + 1]


def _path_values(path: Sequence[Token], sql: str, database: Database) -> list[str]:
    if path[0].word:
        return ["".join(token.string or token.text for token in path)]
    return _values(path, sql, database)


def _values(expression: Sequence[Token], sql: str, database: Database) -> list[str]:
    """The strings that it gives. Failing that, as in a macro's body, those that it holds."""
    if any(token.string is None and token.text not in "[,]" for token in expression):
        query = f"SELECT {sql[expression[0].start : expression[-1].end]}"
        # A failure on the script's own connection would end its transaction.
        with contextlib.suppress(duckdb.Error), database.worker() as aside:
            has_variable = any(token.word == "getvariable" for token in expression)
            value = (database.main if has_variable else aside).rows(query)[0][0]
            values = value if isinstance(value, list) else [value]
            return [one for one in values if one and isinstance(one, str)]
    return [token.string for token in expression if token.string]
