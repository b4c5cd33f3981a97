"""`refold hadoop jar`."""

import argparse
import os
from collections.abc import Callable

from refold.cli import job
from refold.errors import UsageError

_EXAMPLE = """examples:
  refold hadoop jar hadoop-mapreduce-examples.jar wordcount books/ counts
  refold hadoop --watch jar jobs.jar com.example.Sessions -D gap=30 logs/ sessions

Options go before JAR. All that follows it is the driver's. Hadoop's classes come from
HADOOP_CLASSPATH, HADOOP_HOME or `hadoop classpath`.
"""
# The driver lists the input itself.
NOT_FOR_JAVA = "snapshot", "repo", "complete_lines"


def register(add_parser: Callable[..., argparse.ArgumentParser]) -> None:
    parser = add_parser(
        "hadoop",
        help="run a Hadoop jar",
        usage="%(prog)s jar [options] JAR [CLASS] [ARG...]",
        description="Run a Java MapReduce program, and compute only what changed since last time.",
        epilog=_EXAMPLE,
    )
    parser.set_defaults(run=_run)
    parser.add_argument("command", choices=["jar"], help=argparse.SUPPRESS)
    parser.add_argument("jar", metavar="JAR", help="the program")
    parser.add_argument(
        "argv", metavar="ARG", nargs=argparse.REMAINDER, help="its main class, and its arguments"
    )
    job.add_options(parser, but_for=NOT_FOR_JAVA)
    job.add_tracing_options(parser)


def _run(arguments: argparse.Namespace) -> None:
    from refold.jobs.hadoop.program import DriverRequest, HadoopProgram

    if not os.path.isfile(jar := arguments.jar):
        raise UsageError(f"the jar {jar} does not exist, or is not a file")
    request = DriverRequest("jar", [jar, *arguments.argv], [jar], "jar")
    job.run_job(arguments, lambda d: HadoopProgram(request, d).run(), prints_as_it_goes=True)
