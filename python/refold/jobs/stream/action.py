"""One run of a Hadoop Streaming job, from its settings to its output folder."""

import functools
import os

from refold._core import digest
from refold.errors import RefoldError, UsageError
from refold.inputs.paths import Selection, SubfolderError
from refold.inputs.place import Found
from refold.jobs.stream.prepared import Prepared
from refold.jobs.stream.settings import RECURSIVE, Settings
from refold.options import Options, Tracing
from refold.probe import net
from refold.report.report import Report
from refold.run.driver import Attempt, attempt_until_done
from refold.run.output import own_paths
from refold.run.part_files import Output
from refold.run.record import RunRecord


def run_stream(settings: Settings, tracing: Tracing, options: Options, report: Report) -> None:
    attempt_until_done(functools.partial(_attempt, settings, tracing), options, report)


def _attempt(settings: Settings, tracing: Tracing, attempt: Attempt) -> None:
    options, output = attempt.options, Output(settings.output)
    if options.report and os.path.dirname(os.path.realpath(options.report)) == output.path:
        raise UsageError("--report is inside -output, which is replaced whole. Name another place.")
    own = own_paths(output.path, attempt)
    prepare = functools.partial(Prepared, settings, tracing, own)

    files = _inputs(settings, output, own, attempt)
    present = output.files()
    if not files:
        attempt.report.warn(f"there are no files in {', '.join(settings.inputs)}")
    prepared = prepare(attempt)
    name = digest(b"stream", ascii((os.getcwd(), settings.inputs, settings.map)).encode())
    record = RunRecord(attempt, name, settings, files, prepared.identities)
    stands = all(net.allows_reuse(one, tracing, attempt.cache) for one in prepared.identities)
    if stands and record.serve(present):
        return

    # A run with nothing to do never pays for importing the engine.
    from refold.jobs.stream.compute import computation

    with computation(prepared, name) as work:
        work.compute(files, {})
        if options.dry_run:
            return
        if options.check:
            from refold.jobs.stream.check import check

            check(work, files, prepare)
        with output.replacing() as folder:
            work.write(folder)
        if all(identity.is_reusable for identity in prepared.identities):
            record.save(output.files(), work.run.input.settled)
        work.run.commit()


def _inputs(
    settings: Settings, output: Output, own: tuple[str, ...], attempt: Attempt
) -> list[Found]:
    if output.path == os.getcwd():
        raise UsageError("-output is the working folder. Name a folder of its own.")
    selection = Selection(settings.inputs, settings.recursive, (".", "_"), own)
    try:
        files = attempt.report.watched.select(selection, attempt.places)
    except SubfolderError as error:
        raise RefoldError(f"{error}\nTo read subfolders too, add -D {RECURSIVE}=true.") from None
    if output.path in map(os.path.realpath, {os.path.dirname(found.path) for found in files}):
        raise UsageError(f"-output {settings.output} holds the job's own input. Name another.")
    return files
