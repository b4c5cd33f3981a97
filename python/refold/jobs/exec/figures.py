"""What the report says of a program's run, or of the run that would be."""

from refold import text
from refold.jobs.exec.files import ProgramInputs
from refold.jobs.exec.journal import Journal
from refold.jobs.exec.record import SpanRecord
from refold.options import Options
from refold.report.counts import Counts, Forecast
from refold.report.report import Report

_FIRST = "the program has no record for these arguments"


def note_native(report: Report, reason: str) -> None:
    report.forgo_reuse()
    report.state(spans=0)
    report.note_reason(f"it runs natively, because {reason}")


def note_unrecorded(report: Report, journal: Journal, processor_seconds: float) -> None:
    """A run may reuse every span that was recorded, and still do most of the work."""
    rest = processor_seconds - (journal.work - journal.saved) / 1e9
    if journal.saved and "released" not in journal.said and rest > max(0.2, journal.work / 1e9):
        report.note_reason(
            f"{text.duration(rest)} of processor time went on spans that are not recorded"
        )


def count(
    report: Report,
    journal: Journal,
    last: SpanRecord,
    files: ProgramInputs,
    options: Options,
    seconds: float,
) -> None:
    """`seconds` are those of the run so far."""
    spans, released = journal.spans, journal.said.get("released")
    # What a span reads is mostly copies of the input, so the input's bytes are shared out by that.
    read = sum(span.bytes_read for span in spans)
    reused = 0 if released else read - sum(spans[n].bytes_read for n in journal.computed)
    gain = (journal.saved - journal.cost) / options.threads
    counts = Counts(
        input_bytes=files.size,
        computed_bytes=files.size - files.size * reused // max(1, read),
        tasks_run=len(journal.computed),
        tasks_reused=len(spans) - len(journal.computed),
        seconds_from_scratch=max(0.0, seconds + gain / 1e9),
    )
    report.add(counts, [read[1:] for read in journal.reads if read.span in journal.computed])
    report.state(spans=len(spans))
    files.explain()
    if not spans:
        return note_native(report, released or "it never had two threads at once")
    if options.refresh:
        report.explain("--refresh was given")
    elif journal.code != last.code:
        other = "the program, one of its libraries or the processor has changed"
        report.explain(_FIRST if last.code is None else other)
    for place, missed in journal.missed.most_common():
        report.explain(f"what {text.counted(missed, 'span')} read had changed, in {place}")
    if released:
        report.note_reason(f"it went on natively, because {released}")
    elif journal.computed:
        report.explain_if_unexplained("some spans were not in the record")
    return None


def foresee(report: Report, last: SpanRecord, files: ProgramInputs, objection: str | None) -> None:
    if objection:
        note_native(report, objection)
    if objection or last.code is None:
        report.explain(*[_FIRST] * (not objection))
        return report.foresee(Forecast(seconds=None))
    files.compare()
    inputs = files.explain()
    report.add(Counts(input_bytes=(total := sum(seen.size for seen in inputs.values()))))
    hit = {
        span
        for span, path, start, end in last.reads
        if any(first < end and start < stop for first, stop in files.changed.get(path, [(0, end)]))
    }
    size = sum(read.end - read.start for read in last.reads if read.span in hit)
    seconds = sum(last.spans[number].nanoseconds for number in hit) / 1e9
    # Where the bytes of a file that is not mapped end up, only a run can tell.
    mapped = {read.path for read in last.reads}
    changed = (path for path, one in inputs.items() if files.before.get(path) != one.content)
    copied = [inputs[path].size for path in changed if path not in mapped]
    if hit or copied:
        report.note("a span that reads what another has computed may run again too")
    size = min(total, size + sum(copied))
    return report.foresee(Forecast(len(hit), size, None if copied else seconds))
