"""`refold pig`."""

import argparse
import os
from collections.abc import Callable

from refold.cli import job
from refold.cli.hadoop import NOT_FOR_JAVA
from refold.errors import UsageError

_EXAMPLE = """example:
  refold pig -param day=2026-03-01 report.pig

Pig's classes come from PIG_HOME or PIG_CLASSPATH, and Hadoop's as for `refold hadoop`.
"""
# Pig's own flags, each with the name of its value and its meaning.
_FLAGS = {
    ("-param", "-p"): ("NAME=VALUE", "a parameter"),
    ("-param_file", "-m"): ("FILE", "a file of parameters"),
    ("-propertyFile", "-P"): ("FILE", "a file of properties"),
    ("-optimizer_off", "-t"): ("RULE", "turn off one of Pig's rules"),
    ("-log4jconf", "-4"): ("FILE", "the driver's log settings"),
    ("-debug", "-d"): ("LEVEL", "the least level to log, such as WARN"),
    ("-logfile", "-l"): ("FILE", "where Pig logs a failure"),
    ("-no_multiquery", "-M"): (None, "run each STORE on its own"),
    ("-stop_on_failure", "-F"): (None, "stop at the first job that fails"),
    ("-no_fetch", "-N"): (None, "run a job even for a simple DUMP"),
}


def register(add_parser: Callable[..., argparse.ArgumentParser]) -> None:
    parser = add_parser(
        "pig",
        help="run a Pig script",
        usage="%(prog)s [options] [-param NAME=VALUE]... SCRIPT",
        description="Run a Pig script, and compute only what changed since last time.",
        epilog=_EXAMPLE,
    )
    parser.set_defaults(run=_run)
    parser.add_argument("script", metavar="SCRIPT", nargs="?", help="a file of Pig Latin")
    add = parser.add_argument_group("Pig's flags").add_argument
    for names, (value, meaning) in _FLAGS.items():
        if value:
            add(*names, metavar=value, action="append", default=[], help=meaning)
        else:
            add(*names, action="store_true", help=meaning)
    add(
        "-D",
        dest="properties",
        metavar="NAME=VALUE",
        action="append",
        default=[],
        help="a property",
    )
    add("-file", "-f", dest="script_file", help=argparse.SUPPRESS)
    add("-exectype", "-x", choices=["local", "mapreduce", "mr"], help=argparse.SUPPRESS)
    job.add_options(parser, but_for=NOT_FOR_JAVA)
    job.add_tracing_options(parser)


def _run(arguments: argparse.Namespace) -> None:
    from refold.jobs.hadoop.program import DriverRequest, HadoopProgram

    if not (script := arguments.script or arguments.script_file):
        raise UsageError("name a script")
    if not os.path.isfile(script):
        raise UsageError(f"the script {script} does not exist, or is not a file")
    words = [*(f"-D{one}" for one in arguments.properties), "-x", "local"]
    for (flag, _), (value, _) in _FLAGS.items():
        given = getattr(arguments, flag[1:])
        words += [word for one in given for word in (flag, one)] if value else [flag] * given
    files = [script, *arguments.param_file, *arguments.propertyFile]
    request = DriverRequest(
        "pig", [*words, "-file", script], files, os.path.basename(script), arguments.param
    )
    job.run_job(arguments, lambda d: HadoopProgram(request, d).run(), prints_as_it_goes=True)
