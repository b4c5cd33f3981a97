"""One run of `refold sql`, from a request to its output."""

import functools
import os
import sys
from collections.abc import Sequence

from refold._core import digest
from refold.jobs.sql.record import ScriptRecord
from refold.jobs.sql.request import Request
from refold.options import Options
from refold.report.report import Report
from refold.run.driver import Attempt, attempt_until_done
from refold.run.output import Sink, own_paths


def run_sql(request: Request, stdout: Sink, options: Options, report: Report) -> None:
    attempt_until_done(functools.partial(_attempt, request, stdout), options, report)


def keep_warm(options: Options) -> None:
    from refold.jobs.sql.duck import database

    database.keep_warm(options.threads)


def job_name(request: Request) -> bytes:
    return digest(b"sql", ascii((os.getcwd(), request.file or request.script)).encode())


def _attempt(request: Request, stdout: Sink, attempt: Attempt) -> None:
    own = own_paths(request.output, attempt)
    record = ScriptRecord(attempt, job_name(request), request, own)
    if not attempt.options.dry_run and (results := record.serve()) is not None:
        return _print([result.path for result in results], stdout)

    # A run with nothing to do never pays for importing DuckDB.
    from refold.run.inputs import scanning_ahead

    with scanning_ahead(() if "duckdb" in sys.modules else record.files, attempt):
        from refold.jobs.sql.compute import to_files

    return _print(to_files(request, attempt, record), stdout)


def _print(paths: Sequence[str], stdout: Sink) -> None:
    for path in paths:
        stdout.copy(path)
