"""What all job commands share: their options, and the frame around a run."""

import argparse
import contextlib
import json
import sys
from collections.abc import Callable, Collection, Mapping
from typing import Any

from refold import device, keywords, text
from refold.cli import summary
from refold.cli.terminal import Terminal
from refold.errors import RefoldError, UsageError
from refold.options import Options, Tracing
from refold.report.report import Report
from refold.run.output import Sink, cannot_write, is_device, open_to_write
from refold.run.overwrite import require_apart, require_report
from refold.watch.watchlist import Watched


def add_cache_option(add: Callable[..., object]) -> None:
    add(
        "--cache-dir", metavar="DIR", help="default: REFOLD_CACHE_DIR, else the user's cache folder"
    )


def add_repo_option(add: Callable[..., object]) -> None:
    add("--repo", metavar="URL", help="a folder or s3://bucket/prefix (default: REFOLD_REPO)")


def add_device_option(add: Callable[..., object]) -> None:
    meaning = "what cuts and hashes files (default: REFOLD_DEVICE, else cpu)"
    add("--device", type=str.lower, choices=device.NAMES, help=meaning)


def add_actions(
    parser: argparse.ArgumentParser, actions: Mapping[str, tuple[str, str]]
) -> dict[str, argparse.ArgumentParser]:
    """`actions` gives each name a meaning and an example."""
    parser.epilog = "examples:" + "".join(f"\n  {example}" for _, example in actions.values())
    add = parser.add_subparsers(title="actions", metavar="ACTION", required=True).add_parser
    return {
        name: add(
            name,
            help=meaning,
            description=f"{meaning[0].upper()}{meaning[1:]}.",
            epilog=f"example:\n  {example}",
        )
        for name, (meaning, example) in actions.items()
    }


def add_options(parser: argparse.ArgumentParser, but_for: Collection[str] = ()) -> None:
    group = parser.add_argument_group("options of every job")

    def add(*flags: str, **settings: Any) -> None:
        if flags[-1] not in but_for:
            group.add_argument(*flags, **settings)

    add_cache_option(add)
    add("-j", "--jobs", metavar="N", type=int, help="parallel tasks (default: the cores available)")
    for flag, meaning in {
        "--append-only": "you vouch that inputs only grow or are replaced; read only their ends",
        "--complete-lines": "leave a last line that has no line end for the next run",
        "--watch": "stay running, and run again when an input or the job's code changes",
        "--check": "also run from scratch, and fail on a difference",
        "--refresh": "ignore cached results and replace them",
        "--dry-run": "say what would be computed, why, and about how long it would take",
    }.items():
        add(flag, action="store_true", help=meaning)
    add("--snapshot", metavar="ID", help="read relative input paths in this snapshot, or in latest")
    add_repo_option(add)
    add(
        "--cluster",
        metavar="ADDRESS",
        help="run on a Dask scheduler; local:N starts N workers here",
    )
    add(
        "--deadline", metavar="TIME", help="such as 10m: ask for the workers that it needs, or warn"
    )
    add_device_option(add)
    add("--split-size", metavar="SIZE", help="the most input for one task (default: measured)")
    add("--report", metavar="FILE", help="write the run's figures as JSON")
    add("-q", "--quiet", action="store_true", help="no progress and no summary")


def add_tracing_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("what the commands depend on").add_argument
    for flag, value, meaning in (
        ("--depends", "PATH", "compute again when this file or folder changes"),
        ("--ignore-path", "PATH", "a file or folder that does not affect the answer"),
        ("--ignore-env", "PATTERN", "environment variables that do not affect the answer"),
        ("--only-env", "NAME", "no other environment variable affects the answer"),
    ):
        add(flag, metavar=value, action="append", default=[], help=meaning)
    add("--ignore-network", action="store_true", help="you vouch that connections do not matter")
    add("--ignore-splits", action="store_true", help="you accept an answer that varies with splits")
    add("--no-trace", action="store_true", help="count only files in the arguments or --depends")


