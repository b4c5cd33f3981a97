"""For `--check`: reads a text table again without the core's parser.

DuckDB reads the fields as text, or Python does where DuckDB cannot, and SQL converts them. Only
the dialect and the types are taken from refold.
"""

import csv
import io
import json
import re
import sys
from collections.abc import Iterator, Sequence
from typing import Any

import duckdb

from refold.cache.scratch import Scratch
from refold.inputs.layout import Layout
from refold.inputs.place import Found
from refold.inputs.source import Source
from refold.jobs.sql import request
from refold.jobs.sql.duck import syntax
from refold.jobs.sql.duck.database import Database
from refold.jobs.sql.execute import conversions
from refold.jobs.sql.formats.table import Table
from refold.jobs.sql.formats.text_reader import TextTableReader

# No text holds these. The second stands in for CR, at which Python's reader would end a line.
_NO_DELIMITER, _RETURN = "\U0010ffff", "\U0010fffe"
_LONGEST = 256 << 20
# Python's names for WHATWG's, where it has other ones.
_CODECS = {"x-mac-cyrillic": "mac_cyrillic", "windows-874": "cp874", "ISO-8859-8-I": "iso8859_8"}
_CODECS |= {"Shift_JIS": "cp932", "EUC-KR": "cp949", "GBK": "gb18030", "Big5": "big5hkscs"}


