"""How a CSV file's bytes make records: its dialect, its titles and its header.

DuckDB guesses a layout from the top of a file, and the survey holds it against every record.
"""

import contextlib
import re
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import duckdb

from refold.errors import RefoldError
from refold.inputs.source import Source
from refold.jobs.sql.duck import syntax
from refold.jobs.sql.duck.database import Connection, first_line, path_of
from refold.jobs.sql.duck.syntax import UnsupportedError

_LONGEST_LEAD = 4 << 20
_TEXT_FIELD = re.compile(rb'(?<![^,;|\t])"?[A-Za-z][^,;|\t\r]*')
_SNIFFED = """Delimiter, Quote, Escape, Comment, NewLineDelimiter, SkipRows, HasHeader, Columns,
              DateFormat, TimestampFormat"""


class Layout(NamedTuple):
    """A CSV file's dialect and header."""

    delimiter: str = ","
    # These are empty where there is none.
    quote: str = ""
    escape: str = ""
    comment: str = ""
    crlf: bool = False
    skip: int = 0
    header: bool = False
    # There are none in an empty file.
    names: tuple[str, ...] = ()
    # The text before the first record.
    lead: str = ""
    pad: bool = False
    drop: bool = False

    @classmethod
    def of(cls, fields: list[Any]) -> "Layout":
        layout = cls(*fields)
        return layout._replace(names=tuple(layout.names))

    @property
    def preamble(self) -> int:
        return len(self.lead.encode())

    @property
    def is_bare(self) -> bool:
        """Whether the file is rows of several fields and nothing else, in the usual dialect."""
        is_usual = self.delimiter in ",;|\t" and self.quote == self.escape == '"'
        return is_usual and len(self.names) > 1 and not (self.lead or self.comment or self.pad)

    def quoting(self) -> dict[str, object]:
        return {"delim": self.delimiter, "quote": self.quote, "escape": self.escape}

    def options(self) -> dict[str, object]:
        return self.quoting() | {"comment": self.comment, "skip": self.skip}


class Sniffed(NamedTuple):
    """What `sniff_csv` says of a file."""

    layout: Layout
    types: list[str]
    date_format: str | None
    timestamp_format: str | None


def sniff(connection: Connection, path: str, options: Mapping[str, object]) -> Sniffed:
    # As read_csv does, it takes the user's word where its own guess differs.
    sniffer = syntax.call("sniff_csv", path, {**options, "force_match": False})
    [row] = connection.rows(f"SELECT {_SNIFFED} FROM {sniffer}")
    *marks, line_end, skip, header, columns, date_format, timestamp_format = row
    delimiter, quote, escape, comment = ("" if m in ("(empty)", "\0") else m for m in marks)
    if line_end == "\\r" or len(delimiter.encode()) != 1:
        raise UnsupportedError("its delimiter is not one byte, or its lines end in a lone CR")
    names = tuple(column["name"] for column in columns)
    layout = Layout(delimiter, quote, escape, comment, line_end == "\\r\\n", skip, header, names)
    return Sniffed(layout, [column["type"] for column in columns], date_format, timestamp_format)


def detect(
    source: Source,
    head: bytes,
    known: Iterable[Layout],
    options: Mapping[str, Any],
    connection: Connection,
) -> Layout:
    """A file that starts with the header of a `known` layout is taken to have that layout."""
    if not head.removeprefix(b"\xef\xbb\xbf").strip() and len(head) == source.size:
        return Layout(lead=head.decode())
    if source.disguise:
        raise RefoldError(f"{source.path} seems to be {source.disguise}. CSV must be UTF-8 text.")
    for layout in known:
        is_alike = layout.header and not layout.pad and layout.lead.endswith("\n")
        if is_alike and head.startswith(layout.lead.encode()):
            return layout
    with source.open_top(2 * _LONGEST_LEAD) as file:
        try:
            layout = _likeliest(connection, path_of(file), {**options, "sample_size": 1})
        except UnsupportedError:
            if 0 < head.count(b"\r\n") < head.count(b"\n"):
                raise UnsupportedError("some of its lines end in CRLF, and others in LF") from None
            raise
        file.seek(0)
        lead = _lead(file.read(min(source.size, _LONGEST_LEAD)), layout)
    # The top of a file may have no quotes, or no quote inside them, where the rest has.
    quote = layout.quote or ("" if "quote" in options else '"')
    escape = layout.escape or ("" if "escape" in options else quote)
    pad, drop = bool(options.get("null_padding")), bool(options.get("ignore_errors"))
    return layout._replace(quote=quote, escape=escape, lead=lead, pad=pad, drop=drop)


def first_row_form(head: bytes) -> bytes | None:
    """The delimiters of the first line, and the form of its numbers and dates, if it has any.

    A header could not have the form of a row, so among files without one it stands for the layout.
    """
    line, ended, _ = head.partition(b"\n")
    form = re.sub(rb"[0-9]+", b"9", _TEXT_FIELD.sub(b"a", line))
    return form if ended and b"9" in form else None


def _likeliest(connection: Connection, path: str, options: Mapping[str, object]) -> Layout:
    """One malformed row makes DuckDB read a file as a single column, or skip all rows above it.

    The layout of most rows is taken then, under which the survey finds that row.
    """
    strict: Layout | None = None
    failure = ""
    try:
        strict = sniff(connection, path, options).layout
        if not strict.skip and (len(strict.names) > 1 or not re.search("[,;|\t]", strict.names[0])):
            return strict
    except duckdb.Error as error:
        failure = first_line(error).replace(path, "it")
    lenient = strict
    with contextlib.suppress(duckdb.Error):
        lenient = sniff(connection, path, {**options, "ignore_errors": True}).layout
    if strict and lenient and (len(lenient.names) < 2 or len(lenient.names) == len(strict.names)):
        return strict
    if not lenient:
        raise UnsupportedError(f"DuckDB finds no dialect at its top: {failure}")
    return lenient


def _lead(top: bytes, layout: Layout) -> str:
    at = 3 * top.startswith(b"\xef\xbb\xbf")
    comment = re.escape(layout.comment.encode()) + rb"[^\n]*\n|" if layout.comment else b""
    at = _after(rb"(?:(?:%b)*[^\n]*\n){0,%d}" % (comment[:-1] or b"(?!)", layout.skip), top, at)
    if layout.header:
        quote = re.escape(layout.quote.encode())
        quoted = rb"%b[^%b]*%b|" % (quote, quote, quote) if quote else b""
        at = _after(rb"(?:%b\r?\n)*+(?:%b[^\n])*+\n?" % (comment, quoted), top, at)
    try:
        return top[:at].decode()
    except UnicodeDecodeError:
        raise UnsupportedError("its header is not UTF-8") from None


def _after(pattern: bytes, text: bytes, at: int) -> int:
    match = re.compile(pattern).match(text, at)
    return match.end() if match else at
