"""Writes results in the format that the user asked for. A file appears whole or not at all."""

import contextlib
import os
import re
from collections.abc import Callable, Iterator, Sequence
from typing import IO

from refold.cache.keys import key_of
from refold.cache.store import Cache
from refold.errors import UsageError
from refold.jobs.sql.duck import syntax
from refold.jobs.sql.duck.connection import Connection
from refold.jobs.sql.execute.written import WrittenOutputs
from refold.jobs.sql.request import SqlRequest, compression_of
from refold.run.output import StagedFile, cannot_write
from refold.run.overwrite import Target, address_of

_COPY_OPTIONS = {
    "csv": "FORMAT csv, HEADER",
    "tsv": "FORMAT csv, HEADER, DELIMITER '\t'",
    "json": "FORMAT json, ARRAY",
    "jsonl": "FORMAT json",
    "parquet": "FORMAT parquet",
}
# A terminal gets the first and the last half of this many rows.
_ROWS_SHOWN = 100
_WIDE = re.compile(r"""("[^"]*"|'[^']*')|\bHUGEINT\b""")
_MARKUP = re.compile(r"[\\|`*\[\]<>&~]|\b_|_\b")


class ResultWriter:
    """The destination of a script's results: the file that is its `target`, or standard output."""

    def __init__(
        self, request: SqlRequest, main: Connection, cache: Cache, target: Target | None
    ) -> None:
        self._request, self._main, self._scratch, self.target = request, main, cache.scratch, target
        self._written = WrittenOutputs(cache)
        # That of the result for the output file, and whether that has it already.
        self._fingerprint: bytes | None = None
        self._is_there = False
        # Files that hold what goes to standard output.
        self.printed: list[str] = []
        self._staged: StagedFile | None = None

    def expect(self, results: int) -> None:
        """Refuse what cannot be written, before any work is done."""
        request = self._request
        if request.output and not results:
            raise UsageError(f"the script has no query whose result could go to {request.output}")
        if results > 1 and (request.output or request.format == "parquet"):
            raise UsageError(
                f"the script has {results} results, and a file holds one. Use COPY (…) TO for each."
            )

    def stage(self) -> None:
        """Called before any result is written."""
        if output := self._request.output:
            # DuckDB compresses by the name's ending.
            self._staged = StagedFile(output, compression_of(output))

    def folders(self) -> list[str]:
        return [os.path.dirname(self._staged.path)] if self._staged else []

    def write(self, sql: str, fingerprint: bytes | None, confirm: Callable[[], None]) -> bool:
        """Gives whether it had to run `sql`."""
        request, written, own = self._request, self._written, self._with_format(fingerprint)
        if self._staged and request.output:
            self._fingerprint, self._is_there = own, self.has(fingerprint)
            if not self._is_there:
                self._write(sql, self._staged.path)
                confirm()
            return not self._is_there
        if not (path := (kept := written.printed(own))):
            self._write(sql, path := self._scratch.new_path())
            confirm()
            written.note_printed(own, path)
        self.printed.append(path)
        return not kept

    def has(self, fingerprint: bytes | None) -> bool:
        """Whether `write` would have nothing to run."""
        own, output = self._with_format(fingerprint), self._request.output
        return self._written.is_there(own, output) if output else bool(self._written.printed(own))

    def _with_format(self, fingerprint: bytes | None) -> bytes | None:
        request = self._request
        return fingerprint and key_of("output", fingerprint, request.format, request.width)

    def _write(self, sql: str, path: str) -> None:
        kind = self._request.format
        if kind in _COPY_OPTIONS:
            source = self._exact(sql) if kind == "parquet" else sql
            self._main.execute(
                f"COPY ({source}\n) TO {syntax.literal(path)} ({_COPY_OPTIONS[kind]})"
            )
        else:
            kept = self._main.materialise(sql, f"{syntax.RESERVED}shown")
            errors = (
                cannot_write(output)
                if (output := self._request.output)
                else contextlib.nullcontext()
            )
            with errors, open(path, "w", encoding="utf-8") as file:
                if kind == "markdown":
                    file.writelines(self._markdown(kept))
                else:
                    self._table(kept, file)

    def _exact(self, sql: str) -> str:
        """Parquet would hold a HUGEINT, the type of an integer sum, as a rounded DOUBLE."""
        columns = self._main.describe(f"FROM ({sql}\n)")
        exact = [
            (syntax.identifier(n), _WIDE.sub(lambda m: m[1] or "DECIMAL(38, 0)", t), t)
            for n, t in columns
        ]
        casts = ", ".join(
            f"CAST({name} AS {new}) AS {name}" for name, new, old in exact if new != old
        )
        return f"SELECT * REPLACE ({casts}) FROM ({sql}\n)" if casts else sql

    def _table(self, sql: str, file: IO[str]) -> None:
        width = self._request.width
        rows = _ROWS_SHOWN if width else self._main.rows(f"SELECT count(*) FROM ({sql})")[0][0]
        with contextlib.redirect_stdout(file):
            wide = width or 1_000_000
            self._main.relation(sql).show(max_width=wide, max_rows=max(rows, 1), null_value="NULL")

    def _markdown(self, sql: str) -> Iterator[str]:
        columns = self._main.describe(sql)
        yield _markdown_row([name for name, _ in columns])
        is_number = re.compile(r"U?[A-Z]*INT(EGER)?|FLOAT|DOUBLE|DECIMAL\(.*\)").fullmatch
        yield (
            "|" + "".join(" ---: |" if is_number(kind) else " --- |" for _, kind in columns) + "\n"
        )
        texts = self._main.relation(f"SELECT COLUMNS(*)::VARCHAR FROM ({sql})")
        yield from map(_markdown_row, texts.iter_rows())

    def publish(self) -> list[str]:
        """Put the output file in its place, and give its path."""
        if not (self._staged and self._request.output):
            return []
        if self._is_there:
            return [address_of(self._request.output)]
        self._written.note(self._fingerprint, path := self._staged.publish(self.target))
        return [path]

    def close(self) -> None:
        if self._staged:
            self._staged.close()


def _markdown_row(cells: Sequence[str | None]) -> str:
    texts = (_MARKUP.sub(r"\\\g<0>", cell or "") for cell in cells)
    return "| " + " | ".join(re.sub(r"\r\n?|\n", "<br>", text) for text in texts) + " |\n"
