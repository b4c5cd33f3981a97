"""The `refold` command: picks the subcommand, and turns failures into exit statuses."""

import argparse
import contextlib
import functools
import gc
import resource
import signal
import sys
from collections.abc import Sequence

from refold import __version__
from refold.cli import sql, stream
from refold.errors import RefoldError, UsageError


def main(argv: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(
        prog="refold", description="Run the same job again, and pay only for what changed."
    )
    parser.add_argument("--version", action="version", version=f"refold {__version__}")
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    add_parser = functools.partial(
        commands.add_parser,
        formatter_class=argparse.RawDescriptionHelpFormatter,
        allow_abbrev=False,
    )
    sql.register(add_parser)
    stream.register(add_parser)

    signal.signal(signal.SIGTERM, signal.default_int_handler)
    _allow_open_files()
    # A run makes a few objects for each input file, and hardly any cycles.
    gc.set_threshold(500_000)
    try:
        arguments = parser.parse_args(argv)
        arguments.run(arguments)
    except RefoldError as error:
        print(f"refold: {error}", file=sys.stderr)
        return 2 if isinstance(error, UsageError) else 1
    except KeyboardInterrupt:
        print("refold: interrupted. What had finished is kept for the next run.", file=sys.stderr)
        return 130
    finally:
        # Python would spend some 30 ms on a last collection as it exits.
        gc.freeze()
    return 0


def _allow_open_files() -> None:
    """Each task may merge 64 files at once, which outgrows the usual soft limit on many cores."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = 10_240 if hard == resource.RLIM_INFINITY else min(hard, 65_536)
    with contextlib.suppress(ValueError, OSError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, wanted), hard))
