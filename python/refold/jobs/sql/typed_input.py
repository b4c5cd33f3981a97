"""A file table as the input of `refold.fold`, whose data is each split's rows in Arrow's format."""

import os
import re
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import duckdb

from refold import _core, text
from refold.cache.keys import key_of
from refold.cache.scratch import Scratch
from refold.errors import RefoldError, UsageError
from refold.inputs.place import Found
from refold.inputs.tree import Node, Split
from refold.jobs.sql.bind.lookahead import SessionLookahead
from refold.jobs.sql.duck import syntax
from refold.jobs.sql.duck.connection import Connection, first_line
from refold.jobs.sql.duck.database import Database
from refold.jobs.sql.execute import retyped
from refold.jobs.sql.execute.sender import Destination
from refold.jobs.sql.execute.step_job import SplitQuery, SplitSource
from refold.jobs.sql.formats.doubts import Use
from refold.jobs.sql.formats.opening import OpenTables
from refold.jobs.sql.formats.parsed_tables import ParsedTables
from refold.jobs.sql.formats.reference import Reference, reader_of
from refold.jobs.sql.formats.table import Table
from refold.jobs.sql.formats.table_logs import require_no_table
from refold.jobs.sql.session import SqlSession
from refold.run.run import Run

_STUB = syntax.stub("t", 0)
# Arrow has no type for these. The name of a field is passed over.
_AS_TEXT = re.compile(r"(?<!\")\b(BIGNUM|UHUGEINT|BIT|TIME WITH TIME ZONE)(?=$|[,)\[])")
_AS_OPTION = "The reader's options go into read={…}, and columns=[…] leaves the other columns out."


class TableChoice(NamedTuple):
    """What the user has said of the table: its `columns`, or None for all, and its options."""

    patterns: Sequence[str]
    columns: Sequence[str] | None
    options: Mapping[str, Any]

    @classmethod
    def of(
        cls,
        patterns: Sequence[str],
        header: bool | int,
        columns: Sequence[str] | None,
        options: Mapping[str, Any] | None,
    ) -> "TableChoice":
        """A header is found unless the number of its line is given."""
        if columns is not None and (isinstance(columns, str) or not [*columns]):
            raise UsageError(f"columns must be a list of some names, not {columns!r}")
        placed = {} if isinstance(header, bool) or not header else {"skip": header - 1}
        return cls(patterns, columns and [*columns], placed | {**(options or {})})


class _ArrowSplits(NamedTuple):
    """The task that gives a split's rows."""

    source: SplitSource
    scratch: Scratch

    def data_of(self, split: Split[Any]) -> bytes:
        return self.run(split, self.written)

    def run(self, split: Split[Any], work: Callable[[Connection, str], bytes]) -> bytes:
        try:
            return self.source.run(split, work)[0]
        except (duckdb.Error, _core.InvalidError) as error:
            place = text.some([piece.describe() for piece in split])
            raise RefoldError(f"cannot read {place}: {first_line(error)}") from None

    def written(self, connection: Connection, sql: str) -> bytes:
        path = self.scratch.new_path()
        _core.write_arrow(connection.arrow(sql), path)
        data = Path(path).read_bytes()
        os.unlink(path)
        return data


