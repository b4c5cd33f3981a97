"""The probe of a Hadoop Streaming job: its map side and its reducer as subjects."""

import contextlib
import functools
import re
from collections.abc import Sequence

from refold import _core
from refold.cache.result import Result
from refold.cache.scratch import memory_file
from refold.cache.store import Cache
from refold.engine.executor import Executor, each
from refold.engine.job import Job
from refold.inputs import quoted
from refold.inputs.head import LINES
from refold.inputs.source import Piece
from refold.inputs.tree import Node
from refold.jobs.stream.command import Facilities, StreamCommand, task_variables
from refold.jobs.stream.job import MapSideTask
from refold.jobs.stream.prepared import PreparedJob
from refold.jobs.stream.reduce import ReduceSideTask
from refold.options import Options
from refold.probe.numbers import is_close
from refold.probe.probe import Probe, apply_verdict
from refold.probe.sample import MOST_RECORDS, Sample, by_kind, may_be_parted, samples_of
from refold.probe.sandbox import Sandbox, Sandboxes
from refold.probe.trial import MOST_REPEATED, REPEATED_BYTES
from refold.probe.verdict import Cause, Verdict
from refold.report.report import Report
from refold.run.output import write_all
from refold.serialize import Callback
from refold.shuffle.runs import SortedRun

# awk and printf's %g round to six digits, after which a sum of floats may look like a whole number.
_ROUNDED, _PRECISE = re.compile(rb"\t.*(\d\.\d|\b\d{6}0*\b)"), re.compile(rb"\.\d{8}")


