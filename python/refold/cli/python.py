"""`refold python`."""

import argparse
import gc
from collections.abc import Callable

from refold.cli import job
from refold.errors import UsageError

_EXAMPLE = """examples:
  refold python nightly.py 2026-03-01
  refold python --report run.json -m reports.nightly

Options go before SCRIPT. All that follows it is the program's.
"""
# Python's default. The program may make cycles, where refold makes hardly any.
_GC_THRESHOLD = 2_000


def register(add_parser: Callable[..., argparse.ArgumentParser]) -> None:
    parser = add_parser(
        "python",
        help="run a Python program that uses DuckDB",
        usage="%(prog)s [options] (SCRIPT | -m MODULE) [ARG...]",
        description="Run a Python program whose DuckDB statements compute only what changed.",
        epilog=_EXAMPLE,
    )
    parser.set_defaults(run=_run)
    parser.add_argument(
        "argv", metavar="SCRIPT", nargs=argparse.REMAINDER, help="a script, and its arguments"
    )
    parser.add_argument(
        "-m", dest="module", nargs=argparse.REMAINDER, help="a module, and its arguments"
    )
    job.add_options(parser)


def _run(arguments: argparse.Namespace) -> None:
    argv = ["-m", *arguments.module, *arguments.argv] if arguments.module else arguments.argv
    if not argv:
        raise UsageError("name a script, or a module after -m")
    from refold.jobs.sql.connect.program import PythonProgram

    gc.set_threshold(_GC_THRESHOLD)
    job.run_job(
        arguments, lambda driver: driver.perform(PythonProgram, argv), prints_as_it_goes=True
    )