class TypedInput:
    """The files, read as SQL reads them. For the probe, a record is a row as a line of JSON."""

    def __init__(self, files: Sequence[Found], run: Run, choice: TableChoice) -> None:
        self._database = database = Database(run.executor.here.workers, {})
        table = _opened(files, run, choice, database)
        names = _chosen(table, choice.columns)
        self._columns = {name: _AS_TEXT.sub("VARCHAR", table.columns[name]) for name in names}
        _check_doubts(table, names, run)
        for warning in retyped.warnings(table, {*names}, run.notes):
            run.report.warn(warning)

        table = table.narrowed(names)
        listed = ", ".join(
            f"CAST({name} AS {kind}) AS {name}"
            for name, kind in zip(
                map(syntax.identifier, names), self._columns.values(), strict=True
            )
        )
        query = SplitQuery(f"SELECT {listed} FROM {_STUB}", _STUB, names)
        source = SplitSource(database.per_process(), table.reader, query)
        self._splits = _ArrowSplits(source, run.cache.scratch)
        self.data_of: Callable[[Split[Any]], bytes] = self._splits.data_of
        root = table.tree(names)
        self.root: Node | None = root
        self.sampled: Sequence[Node] = [root]
        self.spans_files = table.spans_files(names)
        self.parts: Mapping[str, str] = {
            "the table's columns, types or options": key_of("part", table.identity(names)).hex(),
            "the time zone or DuckDB's version": key_of("part", database.settings()).hex(),
        }

    def records_in(self, piece: Any) -> list[bytes]:
        def lines(connection: Connection, sql: str) -> bytes:
            row = f"{syntax.RESERVED}row"
            found = connection.rows(f"SELECT to_json({row}) FROM ({sql}) AS {row}")
            return "".join(f"{line}\n" for (line,) in found).encode()

        return self._splits.run(Split([piece], b""), lines).splitlines(keepends=True)

    def data_of_records(self, _context: bytes, records: Sequence[bytes]) -> bytes:
        Path(path := self._splits.scratch.new_path()).write_bytes(b"".join(records))
        options = {"columns": self._columns, "ignore_errors": True}
        reader = syntax.call("read_ndjson", [syntax.exactly(path)], options)
        with self._database.worker() as connection:
            return self._splits.written(connection, f"FROM {reader}")


def _opened(files: Sequence[Found], run: Run, choice: TableChoice, database: Database) -> Table:
    """A file of no known ending is CSV."""
    readers = {reader_of(one.path) or "read_csv_auto": one.path for one in files}
    cannot = f"cannot make a table of {text.some(choice.patterns) or 'the input'}"
    if len(readers) != 1:
        problem = f"{' and '.join(readers.values())} differ in format"
        raise RefoldError(f"{cannot}: {problem if files else 'there are no files'}")
    reference = Reference(min(readers), [*choice.patterns], {**choice.options})
    if not reference.is_text:
        for pattern in choice.patterns:
            require_no_table(pattern, (one.path for one in files), run.places)
    # A split counts as computed when `map` gets it, and not also when it is parsed.
    parsed = ParsedTables(run.cache, run.report.aside(), run.options)
    given = Destination(lambda *_: False), parsed, SessionLookahead([], is_script=False)
    session = run.closing.enter_context(SqlSession(run, database, *given))
    wanted = choice.columns and {name.lower() for name in choice.columns}
    tables = OpenTables(session.parts.tables, [(reference, wanted or None)])
    try:
        table = tables.open(reference, files)
    except RefoldError as error:
        error.add_note(_AS_OPTION)
        raise
    parsed.settle()
    if not isinstance(table, Table):
        raise RefoldError(f"{cannot}: {table.reason.partition(': ')[2]}")
    return table


def _chosen(table: Table, columns: Sequence[str] | None) -> list[str]:
    """As in SQL, their letter case does not count."""
    known = {name.lower(): name for name in table.columns}
    if missing := [name for name in columns or () if name.lower() not in known]:
        has = text.some([*table.columns], most=20)
        raise UsageError(f"{table.name} has no column {missing[0]}. It has {has}.")
    return [*dict.fromkeys(known[name.lower()] for name in columns or known)]


def _check_doubts(table: Table, names: Sequence[str], run: Run) -> None:
    """A column with a doubt that allows showing it comes as the text that the file has."""
    for name in names:
        for doubt in table.schema.doubts.get(name, ()):
            if doubt.use <= Use.SHOWN and not doubt.is_mild:
                raise RefoldError(f"{doubt.message}\n{_AS_OPTION}")
            if not doubt.is_mild:
                run.report.warn_of_input(f"map gets {name} as text. {doubt.message} {_AS_OPTION}")