class Rereader:
    """The second reader of one query's tables."""

    def __init__(self, database: Database, scratch: Scratch) -> None:
        self._database, self._scratch = database, scratch
        # Who has read the text: DuckDB, Python or both.
        self.readers: set[str] = set()

    def sql(self, table: Table, reader: TextTableReader) -> str:
        sources = {source.path: source for source in table.files.sources}

        def rows(layout: Layout, files: Sequence[Found]) -> str:
            own = [sources[found.path] for found in files]
            if layout["format"] == "csv":
                return self._csv(layout, own, reader)
            if layout["format"] == "json":
                return self._json(layout, own, reader)
            return self._log(layout, own)

        return table.by_runs(rows)

    def _csv(self, layout: Layout, sources: Sequence[Source], reader: TextTableReader) -> str:
        names = [f"c{index}" for index in range(max(len(layout["names"]), 1) + layout["trailing"])]
        places = {name.lower(): f"c{index}" for index, name in enumerate(layout["names"])}
        raw = {
            name: conversions.of_field(
                places.get(column.key or ""), column, reader.quotes_hide_nulls
            )
            for name, column in reader.columns.items()
        }
        rows = f"(FROM {self._fields(layout, sources, names)} WHERE {_is_record(layout, names)})"
        return _converted(rows, raw, reader)

    def _fields(self, layout: Layout, sources: Sequence[Source], names: Sequence[str]) -> str:
        """A table of each row's fields as text. `qNAME` says if one may have been in quotes."""
        # DuckDB's `skip` counts neither comments nor the line breaks in quotes.
        is_direct = layout["lead"] < 2 and not any(
            map(layout.get, ("encoding", "ends_in_cr", "comment"))
        )
        marks = {n: chr(layout[n]) if layout[n] else "" for n in ("quote", "escape", "comment")}
        options = {
            **marks,
            "delim": layout["delimiter"] or _NO_DELIMITER,
            "columns": dict.fromkeys(names, "VARCHAR"),
            "skip": layout["lead"] * is_direct,
            "strict_mode": not layout["is_lenient"],
            "nullstr": "",
            "allow_quoted_nulls": False,
            **dict.fromkeys(("header", "auto_detect", "hive_partitioning"), False),
            "compression": "none",
        }
        paths = [one.location() if is_direct else self._copy(one, layout) for one in sources]
        scan = syntax.call("read_csv", [*map(syntax.exactly, paths)], options)
        # Under these it would keep or drop other rows than refold, or keep the spaces.
        is_plain = not any(map(layout.get, ("ignores", "is_spaced", "pads")))
        texts = ", ".join(
            f"coalesce({name}, '') AS {name}, {name} IS NOT NULL AS q{name}" for name in names
        )
        stored = is_plain and layout["names"] and self._by_duckdb(f"SELECT {texts} FROM {scan}")
        if not stored:
            columns = {
                n: kind
                for name in names
                for n, kind in ((name, "VARCHAR"), (f"q{name}", "BOOLEAN"))
            }
            records = (
                row for source in sources for row in _csv_rows(self._text(source, layout), layout)
            )
            flagged = (dict(zip(columns, _flagged(row), strict=False)) for row in records)
            stored = self._by_python(flagged, columns)
        return stored

    def _json(self, layout: Layout, sources: Sequence[Source], reader: TextTableReader) -> str:
        paths = [
            self._copy(one, layout) if layout["encoding"] else one.location() for one in sources
        ]
        ignores = layout["is_lenient"] and layout["shape"] == "lines"
        shape = "array" if layout["shape"] == "array" else "nd" if ignores else "unstructured"
        options = {
            "format": shape,
            "ignore_errors": ignores,
            "hive_partitioning": False,
            "compression": "uncompressed",
        }
        longest = min(max(16 << 20, *(one.size for one in sources)), _LONGEST)
        scan = syntax.call(
            "read_json_objects",
            [*map(syntax.exactly, paths)],
            options | {"maximum_object_size": longest},
        )
        self.readers.add("DuckDB")
        raw = {
            name: conversions.of_record("json", column) for name, column in reader.columns.items()
        }
        return _converted(scan, raw, reader)

    def _log(self, layout: Layout, sources: Sequence[Source]) -> str:
        texts = (self._text(source, layout) for source in sources)
        lines = (
            line.rstrip("\r")
            for text in texts
            if text
            for line in text.removesuffix("\n").split("\n")
        )
        stored = self._by_python(({"line": line} for line in lines), {"line": "VARCHAR"})
        if layout["format"] == "lines":
            return stored
        # The macro's own query, over these lines.
        macros = request.macros(request.LOG_MACROS)
        query = macros.rpartition(" AS TABLE\n")[2].rstrip().removesuffix(";")
        start, end = query.split("read_lines(files, max_line_size := max_line_size)")
        return f"({start}(SELECT *, {layout['virtual_hosts']} AS virtual_hosts FROM {stored}){end})"

    def _by_duckdb(self, query: str) -> str | None:
        """A table of its rows, unless it fails."""
        path = syntax.literal(self._scratch.new_path())
        try:
            with self._database.worker() as connection:
                connection.execute(f"COPY ({query}) TO {path} (FORMAT parquet)")
        except duckdb.InterruptException:
            raise
        except duckdb.Error:
            return None
        self.readers.add("DuckDB")
        return f"read_parquet({path}, hive_partitioning := false)"

    def _by_python(self, records: Iterator[dict[str, Any]], columns: dict[str, str]) -> str:
        longest = 16 << 20
        with open(path := self._scratch.new_path(), "w") as file:
            for record in records:
                longest = max(longest, file.write(json.dumps(record) + "\n") + 1)
        self.readers.add("Python")
        options = {"columns": columns, "format": "nd", "maximum_object_size": longest}
        return syntax.call("read_json", path, options | {"hive_partitioning": False})

    def _text(self, source: Source, layout: Layout) -> str:
        with source.open() as file:
            data = file.read(source.size)
        name = layout["encoding"] or "utf-8"
        text = data.decode(_CODECS.get(name, name), "replace").removeprefix("\ufeff")
        if layout["ends_in_cr"]:
            *lead, records = re.split("[\r\n]", text, maxsplit=layout["lead"] or -1)
            return _with_feeds(records, layout) if len(lead) == layout["lead"] else ""
        return "".join(text.split("\n", layout["lead"])[layout["lead"] :])

    def _copy(self, source: Source, layout: Layout) -> str:
        """Of its records, in UTF-8."""
        with open(path := self._scratch.new_path(), "w", encoding="utf-8", newline="") as file:
            file.write(self._text(source, layout))
        return path


