"""`refold exec`."""

import argparse
import contextlib
import os
import resource
import signal
import sys
from collections.abc import Callable

from refold.cli import job
from refold.errors import UsageError
from refold.run.driver import Driver
from refold.run.output import standard_output

_DESCRIPTION = """\
Experimental. Run a pthreads program unchanged, and run again only the spans between its
synchronisation calls that a change reaches.

By using it you vouch that the program's threads synchronise only through pthreads calls.
refold cannot fully check that. A program that it knows it cannot follow runs natively."""
_EXAMPLE = """example:
  refold exec -- pigz -c -p 64 dump.sql > dump.sql.gz

The exit status is the program's. --check runs the program twice.
"""
_ONLY_FOR_JOBS = "complete_lines", "snapshot", "repo", "cluster", "deadline", "split_size"


def register(add_parser: Callable[..., argparse.ArgumentParser]) -> None:
    parser = add_parser(
        "exec",
        help="run a pthreads program (experimental)",
        usage="%(prog)s [options] -- PROGRAM [ARG...]",
        description=_DESCRIPTION,
        epilog=_EXAMPLE,
    )
    parser.set_defaults(run=_run)
    parser.add_argument(
        "argv", metavar="PROGRAM", nargs=argparse.REMAINDER, help="a program, and its arguments"
    )
    job.add_options(parser, but_for=_ONLY_FOR_JOBS)


def _run(arguments: argparse.Namespace) -> None:
    from refold.jobs.exec.action import Exec, ExecCall
    from refold.jobs.exec.program import Program

    argv, status = arguments.argv[arguments.argv[:1] == ["--"] :], 0
    if not argv:
        raise UsageError("name a program after --, as in: refold exec -- pigz -k dump.sql")

    def run(driver: Driver) -> None:
        nonlocal status
        program = Program(argv)
        status = driver.perform(Exec, ExecCall(program, standard_output())) or 0
        if program.was_interrupted and (status < 0 or arguments.watch):
            raise KeyboardInterrupt

    job.run_job(arguments, run, prints_as_it_goes=True)
    sys.stdout.flush()
    if status < 0:
        _die_of(-status)
    if status:
        sys.exit(status)


def _die_of(number: int) -> None:
    """As the program did, so that whoever started refold sees the same."""
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    with contextlib.suppress(OSError):
        signal.signal(number, signal.SIG_DFL)
    os.kill(os.getpid(), number)
