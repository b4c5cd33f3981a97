"""The `refold` command: picks the subcommand, and turns failures into exit statuses."""

import argparse
import contextlib
import gc
import importlib
import io
import os
import shlex
import signal
import sys
from collections.abc import Sequence
from typing import Any

from refold import __version__, _core, machine
from refold.cli import completion
from refold.errors import (
    ReaderGoneError,
    RefoldError,
    ScriptExitError,
    TooManyNewError,
    UsageError,
    explained,
)

_EXAMPLE = """example:
  refold sql "select carrier, avg(dep_delay) from 'flights/*.csv' group by all"

`refold COMMAND --help` has more.
"""
# Each is a module of this package, with a function `register`.
_COMMANDS = (
    "sql",
    "python",
    "map",
    "stream",
    "hadoop",
    "pig",
    "spark",
    "exec",
    "snapshot",
    "why",
    "cache",
    "keys",
)
_STATUSES = {UsageError: 2, TooManyNewError: 3}
_OUT_OF_MEMORY = """refold: out of memory. What had finished is kept for the next run.
Raise any limit such as `ulimit -v`, or run fewer tasks at once with -j. A very long line takes
several times its size.
"""

# A run makes a few objects for each input file, and hardly any cycles.
GC_THRESHOLD = 2_000_000


class _Parser(argparse.ArgumentParser):
    """A parser that keeps the layout of its help, and takes no abbreviations."""

    def __init__(self, **settings: Any) -> None:
        raw = argparse.RawDescriptionHelpFormatter
        super().__init__(formatter_class=raw, allow_abbrev=False, **settings)


def _parse(argv: list[str]) -> argparse.Namespace:
    description = "Run the same job again, and pay only for what changed."
    parser = _Parser(prog="refold", description=description, epilog=_EXAMPLE)
    parser.add_argument("--version", action="version", version=f"refold {__version__}")
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    # Loading them all would take a fifth of a run that has nothing to do.
    for name in {*argv[:1]} & {*_COMMANDS} or _COMMANDS:
        importlib.import_module(f"refold.cli.{name}").register(commands.add_parser)
    completion.register(commands.add_parser, parser)

    given = argparse.Namespace(title=_title(argv))
    if argv[:1] != ["map"]:
        return parser.parse_args(argv, given)
    # argparse would drop a `--` among the command's own arguments.
    end = argv.index("--") if "--" in argv else len(argv)
    given.command = argv[end + 1 :]
    return commands.choices["map"].parse_intermixed_args(argv[1:end], given)


def _title(argv: list[str]) -> str:
    """The command line as the cache keeps it. The values of variables may be secrets."""
    shown = ["refold"]
    for word in argv:
        name, equals, _ = word.partition("=")
        is_variable = "-cmdenv" in (name, shown[-1]) or (name.isidentifier() and name.isupper())
        shown.append(f"{name}=..." if equals and is_variable else word)
    return shlex.join(shown)


def _fill_closed_streams() -> None:
    """A file that the run opens would otherwise get the number of a closed stream.

    Reading a closed input and writing to a closed output still fail. Messages are dropped.
    """
    streams = (
        ("stdin", "r", os.O_WRONLY),
        ("stdout", "w", os.O_RDONLY),
        ("stderr", "w", os.O_WRONLY),
    )
    for name, mode, access in streams:
        if getattr(sys, name) is None:
            os.set_inheritable(descriptor := os.open(os.devnull, access), True)
            setattr(sys, name, open(descriptor, mode, errors="backslashreplace"))  # noqa: SIM115


def _drop_unwritten_output() -> None:
    """Python would try to write it again as it exits."""
    with contextlib.suppress(OSError):
        sys.stdout.flush()
    os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


def main(argv: Sequence[str] | None = None) -> int:
    _fill_closed_streams()
    # File names need not be UTF-8.
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    # Commands run in the terminal's background. One that prompts there fails, and does not hang.
    for stop in (signal.SIGTTIN, signal.SIGTTOU):
        signal.signal(stop, signal.SIG_IGN)
    machine.allow_open_files()
    _core.exit_when_out_of_memory(_OUT_OF_MEMORY)
    gc.set_threshold(GC_THRESHOLD)
    try:
        arguments = _parse(list(sys.argv[1:] if argv is None else argv))
        arguments.run(arguments)
        sys.stdout.flush()
    except (ReaderGoneError, BrokenPipeError):
        # The reader has what it wanted.
        _drop_unwritten_output()
    except OSError as error:
        _drop_unwritten_output()
        print(f"refold: {explained(error)}", file=sys.stderr)
        return 1
    except RefoldError as error:
        print(f"refold: {error}", file=sys.stderr)
        return error.status if isinstance(error, ScriptExitError) else _STATUSES.get(type(error), 1)
    except MemoryError:
        sys.stderr.write(_OUT_OF_MEMORY)
        return 1
    except KeyboardInterrupt:
        print("refold: interrupted. What had finished is kept for the next run.", file=sys.stderr)
        return 130
    finally:
        # Python would spend some 30 ms on a last collection as it exits.
        gc.freeze()
    return 0
