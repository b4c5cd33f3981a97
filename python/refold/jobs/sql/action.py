"""The front ends of SQL: a script whose results go to files, or to a relation.

DuckDB is imported only when there is something to do. So only the last run can tell which files a
script reads, and its run record has their patterns.
"""

import contextlib
import importlib.util
import os
import sys
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, ClassVar, TypeVar

from refold.cache.keys import key_of
from refold.cache.stamp import Stamp
from refold.errors import NoAccessError
from refold.inputs.place import Found
from refold.jobs.sql.formats import listing
from refold.jobs.sql.request import SqlRequest
from refold.run.action import Replayable
from refold.run.record import Footprint
from refold.run.run import Run

if TYPE_CHECKING:
    import duckdb

    from refold.jobs.sql.execute.output import ResultWriter
    from refold.jobs.sql.plan.query_plan import QueryPlan
    from refold.jobs.sql.script import Script

A = TypeVar("A")

# The time zone, and the secrets that tell DuckDB where an `s3://` path leads.
_SYSTEM_FILES = "/etc/localtime", "~/.duckdb/stored_secrets"


class _SqlScript(Replayable[SqlRequest, A]):
    """A script. `--check` compares each of its queries, and not its whole output."""

    is_checked = False
    has_plan: ClassVar[bool] = True

    def __init__(self, request: SqlRequest, run: Run) -> None:
        super().__init__(request, run)
        self._own = run.own_paths(request.output)
        # What the last run's patterns match now. Of that, its text tables, and how it parsed those.
        self._earlier = listing.EarlierListing()
        self._expected: Sequence[Found] = ()
        self._hints: Sequence[Any] = ()
        self._plans: Sequence[QueryPlan] = ()

    @staticmethod
    def name(request: SqlRequest) -> bytes:
        return key_of("sql", os.getcwd(), request.file or request.script)

    def signature(self) -> object:
        engine = importlib.util.find_spec("_duckdb")
        installed = engine and engine.origin and Stamp.if_any(engine.origin)
        zone = [os.environ.get(name) for name in ("TZ", "LC_ALL", "LANG", "HOME")]
        system = [Stamp.if_any(os.path.expanduser(path)) for path in _SYSTEM_FILES]
        return (
            None
            if self.request.sample
            else (type(self).__name__, self.request, installed, zone, system)
        )

    def footprint(self, notes: Any) -> Footprint | None:
        listing.watch(notes["patterns"], self._own, self.run.places, self.run.watched)
        try:
            matched = {
                one: listing.matches([one], (), self.run.places) for one in notes["patterns"]
            }
        except NoAccessError:
            return None
        self._earlier, self._hints = listing.EarlierListing(matched, self._own), notes["hints"]
        self._expected = self._earlier.of(notes["texts"]) or ()
        return Footprint(self._earlier.of(matched) or (), notes["written"])

    def _footprint(self, outputs: Sequence[str]) -> Footprint | None:
        """The files that the script has read and written. None if it cannot be replayed."""
        if not all(plan.is_repeatable for plan in self._plans):
            return None
        tables = [table.listed for plan in self._plans for table in plan.tables]
        patterns = sorted({pattern for table in tables for pattern in table.patterns})
        listings = []
        for own, found in tables:
            # A file that has changed since it was read then shows as a difference in the next run.
            seen, listed = {path: stamp for path, stamp, _ in found}, self._earlier.of(own)
            if not (listed and _are_same(seen, listed)):
                listed = self._matches(own, seen)
                if not _are_same(seen, listed):
                    return None
            listings.append(listed)
        written = [*(path for plan in self._plans for path in plan.bound.written), *outputs]
        notes = {"patterns": patterns, "written": written, "hints": self._parsed.hints()}
        every = (table.reference for plan in self._plans for table in plan.tables)
        notes["texts"] = sorted({p for one in every if one.is_text for p in one.patterns})
        return Footprint(listing.merged(listings), written, notes=notes)

    def _matches(self, patterns: Sequence[str], known: Mapping[str, Stamp] = {}) -> list[Found]:
        return listing.matches(patterns, self._own, self.run.places, known)

    def _script(self) -> "Script":
        from refold.jobs.sql.formats.parquet.ahead import hashing_ahead
        from refold.jobs.sql.formats.parsed_tables import ParsedTables

        self._parsed = ParsedTables(self.run.cache, self.run.report, self.run.options)
        following = self._parsed.ahead(self._hints, self._matches)
        run, is_idle = self.run, "duckdb" not in sys.modules
        is_here = not (run.places.snapshot or run.executor.is_remote)
        with (
            run.scanner.scanning_ahead(self._expected if is_idle else (), following),
            hashing_ahead(self.request.script if is_idle and is_here else "", run.cache),
        ):
            from concurrent.futures import ThreadPoolExecutor

            from refold.jobs.sql.bind.functions import catalog_of
            from refold.jobs.sql.duck.database import Database

            def opened(threads: int) -> Database:
                database = Database(threads, self.request.parameters)
                catalog_of(database, self.run.cache)
                return database

            # DuckDB takes as long to open as the rest takes to import.
            with ThreadPoolExecutor(1) as thread:
                opening = thread.submit(opened, self.run.executor.here.workers)
                from refold.jobs.sql.script import Script

        return Script(self.request, self.run, opening.result(), self._parsed, self._earlier)


