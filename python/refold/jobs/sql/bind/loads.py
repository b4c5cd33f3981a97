"""Turns `COPY table FROM 'file'` into an INSERT, so that refold reads that file like any other."""

import re
from collections.abc import Callable, Sequence

import duckdb

from refold.jobs.sql.bind import effects
from refold.jobs.sql.bind.expand import Held
from refold.jobs.sql.duck import copy_options, results, statements, syntax
from refold.jobs.sql.duck.connection import Connection
from refold.jobs.sql.duck.statements import Statement, StatementKind
from refold.jobs.sql.duck.tokens import outline
from refold.jobs.sql.formats.reference import reader_of

_LOAD = re.compile(
    r'copy [\w"]+ (\. [\w"]+ )*(?P<list>\( ([\w"]+ |, )+\) )?from '
    r"(?P<path>' )(with )?(\(.*\) )?"
)
_READERS = {"csv": "read_csv", "json": "read_json"}
# The options of COPY that its reader has too. With any other, DuckDB runs the statement as it is.
_SHARED = {
    *("delimiter", "delim", "sep", "quote", "escape", "header", "null", "nullstr", "skip"),
    *("dateformat", "timestampformat", "decimal_separator", "thousands", "encoding", "comment"),
    *("ignore_errors", "null_padding", "strict_mode", "auto_detect", "allow_quoted_nulls"),
}
_HAS_GENERATED = "SELECT count(*) FROM duckdb_tables() WHERE contains(sql, 'GENERATED ALWAYS')"

HeldAt = Callable[[Sequence[str] | None], Held | None]


def as_insert(copy: Statement, held_at: HeldAt, connection: Connection) -> Statement:
    """Any other statement stays as it is."""
    tokens = copy.tokens
    if copy.kind is not StatementKind.OTHER or tokens[0].word != "copy":
        return copy
    outlined = outline(tokens)
    if not (match := _LOAD.fullmatch(outlined)):
        return copy
    at = outlined[: match.start("path")].count(" ")
    path, values = tokens[at].string or "", copy_options.options_in(tokens[at + 1 :])
    options = {name: copy_options.spelt(value, copy.text) for name, value in values.items()}
    by_name = (reader_of(path) or "").removeprefix("read_").removesuffix("_auto")
    reader = _READERS.get(options.pop("format", by_name).strip("'").lower())
    if not reader or options.keys() - _SHARED or connection.rows(_HAS_GENERATED)[0][0]:
        return copy
    end = outlined[: match.start("list")].count(" ") if match["list"] else at - 1
    table = copy.text[tokens[1].start : tokens[end].start]
    listed = copy.text[tokens[end].start : tokens[at - 1].start].strip()
    if (held := held_at(effects.written_table(copy))) and not held.columns:
        return copy
    try:
        source = results.no_rows(held.columns) if held else table
        columns = connection.describe(f"SELECT {listed[1:-1] or '*'} FROM {source}")
    except duckdb.Error:
        return copy
    given = "".join(f", {syntax.identifier(name)} := {value}" for name, value in options.items())
    call = f"{reader}({tokens[at].text}, columns := {syntax.literal(dict(columns))}{given})"
    [insert] = statements.split(connection.parser, f"INSERT INTO {table} {listed} FROM {call}")
    return insert._replace(line=copy.line)
