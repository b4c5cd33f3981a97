"""`refold sql`."""

import argparse
import os
import sys
from collections.abc import Callable, Sequence

from refold.cli import job, tables
from refold.errors import UsageError
from refold.jobs.sql import request
from refold.jobs.sql.request import SqlRequest, Typed
from refold.options import Options
from refold.run.driver import Driver
from refold.run.output import standard_output

_EXAMPLES = """examples:
  refold sql "select carrier, avg(dep_delay) from 'flights/*.csv' group by all"
  refold sql "select status, count(*) from read_access_log('access.log*') group by all"
  refold sql -f daily.sql --param day=2026-03-01 -o report.parquet
"""


def register(add_parser: Callable[..., argparse.ArgumentParser]) -> None:
    parser = add_parser(
        "sql",
        help="run a DuckDB query over files",
        usage="%(prog)s (QUERY | -f FILE) [-o FILE] [options]",
        description="Run DuckDB's SQL over files, and compute only what changed since last time.",
        epilog=_EXAMPLES,
    )
    parser.set_defaults(run=_run)
    source = parser.add_mutually_exclusive_group(required=True).add_argument
    source("query", metavar="QUERY", nargs="?", help="one statement, or several parted by ;")
    source("-f", "--file", metavar="FILE", help="read them from a file; - is standard input")
    source("--macros", action="store_true", help="print refold's own functions, for DuckDB")
    add = parser.add_argument
    job.add_output(add)
    add(
        "--format",
        choices=request.FORMATS,
        help="default: by the ending of -o, else table on a terminal and csv in a pipe",
    )
    add("--param", metavar="NAME=VALUE", action="append", default=[], help="the value of $NAME")
    add("--sample", metavar="5%", help="estimate from what is cached and this share more")
    add("--seed", metavar="N", type=int, help="for --sample (default: a new one each time)")
    job.add_options(parser)


def _run(arguments: argparse.Namespace) -> None:
    if arguments.macros:
        print(request.macros(), end="")
        return
    from refold.jobs.sql.action import SqlToFiles

    output = arguments.output
    on_terminal = not output and sys.stdout.isatty()
    kind = request.format_of(output, arguments.format) if output else arguments.format
    if kind == "parquet" and on_terminal:
        raise UsageError("Parquet is not text. Name a file with -o.")
    if arguments.watch and arguments.file == "-":
        raise UsageError("--watch needs the query in a file or an argument")
    share = request.sample_share(arguments.sample, arguments.seed, arguments.check)
    parameters, stdout = _parameters(arguments.param), standard_output()

    def run(driver: Driver) -> None:
        if arguments.file:
            driver.watched.add_file(arguments.file)
        asked = SqlRequest(
            _script(arguments),
            parameters,
            None if arguments.file == "-" else arguments.file,
            output,
            kind or ("table" if on_terminal else "csv"),
            tables.width() if on_terminal else None,
            share,
            arguments.seed,
        )
        driver.perform(SqlToFiles, asked, show=show)

    def show(paths: Sequence[str]) -> None:
        for path in paths:
            stdout.copy(path)

    job.run_job(arguments, run, when_idle=_keep_warm, looks_ahead=not share)


def _keep_warm(options: Options) -> None:
    from refold.jobs.sql.duck import database

    database.keep_warm(options.threads)


def _script(arguments: argparse.Namespace) -> str:
    try:
        if arguments.file is None:
            return os.fsencode(arguments.query).decode()
        with open(0 if arguments.file == "-" else arguments.file, encoding="utf-8-sig") as file:
            return file.read()
    except OSError as error:
        raise UsageError(f"cannot read {arguments.file}: {error.strerror}") from None
    except UnicodeDecodeError:
        raise UsageError(f"{arguments.file or 'the query'} is not UTF-8 text") from None


def _parameters(given: list[str]) -> dict[str, str]:
    parameters: dict[str, str] = {}
    for pair in given:
        name, equals, value = pair.removeprefix("$").partition("=")
        if not equals or not name:
            raise UsageError(f"--param takes NAME=VALUE, not {pair!r}")
        if parameters.setdefault(name, Typed(value)) != value:
            raise UsageError(f"--param {name} is given twice, with different values")
    return parameters
