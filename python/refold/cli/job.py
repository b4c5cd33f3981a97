"""What all job commands share: their options, and the frame around a run."""

import argparse
import contextlib
import json
import time
from collections.abc import Callable

from refold import text
from refold.cli import summary
from refold.cli.terminal import Terminal
from refold.engine.report import Report
from refold.errors import RefoldError, UsageError
from refold.options import Options, Tracing


def add_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("options of every job").add_argument
    add(
        "--cache-dir", metavar="DIR", help="default: REFOLD_CACHE_DIR, else the user's cache folder"
    )
    add("-j", "--jobs", metavar="N", type=int, help="parallel tasks (default: the cores available)")
    for flag, meaning in {
        "--append-only": "you vouch that inputs only grow or are replaced; read only their ends",
        "--complete-lines": "leave a last line that has no line end for the next run",
        "--check": "also run from scratch with other splits, and fail on a difference",
        "--refresh": "ignore cached results and replace them",
        "--dry-run": "say what would be computed, why, and about how long it would take",
    }.items():
        add(flag, action="store_true", help=meaning)
    add("--split-size", metavar="SIZE", help="the most input for one task (default: measured)")
    add("--report", metavar="FILE", help="write the run's figures as JSON")
    add("-q", "--quiet", action="store_true", help="no progress and no summary")


def add_tracing_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("what the commands depend on").add_argument
    for flag, value, meaning in (
        ("--depends", "PATH", "compute again when this file or folder changes"),
        ("--ignore-env", "PATTERN", "environment variables that do not affect the answer"),
        ("--only-env", "NAME", "no other environment variable affects the answer"),
    ):
        add(flag, metavar=value, action="append", default=[], help=meaning)
    add("--no-trace", action="store_true", help="count only files in the arguments or --depends")


def tracing(arguments: argparse.Namespace) -> Tracing:
    lists = arguments.depends, arguments.ignore_env, arguments.only_env
    return Tracing(not arguments.no_trace, *map(tuple, lists))


def run_job(arguments: argparse.Namespace, job: Callable[[Options, Report], None]) -> None:
    start = time.perf_counter()
    options = _options(arguments)
    with contextlib.closing(Terminal(arguments.quiet)) as terminal:
        report = Report(terminal)
        job(options, report)
    report.seconds = time.perf_counter() - start
    if options.report:
        _write_report(options.report, report)
    if options.dry_run:
        summary.print_forecast(report)
    elif not arguments.quiet:
        summary.print_summary(report)


def _options(arguments: argparse.Namespace) -> Options:
    if arguments.jobs is not None and arguments.jobs < 1:
        raise UsageError(f"--jobs must be at least 1, not {arguments.jobs}")
    given = {name: value for name, value in vars(arguments).items() if name in Options._fields}
    if arguments.split_size is not None:
        given["split_size"] = max(1, text.parse_size(arguments.split_size, "--split-size"))
    return Options(**given)


def _write_report(path: str, report: Report) -> None:
    try:
        with open(path, "w") as file:
            print(json.dumps(report.as_dict(), indent=2), file=file)
    except OSError as error:
        raise RefoldError(f"cannot write the report {path}: {error.strerror}") from None
