"""Runs a script on the engine, to files or to a relation."""

import contextlib
import functools
import os
import sqlite3
from collections.abc import Iterator

import duckdb

from refold.errors import InputChangedError, RefoldError, ResultLostError
from refold.jobs.sql.action import job_name
from refold.jobs.sql.duck import syntax
from refold.jobs.sql.duck.database import Database
from refold.jobs.sql.execute.output import Output
from refold.jobs.sql.formats.mirror import Mirror
from refold.jobs.sql.formats.sampling import Sampling
from refold.jobs.sql.record import ScriptRecord
from refold.jobs.sql.request import Request
from refold.jobs.sql.session import Script, failed
from refold.jobs.sql.work import Work
from refold.options import Options
from refold.report.report import Report
from refold.run.choice import executor_for
from refold.run.driver import Attempt, attempt_until_done
from refold.run.output import own_paths, target_of
from refold.run.run import Run


def to_files(request: Request, attempt: Attempt, record: ScriptRecord) -> list[str]:
    """Write the output file, or give the files that hold what is to be printed."""
    with _work(request, attempt) as work, contextlib.closing(Output(request, work)) as output:
        script = Script(request.script, work, output.write, output.printed)
        output.expect(sum(statement.gives_rows for statement in script.statements))
        script.fence.outputs += output.folders()
        _run(script)
        if not attempt.options.dry_run:
            written = output.publish()
            if script.is_repeatable:
                written = [*script.written, *written]
                record.save(script.read, written, output.printed, work.run.input.settled)
            work.run.commit()
        return output.printed


def to_relation(
    request: Request, options: Options, report: Report
) -> duckdb.DuckDBPyRelation | None:
    """The last result. It lies in DuckDB's memory, and needs neither the files nor the cache."""
    relations: list[duckdb.DuckDBPyRelation] = []

    def keep(work: Work, sql: str) -> None:
        main = work.database.main
        relations[:] = [main.relation(main.materialise(sql, f"{syntax.RESERVED}value"))]

    def attempt_once(attempt: Attempt) -> None:
        with _work(request, attempt) as work:
            _run(script := Script(request.script, work, functools.partial(keep, work)))
            if any("attach" in statement.words() for statement in script.statements):
                work.database.release_files()
            if not options.dry_run:
                work.run.commit()

    attempt_until_done(attempt_once, options, report)
    return relations[0] if relations else None


@contextlib.contextmanager
def _work(request: Request, attempt: Attempt) -> Iterator[Work]:
    executor = executor_for(attempt.options)
    database = Database(executor.here.workers, request.parameters)
    try:
        run = Run(job_name(request), attempt, executor)
        seed = int.from_bytes(os.urandom(8)) if request.seed is None else request.seed
        sampling = Sampling(request.sample, seed) if request.sample else None
        with Mirror(run, request.script) as mirror:
            own, target = own_paths(request.output, attempt), target_of(request.output, attempt)
            yield Work(run, database, own, mirror, sampling, target)
    except duckdb.Error as error:
        raise failed(error) from None
    finally:
        database.interrupt()
        executor.close()
        database.close_workers()


def _run(script: Script) -> None:
    try:
        script.run()
    except (InputChangedError, ResultLostError, OSError, sqlite3.Error) as error:
        if script.has_effects:
            raise RefoldError(
                f"{error}\nThe script is not started again, since it has already changed data."
            ) from None
        raise
