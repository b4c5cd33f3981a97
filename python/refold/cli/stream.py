"""`refold stream`."""

import argparse
import functools
from collections.abc import Callable

from refold.cli import job
from refold.errors import UsageError

_EXAMPLE = """example:
  refold stream -input books/ -output counts \\
      -mapper 'python3 mapper.py' -combiner 'python3 sum.py' -reducer 'python3 sum.py'
"""

# Flags that would change the answer, each with the values that leave it alone.
_REFUSED = {
    "-additionalconfspec": (),
    "-archives": (),
    "-cacheArchive": (),
    "-conf": (),
    "-dfs": ("local", "file:///"),
    "-fs": ("local", "file:///"),
    "-inputreader": (),
    "-io": ("text",),
}
_IGNORED = ("-jt", "-libjars", "-mapdebug", "-reducedebug", "-tokenCacheFile")
_IGNORED_SWITCHES = ("-verbose", "-debug", "-background")


def register(add_parser: Callable[..., argparse.ArgumentParser]) -> None:
    parser = add_parser(
        "stream",
        help="run a Hadoop Streaming job",
        usage="%(prog)s -input PATH... -output DIR -mapper CMD [options]",
        description="Run a Hadoop Streaming job, and compute only what changed since last time.",
        epilog=_EXAMPLE,
    )
    parser.set_defaults(run=_run)
    add = parser.add_argument_group("Hadoop Streaming's flags").add_argument
    several = functools.partial(add, action="extend", nargs="+", default=[], metavar="PATH")
    pairs = functools.partial(add, action="append", default=[], metavar="NAME=VALUE")
    once = functools.partial(add, action=_Once)
    several("-input", dest="inputs", required=True, help="files, folders or globs")
    once("-output", metavar="DIR", required=True, help="gets part-00000... and _SUCCESS")
    once("-mapper", metavar="CMD", required=True, help="a command; it gets no shell")
    once("-combiner", metavar="CMD", help="may run any number of times on a key's values")
    once("-reducer", metavar="CMD", help="a command, NONE or aggregate (default: identity)")
    once("-numReduceTasks", dest="reduces", metavar="N", help="part files (default: 1)")
    several("-files", "-file", "-cacheFile", dest="files", help="ship as PATH or PATH#NAME")
    pairs("-cmdenv", dest="variables", help="an environment variable for the commands")
    pairs("-D", "-jobconf", dest="properties", help="a Hadoop property")
    once("-partitioner", metavar="CLASS", help="KeyFieldBasedPartitioner")
    once("-inputformat", dest="input_format", metavar="CLASS", help="CombineTextInputFormat")
    once("-outputformat", dest="output_format", help=argparse.SUPPRESS)
    add("-lazyOutput", dest="lazy_output", action="store_true", help="write no empty parts")
    add("-help", "-info", action="help", help=argparse.SUPPRESS)
    add(*_IGNORED, dest="ignored", help=argparse.SUPPRESS)
    add(*_IGNORED_SWITCHES, dest="ignored", action="store_true", help=argparse.SUPPRESS)
    for flag in _REFUSED:
        add(flag, type=functools.partial(_refuse, flag), help=argparse.SUPPRESS)
    job.add_options(parser)
    job.add_tracing_options(parser)


class _Once(argparse.Action):
    """A flag that may have only one value.

    Hadoop takes the first of two values, and most commands the last.
    """

    def __call__(
        self, _: object, seen: argparse.Namespace, value: object, flag: object = None
    ) -> None:
        if getattr(seen, self.dest) not in (None, value):
            raise UsageError(f"{flag} is given twice, with different values")
        setattr(seen, self.dest, value)


def _refuse(flag: str, value: str) -> None:
    if value not in _REFUSED[flag]:
        raise UsageError(f"{flag} {value} would change the answer, and is not supported")


def _run(arguments: argparse.Namespace) -> None:
    from refold.jobs.stream.action import Stream
    from refold.jobs.stream.settings import Flags, settings

    flags = Flags(**{name: getattr(arguments, name) for name in Flags._fields})
    request = settings(flags)
    job.run_job(arguments, lambda driver: driver.perform(Stream, request), looks_ahead=True)
