"""The probe of a Hadoop job. Its subject is the whole job, with one reducer."""

import contextlib
import pickle
from collections.abc import Iterator, Sequence
from pathlib import Path

from refold.cache.result import Result
from refold.engine.job import Job
from refold.inputs.source import Piece
from refold.inputs.tree import Node, Split
from refold.jobs.hadoop import tasks
from refold.jobs.hadoop.answer import JobAnswer, user_counters
from refold.jobs.hadoop.prepared import PreparedHadoopJob
from refold.jobs.hadoop.side import TaskError
from refold.jobs.hadoop.splitting import JobInput, LinesContext
from refold.jobs.hadoop.submission import DeclinedError
from refold.jobs.hadoop.tasks import MapTasks
from refold.probe.numbers import is_close
from refold.probe.probe import Probe
from refold.probe.sample import Sample, may_be_parted, samples_of
from refold.probe.sandbox import Sandbox
from refold.probe.verdict import Cause, Verdict
from refold.run.run import Run

_LONGEST_CAUSE = 300
# Of an input that is no text, the job gets so many records from the start of its first split.
_OWN_RECORDS = 1000
# Lines lie so far into their file, since a mapper may rightly treat its first in another way.
_OFFSET = 1 << 20


class HadoopProbe:
    """The probe of one job. Only a job on text can be found to depend on its splits."""

    def __init__(self, prepared: PreparedHadoopJob, given: JobInput, run: Run) -> None:
        self._prepared, self._input = prepared, given
        job, self._kinds = prepared.job, given.kinds()
        # Pig draws the sample for an ORDER at random, and any sample gives the same rows.
        self._is_needed = bool(job.splits) and job.settings.get("pig.job.feature") != "SAMPLER"
        files = [file for kind in self._kinds for file in kind]
        tries_splits = any(may_be_parted(one, run.options.split_size) for one in files)
        tries_splits |= len(files) > 1 and job.has_combiner
        self._subject = _JobSubject(prepared)
        services = prepared.session.sandboxes, run.cache, run.options, run.report
        use = sorted({one.for_lines or b"" for one in job.splits})
        self._probe = Probe(
            self._subject, prepared.identities, use, tries_splits, *services, bool(files)
        )

    def known(self) -> Verdict:
        return self._probe.known()

    def verdict(self) -> Verdict:
        if not self._is_needed:
            return Verdict()
        size = sum(file.size for kind in self._kinds for file in kind)
        verdict = self._probe.verdict(size, self._samples)
        if self._subject.looks:
            self._prepared.note_looks(self._subject.looks)
        if verdict.cause is Cause.FAILURE and self._subject.failure:
            raise DeclinedError.since(
                f"it fails on a sample of its input ({self._subject.failure})"
            )
        return verdict

    def after_blank_sample(self, root: Node, job: Job) -> Verdict:
        return self._probe.after_blank_sample(root, job, _lines) if self._kinds else Verdict()

    def _samples(self) -> list[Sample]:
        samples = samples_of(self._kinds, _lines)
        if not samples:
            self._subject.own_split = self._input.first_own_split()
        return samples or [Sample(b"", [b""], [], 1)]


def _lines(piece: Piece) -> list[bytes]:
    return [line + b"\n" for line in piece.read().splitlines()] if piece.context else []


class _JobSubject:
    """A job as the probe's subject. A result is the map task's, with the answer from it."""

    def __init__(self, prepared: PreparedHadoopJob) -> None:
        self._prepared = prepared
        # It stands for a sample without a context.
        self.own_split = Split[Piece]((), b"")
        self.looks: set[str] = set()
        self.failure: str | None = None

    def run(self, context: bytes, records: Sequence[bytes], sandbox: Sandbox) -> bytes:
        with self._noting_failure():
            return self._run(context, records, sandbox)

    @contextlib.contextmanager
    def _noting_failure(self) -> Iterator[None]:
        try:
            yield
        except (TaskError, DeclinedError) as error:
            causes = [line for line in str(error).splitlines() if not line.startswith("\t")]
            self.failure = causes[-1].removeprefix("Caused by: ")[:_LONGEST_CAUSE]
            raise

    def _run(self, context: bytes, records: Sequence[bytes], sandbox: Sandbox) -> bytes:
        mapping = self._mapping(sandbox)
        if context:
            template, path = LinesContext.decoded(context)
            mapped = mapping.map_lines(template, path or "/", _OFFSET, b"".join(records), str)
        else:
            mapped = mapping.map_own(self.own_split.detail, self.own_split, _OWN_RECORDS)
        if context and not (mapped.size or user_counters(mapped.notes["counters"])):
            return b""
        return pickle.dumps(
            (self._answer([mapped], sandbox), Path(mapped.path).read_bytes(), mapped.notes)
        )

    def agree(self, whole: bytes, parts: Sequence[bytes], sandbox: Sandbox) -> bool:
        with self._noting_failure():
            return self._agree(whole, parts, sandbox)

    def _agree(self, whole: bytes, parts: Sequence[bytes], sandbox: Sandbox) -> bool:
        loaded = [pickle.loads(part) for part in parts if part]
        if not (whole and loaded):
            return not (whole or loaded)
        wanted = pickle.loads(whole)[0]
        if len(parts) == 1:
            return is_close(wanted, loaded[0][0])
        results = [self._restored(data, notes, sandbox) for _, data, notes in loaded]
        if not is_close(wanted, self._answer(results, sandbox)):
            return False
        if not self._prepared.job.has_combiner or any(one.notes["files"] for one in results):
            return True
        return is_close(wanted, self._answer([self._mapping(sandbox).merge(results)], sandbox))

    def is_blank(self, context: bytes, result: bytes, sandbox: Sandbox) -> bool:
        return not result

    def _mapping(self, sandbox: Sandbox) -> MapTasks:
        return MapTasks(
            self._prepared.side(self._prepared.mapper, sandbox),
            self._prepared.job.for_lines,
            frozenset(),
            self.looks,
        )

    def _restored(self, data: bytes, notes: dict[str, object], sandbox: Sandbox) -> Result:
        Path(path := self._mapping(sandbox).side.scratch.new_path()).write_bytes(data)
        return Result.of(path, notes)

    def _answer(self, mapped: Sequence[Result], sandbox: Sandbox) -> bytes:
        side = self._prepared.side(self._prepared.identities[-1], sandbox)
        partition = tasks.partitions_of(mapped, min(self._prepared.job.reducers, 1))
        reduced = [tasks.reduce(side, partition.pieces())] if partition else []
        files = sorted(JobAnswer(mapped, reduced).comparable_files(side).items())
        contents = ((name, Path(path).read_bytes()) for name, path in files)
        return b"".join(name.encode() + b"\n" + data for name, data in contents if data)
