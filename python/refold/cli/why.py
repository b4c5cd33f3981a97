"""`refold why`."""

import argparse
import sys
import time
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

from refold import text
from refold.cli import job, summary, tables
from refold.errors import ReaderGoneError, RefoldError
from refold.report import closing, stages

if TYPE_CHECKING:
    from refold.cache.store import Cache

_EXAMPLE = """example:
  refold sql -f daily.sql -o report.csv && refold why
"""
_STRIP = 40
_FILES_SHOWN = 20


def register(add_parser: Callable[..., argparse.ArgumentParser]) -> None:
    parser = add_parser(
        "why",
        help="say what the last run computed, and why",
        description="Say what the last run computed and why, and show where its input changed.",
        epilog=_EXAMPLE,
    )
    parser.set_defaults(run=_run)
    form = parser.add_mutually_exclusive_group()
    form.add_argument("--json", action="store_true", help="print it all as JSON")
    form.add_argument(
        "--rows", action="store_true", help="print the rows that were added and removed, as CSV"
    )
    job.add_option(parser.add_argument, "cache_dir")


def _run(arguments: argparse.Namespace) -> None:
    from refold.report.why import last_run
    from refold.run.upkeep import opened

    with opened(arguments.cache_dir, job.warn) as cache:
        run = cache and last_run(cache)
        if cache and run and arguments.rows:
            try:
                return _print_rows(cache, run["row_changes"])
            except BrokenPipeError:
                raise ReaderGoneError from None
    if not run:
        raise RefoldError("no run is on record. A run with --cache-dir needs it here too.")
    if arguments.json:
        return tables.print_json(run)
    print(text.printable(run["job"]))
    print(f"ran {text.ago(time.time() - run['ended'])} in {text.printable(run['folder'])}\n")
    print(*_figures(run), sep="\n")
    rows = [
        f"{one['table']} had {closing.changed_rows(one['added'], one['removed'])}"
        for one in run["row_changes"]
        if one["since"] != one["until"]
    ]
    if reasons := [*run["reasons"], *rows, *run["changes"]]:
        print(*(f"  because {text.printable(reason)}" for reason in reasons), sep="\n")
    if tree := stages.tree(run["stage_tree"]):
        print("", *tree, sep="\n")
    if run["tables"]:
        print("", *summary.tables_read(run["tables"]), sep="\n")
    return _print_strips(run["files"][:_FILES_SHOWN], run["input_files"])


def _print_rows(cache: "Cache", changes: Sequence[dict[str, Any]]) -> None:
    """With several tables, a line with its name comes before each."""
    import csv

    from refold.jobs.sql.formats.changed_rows import changed_rows
    from refold.report.report import RowChange

    if not changes:
        raise RefoldError(
            "the last run compared no rows. refold sql does where a table of text has changed "
            "since a run that hashed its rows, unless it is parsed whole, as for a new column."
        )
    changes = [one for one in changes if one["since"] != one["until"]] or changes[:1]
    writer = csv.writer(sys.stdout, lineterminator="\n")
    shown = text.escaped if sys.stdout.isatty() else str
    for change in changes:
        if len(changes) > 1:
            print(f"# {text.printable(change['table'])}")
        writer.writerows(map(shown, row) for row in changed_rows(cache, RowChange(**change)))


def _figures(run: dict[str, Any]) -> list[str]:
    size, computed = run["input_bytes"], run["computed_bytes"]
    line = f"computed {text.size(computed) if computed else 'nothing'} of {text.size(size)}"
    if run["rows_evaluated"] and not computed:
        line = f"evaluated {text.counted(run['rows_evaluated'], 'parsed row')} of {text.size(size)}"
    if run["input_lines"] is not None:
        line += f", sent {run['sent_lines']:,} of {text.counted(run['input_lines'], 'line')}"
    line += f", in {text.duration(run['seconds'])}"
    if run["seconds_saved"]:
        line += f"; saved about {text.duration(run['seconds_saved'])}"
    if run["error"]:
        return [f"failed: {text.printable(run['error'])}", line]
    has_run = any(one["outcome"] != stages.REUSED for one in run["stage_tree"])
    is_idle = not (computed or has_run or run["reasons"] or run["changes"] or run["files"])
    return [line, *["  because neither the input nor the job had changed"] * is_idle]


def _print_strips(files: Sequence[dict[str, Any]], count: int) -> None:
    if not files:
        return
    marks = "█▒·" if "utf" in sys.stdout.encoding.lower() else "#+."
    cells = max(10, min(_STRIP, (tables.width() or 200) - 40))
    rows = [
        (_strip(file, cells, marks), text.size(file["size"]), file["state"], file["path"])
        for file in files
    ]
    print()
    legend = "{} changed  {} computed  {} not computed".format(*marks)
    tables.print_table((legend, "size", "state", "file"), rows, right=[1])
    if count > len(files):
        print(f"and {text.counted(count - len(files), 'more file')}")


def _strip(file: dict[str, Any], cells: int, marks: str) -> str:
    strip = [marks[2]] * cells
    for mark, stretches in ((marks[1], file["computed"]), (marks[0], file["changed"] or ())):
        for start, end in (stretch["bytes"] for stretch in stretches):
            size = max(file["size"], end, 1)
            first, last = cells * start // size, min(cells, -(-cells * end // size))
            strip[first:last] = mark * (last - first)
    return "".join(strip)
