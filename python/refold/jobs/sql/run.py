"""One run of `refold sql`, from a request to its output."""

import functools
import os
import shutil
from collections.abc import Sequence
from typing import IO

from refold._core import digest
from refold.engine.attempts import Attempt, attempt_until_done
from refold.engine.report import Report
from refold.errors import RefoldError
from refold.jobs.sql.record import ScriptRecord
from refold.jobs.sql.request import Request
from refold.options import Options


def run_sql(request: Request, stdout: IO[bytes], options: Options, report: Report) -> None:
    attempt_until_done(functools.partial(_attempt, request, stdout), options, report)


def job_name(request: Request) -> bytes:
    return digest(b"sql", ascii((os.getcwd(), request.file or request.script)).encode())


def own_paths(request: Request, attempt: Attempt) -> tuple[str, ...]:
    given = filter(None, (request.output, attempt.options.report))
    return (attempt.cache.own_folder(), *map(os.path.realpath, given))


def _attempt(request: Request, stdout: IO[bytes], attempt: Attempt) -> None:
    own = own_paths(request, attempt)
    record = ScriptRecord(attempt, job_name(request), request, own)
    if not attempt.options.dry_run and (results := record.serve()) is not None:
        return _print([result.path for result in results], stdout)

    # A run with nothing to do never pays for importing DuckDB.
    from refold.engine.run import scanning_ahead

    with scanning_ahead(record.files, attempt):
        from refold.jobs.sql.compute import to_files

    return _print(to_files(request, attempt, record), stdout)


def _print(paths: Sequence[str], stdout: IO[bytes]) -> None:
    try:
        for path in paths:
            with open(path, "rb") as file:
                shutil.copyfileobj(file, stdout)
        stdout.flush()
    except BrokenPipeError:
        # The reader has what it wanted. Python would try again as it exits.
        os.dup2(os.open(os.devnull, os.O_WRONLY), stdout.fileno())
    except OSError as error:
        raise RefoldError(f"cannot write to standard output: {error.strerror}") from None
