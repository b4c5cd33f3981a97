"""What all job commands share: their options, and the frame around a run."""

import argparse
import contextlib
import json
import sys
from collections.abc import Callable, Collection, Mapping

from refold import text
from refold.cli import summary
from refold.cli.terminal import Terminal
from refold.errors import RefoldError
from refold.options import Options, Tracing, as_flag, flags_of, options_from, strings
from refold.report.report import Report
from refold.run.output import Sink, cannot_write, is_device, open_to_write
from refold.run.overwrite import require_apart, require_report
from refold.watch.watchlist import Watched


def add_option(add: Callable[..., object], name: str) -> None:
    """Add the flag of one field of `Options` or `Tracing`."""
    flag = (flags_of(Options) | flags_of(Tracing))[name]
    settings: dict[str, object] = {"metavar": flag.metavar}
    if not flag.metavar:
        settings = {"action": "store_true"}
    elif flag.read is strings:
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


def tracing(arguments: argparse.Namespace) -> Tracing:
    return options_from(vars(arguments), as_flag).tracing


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
    options = options_from(vars(arguments), as_flag)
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
        "a file of --depends": given.get("depends") or (),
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


def _write_report(path: str, report: Report) -> None:
    if not is_device(path):
        # The job may have made a file there.
        require_report(path)
    with cannot_write(f"the report {path}"), open_to_write(path) as file:
        file.write(json.dumps(report.as_dict(), indent=2).encode() + b"\n")