def _converted(source: str, raw: dict[str, str], reader: TextTableReader) -> str:
    names = {name: f"r{index}" for index, name in enumerate(raw)}
    inner = ", ".join(f"{raw[name]} AS {own}" for name, own in names.items())
    items = ", ".join(
        f"{reader.value(name, own)} AS {syntax.identifier(name)}" for name, own in names.items()
    )
    return f"(SELECT {items} FROM (SELECT {inner} FROM {source}){reader.condition(names)})"


def _is_record(layout: Layout, names: Sequence[str]) -> str:
    """A condition on the fields `names` that leaves out blank rows and repeated headers."""
    if len(layout["names"]) < 2:
        return "true"
    blank = " AND ".join(f"trim(coalesce({name}, ''), ' \t') = ''" for name in names)
    cells = next(_csv_rows(layout["header"] or "", layout | {"pads": True}), [])
    same = " AND ".join(
        f"ltrim({name}, chr(65279)) IS NOT DISTINCT FROM {syntax.literal(cell)}"
        for name, cell in zip(names, cells, strict=False)
    )
    return f"NOT ({blank}) AND NOT ({same or 'false'})"


def _flagged(row: Sequence[str | None]) -> list[object]:
    """Each field, and whether it may have been in quotes, which Python's reader does not tell."""
    return [part for field in row for part in (field, bool(field))]


def _with_feeds(text: str, layout: Layout) -> str:
    """CSV whose lines end in CR, with LF in place of each CR outside quotes."""
    if not layout["quote"]:
        return text.replace("\r", "\n")
    quote, escape = (re.escape(chr(layout[n] or layout["quote"])) for n in ("quote", "escape"))
    start = f"(?:^|(?<=[\r\n])|(?<={re.escape(layout['delimiter'] or _NO_DELIMITER)})) ?"
    inner = f"[^{quote}{escape}]|{escape}{quote if escape == quote else '.'}"
    return re.sub(f"(?s)({start}{quote}(?:{inner})*+{quote})|\r", lambda m: m[1] or "\n", text)


def _csv_rows(text: str, layout: Layout) -> Iterator[list[str]]:
    delimiter = layout["delimiter"] or _NO_DELIMITER
    mark = delimiter if len(delimiter) == 1 else _NO_DELIMITER
    quote, escape, comment = (
        chr(layout[n]) if layout[n] else None for n in ("quote", "escape", "comment")
    )
    if escape and escape != quote:
        # It escapes only itself and a quote.
        own = re.escape(escape)
        text = re.sub(f"({own}[{own}{quote}])|{own}", lambda match: match[1] or 2 * escape, text)
    lines = io.StringIO(text.replace(delimiter, mark).replace("\r", _RETURN))
    csv.field_size_limit(sys.maxsize)
    rows = csv.reader(
        (line for line in lines if not (comment and line.lstrip().startswith(comment))),
        delimiter=mark,
        quotechar=quote,
        quoting=csv.QUOTE_MINIMAL if quote else csv.QUOTE_NONE,
        escapechar=escape if escape != quote else None,
        skipinitialspace=layout["is_spaced"],
    )
    width = len(layout["names"])
    for row in rows if width else ():
        fields = [field.replace(mark, delimiter).replace(_RETURN, "\r") for field in row] or [""]
        fields[-1] = fields[-1].rstrip("\r")
        fits = len(fields) >= width and (
            layout["is_lenient"] or not "".join(fields[width:]).strip()
        )
        is_valid = not layout["ignores"] or "\ufffd" not in "".join(fields)
        if is_valid and (fits or (layout["pads"] and len(fields) < width)):
            yield fields
