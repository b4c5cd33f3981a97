"""Turns `COPY table FROM 'file'` into an INSERT, so that refold reads that file like any other."""

import re
from collections.abc import Iterator, Sequence

import duckdb

from refold.jobs.sql.bind import effects
from refold.jobs.sql.bind.catalog import Catalog
from refold.jobs.sql.duck import results, statements, syntax
from refold.jobs.sql.duck.database import Database
from refold.jobs.sql.duck.statements import Statement, StatementKind, Token
from refold.jobs.sql.formats.reference import reader_of

_LOAD = re.compile(
    r"copy \w+ (\. \w+ )*(?P<list>\( (\w+ |, )+\) )?from (?P<path>' )(with )?(\(.*\) )?"
)
_READERS = {"csv": "read_csv", "json": "read_json"}
# The options of COPY that its reader has too. With any other, DuckDB runs the statement as it is.
_SHARED = {
    *("delimiter", "delim", "sep", "quote", "escape", "header", "null", "nullstr", "skip"),
    *("dateformat", "timestampformat", "decimal_separator", "thousands", "encoding", "comment"),
    *("ignore_errors", "null_padding", "strict_mode", "auto_detect", "allow_quoted_nulls"),
}
_HAS_GENERATED = "SELECT count(*) FROM duckdb_tables() WHERE contains(sql, 'GENERATED ALWAYS')"


def as_insert(copy: Statement, catalog: Catalog, database: Database) -> Statement:
    """Any other statement stays as it is."""
    tokens = copy.tokens
    if copy.kind is not StatementKind.OTHER or tokens[0].word != "copy":
        return copy
    outline = "".join(f"{_outlined(token)} " for token in tokens)
    if not (match := _LOAD.fullmatch(outline)):
        return copy
    at = outline[: match.start("path")].count(" ")
    path, options = tokens[at].string or "", dict(_options(tokens[at + 1 :], copy.text))
    by_name = (reader_of(path) or "").removeprefix("read_").removesuffix("_auto")
    reader = _READERS.get(options.pop("format", by_name).strip("'").lower())
    if not reader or options.keys() - _SHARED or database.main.rows(_HAS_GENERATED)[0][0]:
        return copy
    end = outline[: match.start("list")].count(" ") if match["list"] else at - 1
    table = copy.text[tokens[1].start : tokens[end].start]
    listed = copy.text[tokens[end].start : tokens[at - 1].start].strip()
    if (held := catalog.held_at(effects.written_table(copy))) and not held.columns:
        return copy
    try:
        source = results.no_rows(held.columns) if held else table
        columns = database.main.describe(f"SELECT {listed[1:-1] or '*'} FROM {source}")
    except duckdb.Error:
        return copy
    given = "".join(f", {syntax.identifier(name)} := {value}" for name, value in options.items())
    call = f"{reader}({tokens[at].text}, columns := {syntax.literal(dict(columns))}{given})"
    [insert] = statements.split(database.main.raw, f"INSERT INTO {table} {listed} FROM {call}")
    return insert._replace(line=copy.line)


def _outlined(token: Token) -> str:
    if token.text[0] in "'\"":
        return "'" if token.text[0] == "'" else "name"
    return token.text.lower()


def _options(tokens: Sequence[Token], text: str) -> Iterator[tuple[str, str]]:
    """Each with SQL for its value. `tokens` are those after the path."""
    inner, start = [token for token in tokens if token.word != "with"][1:], 0
    for at, token in enumerate(inner):
        if token.text == "," or at == len(inner) - 1:
            name, *value = inner[start:at] or [token]
            yield name.word, text[value[0].start : value[-1].end] if value else "true"
            start = at + 1