class SqlToFiles(_SqlScript[Sequence[str]]):
    """A script that writes its output file. The answer is the files that hold what it prints."""

    _published: Sequence[str] = ()

    def forecast(self) -> None:
        script = self._script()
        self._run_into(script, self._output(script))

    def compute(self) -> Sequence[str]:
        script = self._script()
        output = self._staged = self._output(script)
        output.stage()
        self._run_into(script, output)
        return output.printed

    def publish(self, answer: Sequence[str]) -> None:
        self._published = self._staged.publish()

    def footprint_of(self, answer: Sequence[str]) -> Footprint | None:
        footprint = self._footprint(self._published)
        return footprint and footprint._replace(results=answer)

    def replay(self, notes: Any, results: Sequence[str]) -> Sequence[str]:
        return results

    def _output(self, script: "Script") -> "ResultWriter":
        from refold.jobs.sql.execute.output import ResultWriter

        request, run = self.request, self.run
        output = ResultWriter(request, script.database.main, run.cache, run.target(request.output))
        output.expect(sum(statement.gives_rows for statement in script.statements))
        return run.closing.enter_context(contextlib.closing(output))

    def _run_into(self, script: "Script", output: "ResultWriter") -> None:
        from refold.jobs.sql.execute.sender import Destination

        destination = Destination(
            output.write,
            output.printed,
            output.target,
            output.folders(),
            output.has,
            self.request.file,
        )
        self._plans = script.run(destination)


class SqlToRelation(_SqlScript["duckdb.DuckDBPyRelation | None"]):
    """A script whose answer is its last result. That needs neither the files nor the cache."""

    def forecast(self) -> None:
        self.compute()

    def compute(self) -> "duckdb.DuckDBPyRelation | None":
        from refold.jobs.sql.execute.sender import Destination
        from refold.jobs.sql.execute.value import Value

        script = self._script()
        self._value = Value(script.database.main)
        self._plans = script.run(Destination(self._value.keep))
        if any("attach" in statement.words() for statement in script.statements):
            script.database.release_files()
        return self._value.relation

    def footprint_of(self, answer: "duckdb.DuckDBPyRelation | None") -> Footprint | None:
        if not self._leaves_only_rows() or not (footprint := self._footprint(())):
            return None
        if not (shape := self._value.store(path := self.run.cache.scratch.new_path())):
            return None
        return footprint._replace(notes=footprint.notes | {"value": shape}, results=[path])

    def _leaves_only_rows(self) -> bool:
        """The caller may go on to query the relation, and one that is served has a new database.

        That lacks the script's definitions, settings and collations, and a snapshot's access limit.
        """
        from refold.jobs.sql.duck.statements import StatementKind

        bound = [plan.bound for plan in self._plans]
        is_limited = self.run.places.snapshot and any(one.opens_files for one in bound)
        collates = "collate" in f"{self.request.script} {self.request.parameters}".lower()
        only_reads = all(one.statement.kind is StatementKind.QUERY or one.target for one in bound)
        return only_reads and not (is_limited or collates)

    def replay(self, notes: Any, results: Sequence[str]) -> "duckdb.DuckDBPyRelation | None":
        from refold.jobs.sql.execute.value import Value

        return Value.load(results[0], notes["value"], self.run.options.threads).relation


def _are_same(stamps: Mapping[str, Stamp], files: Sequence[Found]) -> bool:
    """Whether both have the same files and stamps, however their paths are spelt."""
    spelt = stamps, {path: stamp for path, stamp, _ in files}
    if spelt[0] == spelt[1]:
        return True
    ours, theirs = ({(os.path.abspath(p), stamp) for p, stamp in some.items()} for some in spelt)
    return ours == theirs
