"""`refold spark`."""

import argparse
import functools
import os
import sys
from collections.abc import Callable

from refold.cli import job

_EXAMPLE = """example:
  refold spark --report run.json wordcount.py books/

Options go before SCRIPT. All that follows it is the script's.
"""


def register(add_parser: Callable[..., argparse.ArgumentParser]) -> None:
    parser = add_parser(
        "spark",
        help="run a PySpark RDD script",
        usage="%(prog)s [options] SCRIPT [ARG...]",
        description="Run a PySpark RDD script with no JVM, and compute only what changed.",
        epilog=_EXAMPLE,
    )
    parser.set_defaults(run=_run)
    parser.add_argument(
        "argv", metavar="SCRIPT", nargs=argparse.PARSER, help="a Python script, and its arguments"
    )
    job.add_options(parser)
    job.add_tracing_options(parser)


def _run(arguments: argparse.Namespace) -> None:
    if "PYTHONHASHSEED" not in os.environ:
        # As under spark-submit. A list that the script makes of a set is then the same each time.
        os.environ["PYTHONHASHSEED"] = "0"
        os.execv(sys.executable, [sys.executable, *sys.orig_argv[1:]])
    from refold.jobs.spark.script import run_script

    run = functools.partial(run_script, arguments.argv)
    job.run_job(arguments, run, prints_as_it_goes=True)