def tracing(arguments: argparse.Namespace) -> Tracing:
    lists = arguments.depends, arguments.ignore_path, arguments.ignore_env, arguments.only_env
    vouched = arguments.ignore_network, arguments.ignore_splits
    return keywords.tracing(arguments.no_trace, *lists, *vouched)


def standard_output() -> Sink:
    return Sink(sys.stdout.buffer, "to standard output")


def warn(message: str) -> None:
    print(f"refold: warning: {message}", file=sys.stderr)


def run_job(
    arguments: argparse.Namespace,
    job: Callable[[Options, Report], None],
    prints_as_it_goes: bool = False,
    when_idle: Callable[[Options], None] = lambda _: None,
    looks_ahead: bool = False,
) -> None:
    """Under `--watch`, `when_idle` can prepare for the next run. A job that `looks_ahead` has a dry
    run with no effects, which then merges the files that will stay."""
    # A bar would be drawn through the output.
    has_bar = not (arguments.quiet or (prints_as_it_goes and sys.stdout.isatty()))
    options = _options(arguments)
    _check_output(arguments)
    if options.report and not is_device(options.report):
        require_report(options.report)
    if not arguments.watch:
        _run_once(arguments, job, has_bar, options, Watched(is_on=False))
        return
    from refold.watch.loop import watch

    options = options._replace(looks_ahead=looks_ahead and not (options.dry_run or options.check))

    def run(watched: Watched) -> None:
        nonlocal options
        watched.ignore(filter(None, (options.report, getattr(arguments, "output", None))))
        report = _run_once(arguments, job, has_bar, options, watched)
        options = options._replace(refresh=False)
        if report.trail.may_prepare and not watched.changed(watched.look()):
            _prepare(job, options, report, arguments.quiet)
        when_idle(options)

    watch(run, arguments.quiet)


def _check_output(arguments: argparse.Namespace) -> None:
    """The output must be no other file that the command line names."""
    given = vars(arguments)
    if not (output := given.get("output")) or output == "-" or is_device(output):
        return
    for role, paths in {
        "the report": [given.get("report")],
        "the script": [given.get("file")],
        "a file of --depends": given.get("depends", ()),
    }.items():
        require_apart(output, filter(None, paths), role)


def _prepare(
    job: Callable[[Options, Report], None], options: Options, last: Report, is_quiet: bool
) -> None:
    # The next run meets the same fault, if it lasts.
    with contextlib.closing(Terminal(False)) as terminal, contextlib.suppress(RefoldError):
        report = Report(terminal)
        report.warnings = last.warnings
        job(options._replace(dry_run=True, prepares=True), report)
        report.stop_clock()
        if not is_quiet:
            print(f"prepared for the next slide, {text.duration(report.seconds)}", file=sys.stderr)


def _run_once(
    arguments: argparse.Namespace,
    job: Callable[[Options, Report], None],
    has_bar: bool,
    options: Options,
    watched: Watched,
) -> Report:
    with contextlib.closing(Terminal(has_bar)) as terminal:
        report = Report(terminal, arguments.title, watched)
        job(options, report)
    report.stop_clock()
    if options.report:
        _write_report(options.report, report)
    if options.dry_run:
        summary.print_forecast(report)
    elif not arguments.quiet:
        summary.print_summary(report)
    return report


def _options(arguments: argparse.Namespace) -> Options:
    if arguments.jobs is not None and arguments.jobs < 1:
        raise UsageError(f"--jobs must be at least 1, not {arguments.jobs}")
    given = {name: value for name, value in vars(arguments).items() if name in Options._fields}
    if given.get("split_size") is not None:
        given["split_size"] = max(1, text.parse_size(arguments.split_size, "--split-size"))
    if given.get("deadline") is not None:
        given["deadline"] = text.parse_duration(arguments.deadline, "--deadline")
    given["device"] = device.chosen(arguments.device)
    return Options(**given)


def _write_report(path: str, report: Report) -> None:
    if not is_device(path):
        # The job may have made a file there.
        require_report(path)
    with cannot_write(f"the report {path}"), open_to_write(path) as file:
        file.write(json.dumps(report.as_dict(), indent=2).encode() + b"\n")
