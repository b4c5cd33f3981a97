"""`refold map`."""

import argparse
import functools
import os
import re
from collections.abc import Callable

from refold.cli import job
from refold.errors import UsageError, empty_argument
from refold.inputs.source import CODECS, is_compressed
from refold.jobs.map.request import MapRequest, check_retry_pattern
from refold.run.driver import Driver
from refold.run.output import BINARY_FORMATS

_EXAMPLES = """examples:
  refold map 'logs/*.jsonl' -- jq -c 'select(.status == 500)'
  cut -f 2 shops.tsv | refold map --each-line -- python3 geocode.py
  refold map reviews.csv --field text --into label --key labels-v1 \\
      --max-new 5000 -o labelled.csv -- python3 label.py
"""


def register(add_parser: Callable[..., argparse.ArgumentParser]) -> None:
    parser = add_parser(
        "map",
        help="pipe lines through a slow or paid command",
        usage="%(prog)s [FILE...] [-o FILE] [options] -- COMMAND [ARG...]",
        description="Pipe the input through a command that treats each line on its own, and\n"
        "compute only what changed since last time.",
        epilog=_EXAMPLES,
    )
    parser.set_defaults(run=_run)
    add = parser.add_argument
    add("inputs", metavar="FILE", nargs="*", help="files, folders or globs (default: -, for stdin)")
    job.add_output(add)
    switch = functools.partial(add, action="store_true")
    switch("--each-line", help="one line in gives one line out; send only lines never seen")
    switch("--header", help="CSV: give every task the header, and print the output's once")
    add(
        "--allow-exit",
        dest="allowed_exits",
        metavar="CODE",
        type=_status,
        action="append",
        default=[],
        help="this exit status is no failure, such as grep's 1",
    )
    add = parser.add_argument_group("for costly work").add_argument
    add("--key", metavar="NAME", help="keep the answers as data, whatever happens to the code")
    add("--field", metavar="NAME", help="JSON Lines and CSV: send only this field")
    add("--into", metavar="NAME", help="the field that gets the answer")
    add("--json", action="store_true", help="the command reads and writes that field as JSON")
    add("--max-new", metavar="N", type=_count, help="stop at once if more lines would be sent")
    add("--limit", metavar="N", type=_count, help="only the first N records, as a trial")
    add("--retry-matching", metavar="REGEX", help="ask again where the stored answer matches")
    add("--in-order", action="store_true", help="you vouch that answers come in their lines' order")
    add("--yes", action="store_true", help="let --check and --refresh pay again under a key")
    job.add_options(parser)
    job.add_tracing_options(parser)


def _count(given: str) -> int:
    if not re.fullmatch(r"[0-9]{1,18}|[0-9]{1,3}([,_][0-9]{3}){1,5}", given):
        raise argparse.ArgumentTypeError(f"{given!r} is not a number of lines")
    return int(given.replace(",", ""))


def _status(given: str) -> int:
    if not re.fullmatch("[0-9]{1,3}", given) or int(given) > 255:
        raise argparse.ArgumentTypeError(f"{given!r} is not an exit status")
    return int(given)


def _run(arguments: argparse.Namespace) -> None:
    from refold.jobs.map.action import MapCall, MapCommand, open_pipes

    request = _request(arguments)

    def run(driver: Driver) -> None:
        with open_pipes(request, driver.options) as pipes:
            driver.perform(MapCommand, MapCall(request, pipes))

    job.run_job(arguments, run, prints_as_it_goes=request.output is None)


def _request(arguments: argparse.Namespace) -> MapRequest:
    fields = {name: getattr(arguments, name) for name in MapRequest._fields}
    request = MapRequest._make(tuple(v) if isinstance(v, list) else v for v in fields.values())
    if not request.command:
        raise UsageError("name the command after --, as in: refold map FILE -- COMMAND")
    for flag in ("key", "field", "into", "output"):
        if fields[flag] == "":
            raise empty_argument(f"--{flag}")
    if bool(request.field) != bool(request.into) or (request.json and not request.field):
        raise UsageError("--field and --into go together, and --json needs both")
    if request.key and (arguments.check or arguments.refresh):
        if not (arguments.yes or arguments.dry_run):
            flag = "--check" if arguments.check else "--refresh"
            raise UsageError(f"{flag} under a key pays for every line again. Add --yes to do so.")
        if arguments.watch:
            raise UsageError("under a key, --watch cannot go with --check or --refresh")
    each_line = any((request.each_line, request.key, request.field, request.retry_matching))
    if request.output:
        _check_ending(request.output, each_line)
    check_retry_pattern(request.retry_matching, "--retry-matching")
    return request._replace(inputs=request.inputs or ("-",), each_line=each_line)


def _check_ending(output: str, each_line: bool) -> None:
    """The output's name must not promise a format that its content lacks."""
    ending = os.path.splitext(output)[1].lower()
    if ending in (*CODECS, ".gzip") or (each_line and is_compressed(output)):
        raise UsageError(f"refold map does not compress {output}. Pipe to a compressor.")
    if each_line and ending[1:] in ("parquet", *BINARY_FORMATS):
        raise UsageError(
            f"refold map writes lines, which {output} cannot hold. Write CSV or JSON Lines, and "
            "convert that with refold sql."
        )
