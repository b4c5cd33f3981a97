"""What all job commands share: their options, and the frame around a run."""

import argparse
import contextlib
import json
import sys
from collections.abc import Callable, Collection, Mapping
from typing import TYPE_CHECKING

from refold import text
from refold.cli import summary
from refold.cli.terminal import Terminal
from refold.errors import RefoldError
from refold.options import Options, Tracing, as_flag, flags_of, ignored_paths, options_from, strings
from refold.report.report import Report
from refold.run.driver import Driver
from refold.run.output import cannot_write, is_device, open_to_write
from refold.run.overwrite import require_apart, require_report
from refold.watch.watchlist import Watchlist

if TYPE_CHECKING:
    from refold.report.figures import Figures
    from refold.watch.ahead import Lookahead

_FLAGS = flags_of(Options) | flags_of(Tracing)


def add_option(add: Callable[..., object], name: str) -> None:
    """Add the flag of one field of `Options` or `Tracing`."""
    flag = _FLAGS[name]
    settings: dict[str, object] = {"metavar": flag.metavar}
    if not flag.metavar:
        settings = {"action": "store_true"}
    elif flag.read in (strings, ignored_paths):
        settings["action"] = "append"
    elif flag.choices:
        settings |= {"choices": flag.choices, "type": str.lower}
    add(*filter(None, (flag.short, as_flag(name))), help=flag.meaning, **settings)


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
    add = parser.add_argument_group("options of every job").add_argument
    for name in flags_of(Options):
        if name not in but_for:
            add_option(add, name)


def add_tracing_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("what the commands depend on").add_argument
    for name in flags_of(Tracing):
        add_option(add, name)


def add_output(add: Callable[..., object]) -> None:
    """Add `-o`. Its value is None for standard output."""
    meaning = "write there, not to standard output"
    add("-o", "--output", metavar="FILE", type=lambda p: None if p == "-" else p, help=meaning)


def warn(message: str) -> None:
    print(f"refold: warning: {message}", file=sys.stderr)


def run_job(
    arguments: argparse.Namespace,
    job: Callable[[Driver], object],
    prints_as_it_goes: bool = False,
    when_idle: Callable[[Options], None] = lambda _: None,
    looks_ahead: bool = False,
) -> None:
    """Under `--watch`, `when_idle` can prepare for the next run. A job that `looks_ahead` has a dry
    run with no effects, which then merges the files that will stay."""
    options = options_from(vars(arguments), as_flag)
    # A bar would be drawn through the output.
    has_bar = not (options.quiet or (prints_as_it_goes and sys.stdout.isatty()))
    _check_output(arguments)
    if options.report and not is_device(options.report):
        require_report(options.report)
    if not options.watch:
        _run_once(job, options, has_bar, arguments.title)
        return
    from refold.watch.ahead import Lookahead
    from refold.watch.loop import watch

    def run(watched: Watchlist) -> None:
        nonlocal options
        watched.ignore(filter(None, (options.report, getattr(arguments, "output", None))))
        ahead = Lookahead() if looks_ahead and not (options.dry_run or options.check) else None
        report = _run_once(job, options, has_bar, arguments.title, watched, ahead)
        options = options._replace(refresh=False)
        if ahead and ahead.has_slid and not watched.changed(watched.look()):
            _prepare(job, options, report.aside(), Lookahead(prepares=True))
        when_idle(options)

    watch(run, options.quiet)


def _check_output(arguments: argparse.Namespace) -> None:
    """The output must be no other file that the command line names."""
    given = vars(arguments)
    if not (output := given.get("output")) or is_device(output):
        return
    for role, paths in {
        "the report": [given.get("report")],
        "the script": [given.get("file")],
        "a file of --depends": given.get("depends") or (),
    }.items():
        require_apart(output, filter(None, paths), role)


def _prepare(
    job: Callable[[Driver], object], options: Options, report: Report, ahead: "Lookahead"
) -> None:
    # The next run meets the same fault, if it lasts.
    with contextlib.suppress(RefoldError):
        driver = Driver(options._replace(dry_run=True), report, lookahead=ahead)
        with contextlib.closing(driver):
            job(driver)
        if not options.quiet:
            seconds = text.duration(report.figures().seconds)
            print(f"prepared for the next slide, {seconds}", file=sys.stderr)


def _run_once(
    job: Callable[[Driver], object],
    options: Options,
    has_bar: bool,
    title: str,
    watched: Watchlist | None = None,
    ahead: "Lookahead | None" = None,
) -> Report:
    with contextlib.closing(Terminal(has_bar)) as terminal:
        report = Report(terminal, title)
        with contextlib.closing(Driver(options, report, watched, ahead)) as driver:
            job(driver)
    figures = report.figures()
    if options.report:
        _write_report(options.report, figures)
    if options.dry_run:
        summary.print_forecast(figures)
    elif not options.quiet:
        summary.print_summary(figures)
    return report


def _write_report(path: str, figures: "Figures") -> None:
    if not is_device(path):
        # The job may have made a file there.
        require_report(path)
    with cannot_write(f"the report {path}"), open_to_write(path) as file:
        file.write(json.dumps(vars(figures), indent=2).encode() + b"\n")