class JobProbe:
    """The probes of one job: of its map side over `files`, and of its reducer."""

    def __init__(
        self,
        prepared: PreparedJob,
        facilities: Facilities,
        files: Sequence[Node],
        cache: Cache,
        options: Options,
        report: Report,
    ) -> None:
        self._prepared, self._facilities, self._files = prepared, facilities, files
        self._sandboxes, self._report = Sandboxes(prepared.tracing), report
        self._services = self._sandboxes, cache, options, report
        settings = prepared.settings
        parted = (one for one in files if one.size > settings.min_split)
        tries_splits = any(may_be_parted(one, options.split_size) for one in parted)
        # Files may then share a split, or a merge.
        tries_splits |= len(files) > 1 and bool(
            settings.map.combiner or not settings.map.sees_paths
        )
        subject, use = _MapSideSubject(prepared, facilities), (settings.inputs, settings.reduce)
        self._probe = Probe(subject, prepared.identities, use, tries_splits, *self._services)

    def known(self) -> Verdict:
        return self._applied(self._probe.known())

    def verdict(self) -> Verdict:
        with contextlib.closing(self._sandboxes):
            size = sum(file.size for file in self._files)
            return self._applied(self._probe.verdict(size, self._samples))

    def after_blank_sample(self, root: Node, job: Job) -> Verdict:
        with contextlib.closing(self._sandboxes):
            return self._applied(self._probe.after_blank_sample(root, job, _lines))

    def check_reducer(
        self, partition: Sequence[Result], reducing: ReduceSideTask, executor: Executor
    ) -> None:
        """Its output is not reused unless it stays the same. It gets its partition whole anyway."""

        def samples() -> list[Sample]:
            [top] = each([functools.partial(reducing.top_of, partition)], executor)
            lines = top.splitlines(keepends=True)[:MOST_RECORDS]
            return [Sample(b"", lines, [], len(lines) * size // (len(b"".join(lines)) or 1))]

        identity = self._prepared.identities[-1]
        size = sum(result.notes["totals"][1] for result in partition)
        subject = _ReducerSubject(self._prepared, self._facilities)
        use = self._prepared.settings.inputs
        probe = Probe(subject, [identity], use, False, *self._services)
        with contextlib.closing(self._sandboxes):
            verdict = probe.verdict(size, samples)
        apply_verdict(verdict, "reducer", "its output is not reused", [identity], self._report)

    def _samples(self) -> list[Sample]:
        return samples_of(by_kind(self._files, lambda path: re.sub(rb"\d+", b"", path)), _lines)

    def _applied(self, verdict: Verdict) -> Verdict:
        outcome = "each mapper gets a whole file"
        if not self._prepared.settings.map.sees_paths:
            outcome = "one mapper gets all the input"
        if verdict.cause is not Cause.SPLITS:
            outcome += ", and nothing is reused"
        apply_verdict(verdict, "job", outcome, [self._prepared.map_identity], self._report)
        return verdict


def _lines(piece: Piece) -> list[bytes]:
    """As a mapper gets them, for which a CR ends a line too."""
    records = quoted.records_in(piece, LINES)
    return [b"\n".join([*record.splitlines(), b""]) for record in records]


def _confined(facilities: Facilities, sandbox: Sandbox) -> Facilities:
    return facilities._replace(launcher=sandbox, relay=Callback(lambda _: None))


class _ReducerSubject:
    """The reducer as the probe's subject."""

    def __init__(self, prepared: PreparedJob, facilities: Facilities) -> None:
        self._prepared, self._facilities = prepared, facilities

    def run(self, context: bytes, records: Sequence[bytes], sandbox: Sandbox) -> bytes:
        notes = sandbox.notes_for(self._prepared.identities[-1])
        reducer = StreamCommand.of(
            "reducer", self._prepared, notes, _confined(self._facilities, sandbox)
        )
        feed = functools.partial(write_all, data=b"".join(records))
        lenient = reducer._replace(may_find_nothing=True)
        return lenient.run(task_variables(0), feed, lambda pipe: pipe.read(), str)[0]

    def agree(self, whole: bytes, parts: Sequence[bytes], sandbox: Sandbox) -> bool:
        return whole == b"".join(parts)

    def is_blank(self, context: bytes, result: bytes, sandbox: Sandbox) -> bool:
        return False


class _MapSideSubject:
    """The mapper and the combiner as the probe's subject. A result is a sorted run."""

    def __init__(self, prepared: PreparedJob, facilities: Facilities) -> None:
        self._prepared, self._facilities, self._settings = prepared, facilities, prepared.settings
        self._scratch = facilities.scratch
        self._records = _core.Records(self._settings.map.comparator, self._scratch.path)

    def run(self, context: bytes, records: Sequence[bytes], sandbox: Sandbox) -> bytes:
        given = b"".join(records)
        result = self._task(sandbox).map_with(context, lambda pipe: write_all(pipe, given), str)
        with open(result.path, "rb") as file:
            return file.read()

    def agree(self, whole: bytes, parts: Sequence[bytes], sandbox: Sandbox) -> bool:
        ours, theirs = self._saved([whole]), self._saved(parts)
        if (our_text := self._text(ours)) == (their_text := self._text(theirs)):
            return True
        if not self._settings.reduce.partitions:
            return False
        text, times, wanted = our_text + their_text, 1, self._reduced(ours, sandbox)
        if not wanted:
            # A reducer that keeps only large counts shows a difference only on many more records.
            times = max(1, min(2 * MOST_REPEATED // text.count(b"\n"), REPEATED_BYTES // len(text)))
            wanted = self._reduced(ours, sandbox, times)
        is_rounded = bool(_ROUNDED.search(text) and not _PRECISE.search(text))
        is_wanted = functools.partial(is_close, wanted, is_rounded=is_rounded)
        if not is_wanted(self._reduced(theirs, sandbox, times)):
            return False
        if not self._settings.map.combiner or len(parts) == 1:
            return True
        # The engine may also run the combiner on its own output.
        out = self._scratch.new_path()
        merged = SortedRun(out, *_core.merge_runs(theirs, self._scratch.path, out))
        again = [self._task(sandbox).combine(merged, str)[0].path]
        return self._text(again) == our_text or is_wanted(self._reduced(again, sandbox, times))

    def is_blank(self, context: bytes, result: bytes, sandbox: Sandbox) -> bool:
        return not self._text(self._saved([result]))

    def _task(self, sandbox: Sandbox) -> MapSideTask:
        notes = sandbox.notes_for(self._prepared.map_identity)
        task = MapSideTask.of(self._prepared, notes, _confined(self._facilities, sandbox))
        combiner = task.combiner and task.combiner._replace(may_find_nothing=True)
        return task._replace(mapper=task.mapper._replace(may_find_nothing=True), combiner=combiner)

    def _saved(self, results: Sequence[bytes]) -> list[str]:
        paths = [self._scratch.new_path() for _ in results]
        for path, result in zip(paths, results, strict=True):
            with open(path, "wb") as file:
                file.write(result)
        return paths

    def _text(self, runs: Sequence[str]) -> bytes:
        """What a reducer gets, or in a job without one the output."""
        side = self._settings.reduce
        with memory_file() as file:
            if side.partitions:
                self._records.feed(runs, side.input_separator, file)
            else:
                _core.write_lines(runs, file)
            file.seek(0)
            return file.read()

    def _reduced(self, runs: Sequence[str], sandbox: Sandbox, times: int = 1) -> bytes:
        """A command gets each record so many `times`."""
        if self._settings.reduce.reducer:
            records = [line * times for line in self._text(runs).splitlines(keepends=True)]
            return _ReducerSubject(self._prepared, self._facilities).run(b"", records, sandbox)
        if not self._settings.map.aggregate:
            return self._text(runs)
        self._records.report_aggregates(runs, b"\t", out := self._scratch.new_path())
        with memory_file() as file:
            _core.write_lines([out], file)
            file.seek(0)
            return file.read()
