"""Runs a job on a sample in several ways, and compares the answers.

With `P` for the sample and `r` for one of its records, a job that may be split and reused gives the
same answer for `P r r P r` at once, years from now, as for those pieces apart, today. That takes
three runs. A very quick job gets a fourth, on `P` over and over. More are made only to name the
cause of a difference, after a failure, or where `r` gives no output and so shows nothing.

Cost: the first round takes about 1% of the run's time, beside three start-ups. A job that is quick
gets larger samples, for as long as all rounds together stay under `_SECONDS`.
"""

import contextlib
import time
from collections.abc import Iterator, Sequence
from concurrent import futures
from typing import NamedTuple, Protocol

from refold.errors import InputChangedError, RefoldError, UncopyableError
from refold.probe.sample import MOST_RECORDS, Sample
from refold.probe.sandbox import Sandbox, Sandboxes
from refold.probe.verdict import Cause

Records = Sequence[bytes]

_SECONDS = 0.15
# The first round takes this share of one worker's records.
_SHARE = 1 / 200
# A job that fails on a few records may just need more.
_COUNTS_AFTER_FAILURE = 50, MOST_RECORDS
# A process whose clock is ahead can wait for years, on a deadline that the kernel holds against the
# true time. It gets so many seconds, and so many times the time of a run on half as many records.
_PATIENCE, _PATIENCE_FACTOR = 10.0, 20
# A job that is very quick also gets its sample over and over, within these bounds.
MOST_REPEATED, _MOST_REPEATS, REPEATED_BYTES, _REPEATED_SECONDS = 1 << 17, 64, 8 << 20, 0.1
# A run is fit to be repeated daily if it takes no more than this beyond the quickest.
_STORED_SECONDS = 0.05


class Subject(Protocol):
    """A job as the probe runs it. A result is the bytes that its task would store."""

    def run(self, context: bytes, records: Records, sandbox: Sandbox) -> bytes:
        """One task. It raises `RefoldError` if the job fails. Several may run at once."""

    def agree(self, whole: bytes, parts: Sequence[bytes], sandbox: Sandbox) -> bool:
        """Whether one task's result and those of several come to the same final answer."""

    def is_blank(self, context: bytes, result: bytes, sandbox: Sandbox) -> bool:
        """Whether it is what the job gives for no records."""


class SampleRun(NamedTuple):
    """One run of a task."""

    context: bytes
    records: Records
    result: bytes
    seconds: float


class TrialFinding(NamedTuple):
    """What a trial has found on one sample."""

    cause: Cause | None
    # Whether no record of the sample gave any output.
    is_blank: bool = False


class _FailedError(Exception):
    """A failure of the job on a sample."""


class _FinishFailedError(_FailedError):
    """A failure of the job's reducer or of its merge."""


class DecidedError(Exception):
    """The end of a trial, when no further run is needed or possible. A subject may raise it."""

    def __init__(self, cause: Cause) -> None:
        self.cause = cause


class Trial:
    """The runs of a job on samples.

    Unless it `tries_splits`, it only tells whether the job's answer stays the same.
    """

    def __init__(
        self, subject: Subject, sandboxes: Sandboxes, workers: int, tries_splits: bool
    ) -> None:
        self._subject, self._sandboxes = subject, sandboxes
        self._now, self._ahead = sandboxes.get(is_ahead=False), sandboxes.get(is_ahead=True)
        self._workers, self._tries_splits = workers, tries_splits
        self._deadline = time.perf_counter() + _SECONDS
        self._context = b""
        self._seconds_per_record = 0.0
        # Those under the true time.
        self._outcomes: list[SampleRun] = []
        # The size of the largest sample that was compared, and the last result that was blank.
        self.most_records, self.blank = 0, b""

    def judge(self, sample: Sample) -> TrialFinding:
        self._context = sample.context
        try:
            return self._rounds(sample)
        except DecidedError as error:
            return TrialFinding(error.cause)

    def judge_where_productive(self, context: bytes, first: Records, last: Records) -> TrialFinding:
        """For a job whose sample was blank. `first` and `last` are splits that gave output."""
        self._context = context
        try:
            found = [self._productive(first), self._productive(last[::-1])]
            if not (records := [record for record in found if record is not None]):
                return TrialFinding(None, is_blank=True)
            # One such record may change what becomes of the others, as a range's start does.
            around = [first[:1], records[:1], last[-1:]]
            if self._tries_splits and (cause := self._compare(around)[1]):
                return TrialFinding(cause)
            self._deadline = time.perf_counter() + _SECONDS
            return self._rounds(Sample(context, records * (MOST_RECORDS // 2), [], 0))
        except _FailedError:
            return TrialFinding(None, is_blank=True)
        except DecidedError as error:
            return TrialFinding(error.cause)

    def best_to_store(self, most_bytes: int) -> SampleRun | None:
        """The run that shows most, among those that cost little."""
        limit = min((one.seconds for one in self._outcomes), default=0.0) + _STORED_SECONDS
        cheap = [one for one in self._outcomes if one.seconds <= limit]
        small = [one for one in cheap if sum(map(len, [one.result, *one.records])) <= most_bytes]
        small = small or [one for one in cheap if len(one.records) == 1]
        return max(small, key=lambda one: (len(one.result), len(one.records)), default=None)

    def repeats(self, stored: SampleRun) -> bool:
        """Whether the job still gives what it gave."""
        self._context = stored.context
        try:
            return self._agree(self._run(stored.records), [stored.result])
        except (_FailedError, DecidedError):
            return False

    def _rounds(self, sample: Sample) -> TrialFinding:
        count = min(sample.size, max(2, int(sample.total * _SHARE / self._workers)))
        larger = [min(one, sample.size) for one in _COUNTS_AFTER_FAILURE]
        cause: Cause | None = None
        passed: SampleRun | None = None
        while True:
            start = time.perf_counter()
            try:
                passed, found = self._round(sample, count)
                cause, self.most_records = cause or found, count
            except _FailedError as error:
                # The job's own tasks will meet a bad record, and can say where it is.
                if passed:
                    break
                if (more := next((one for one in larger if one > count), None)) is None:
                    is_finish = isinstance(error, _FinishFailedError)
                    return TrialFinding(
                        Cause.FAILURE if is_finish else self._why_it_fails(sample.top)
                    )
                count = more
                continue
            now = time.perf_counter()
            spare = self._deadline - now - (now - start)
            more = min(sample.size, count + int(spare / max(self._seconds_per_record, 1e-9)))
            if more <= count or more < min(2 * count, sample.size):
                break
            count = more
        assert passed
        cause = cause or self._repeated(passed, sample.total)
        return TrialFinding(cause) if cause else self._check_filter(passed)

    def _repeated(self, passed: SampleRun, total: int) -> Cause | None:
        """This shows what needs many lines, such as `tail -n 20000` or a threshold on a count."""
        records, spare = passed.records, _REPEATED_SECONDS - passed.seconds
        if not (self._tries_splits and records):
            return None
        most = min(total, MOST_REPEATED, spare / max(self._seconds_per_record, 1e-9))
        times = min(most / len(records), REPEATED_BYTES / sum(map(len, records)), _MOST_REPEATS)
        if times < 3:
            return None
        with contextlib.suppress(_FailedError):
            # Where records give nothing, a count gets furthest if they are all alike.
            piece = [records[-1]] * len(records) if self._is_blank(passed.result) else records
            joined = [*piece] * int(times)
            if not self._agree(self._run(joined), [passed.result] * int(times)):
                self._require_steady(joined, self._run(joined, self._ahead))
                return Cause.SPLITS
        return None

    def _round(self, sample: Sample, count: int) -> tuple[SampleRun, Cause | None]:
        """The run on the sample, and whether splits matter. If the job fails on one arrangement of
        the records, it gets one that is more like its input."""
        top = sample.top[:count]
        first, second = top[: len(top) // 2], top[len(top) // 2 :]
        arrangements: list[list[Records]]
        if not self._tries_splits:
            arrangements = [[sample.some(count)], [top]]
        else:
            some, record = sample.some(count), sample.top[: -(-count // 2)][-1:]
            arrangements = [[a, b, b, a, b] for a, b in ((some, record), (top, second))]
            arrangements += [[first, second]] * bool(first)
        for pieces in arrangements[:-1]:
            try:
                return self._compare(pieces)
            except _FailedError:
                # No arrangement mends a failure on the input's own first records.
                self._run(top)
        return self._compare(arrangements[-1])

    def _compare(self, pieces: Sequence[Records]) -> tuple[SampleRun, Cause | None]:
        joined = [record for piece in pieces for record in piece]
        first, *others = {id(piece): piece for piece in pieces}.values()
        with futures.ThreadPoolExecutor(self._workers) as threads, self._killing_on_error():
            runs = {id(first): threads.submit(self._timed, first, self._now)}
            ahead = threads.submit(self._timed, joined, self._ahead)
            runs |= {id(piece): threads.submit(self._timed, piece, self._now) for piece in others}
            start = time.perf_counter()
            futures.wait([runs[id(first)]])
            patience = _PATIENCE + _PATIENCE_FACTOR * (time.perf_counter() - start)
            if futures.wait([ahead], patience).not_done:
                raise DecidedError(Cause.CLOCK)
        self._stop_at_connection()
        whole, parts = ahead.result(), [runs[id(piece)].result() for piece in pieces]
        quickest = min(one.seconds for one in (whole, *parts))
        self._seconds_per_record = max(whole.seconds - quickest, quickest / 100) / (len(first) or 1)
        if self._agree(whole.result, [part.result for part in parts]):
            return parts[0], None
        self._require_steady(joined, whole.result)
        return parts[0], Cause.SPLITS if len(pieces) > 1 else Cause.CHANCE

    def _require_steady(self, records: Records, ahead: bytes) -> None:
        """Raises unless the job gives today what it gave for `records` years from now."""
        if not self._agree(today := self._run(records), [ahead]):
            is_steady = self._agree(self._run(records), [today])
            raise DecidedError(Cause.CLOCK if is_steady else Cause.CHANCE)

    def _why_it_fails(self, top: Records) -> Cause:
        for sandbox, cause in (self._now, Cause.FAILURE), (self._ahead, Cause.CLOCK):
            try:
                whole = self._run(top, sandbox)
            except _FailedError:
                return cause
        with contextlib.suppress(_FailedError):
            self._require_steady(top, whole)
            return Cause.SPLITS if self._tries_splits else Cause.CHANCE
        return Cause.CHANCE

    def _check_filter(self, passed: SampleRun) -> TrialFinding:
        """A filter that also skips its first line shows that only on a line that it would keep."""
        try:
            if self._is_blank(passed.result):
                self.blank = passed.result
                return TrialFinding(None, is_blank=True)
            alike = [one for one in self._outcomes if one.context == self._context]
            singles = [one for one in alike if len(one.records) == 1]
            if not self._tries_splits or any(not self._is_blank(one.result) for one in singles):
                return TrialFinding(None)
            single = [record] if (record := self._productive(passed.records)) else []
            return TrialFinding(self._compare([single, single])[1])
        except _FailedError:
            return TrialFinding(None)

    def _productive(self, records: Records) -> bytes | None:
        """An early one of `records` that gives output, if they do."""

        def gives(some: Records) -> bool:
            return not self._is_blank(self._run([*some[:1], *some]))

        start, count = 0, 1
        while start < len(records) and not gives(records[start : start + count]):
            start, count = start + count, 8 * count
        some, is_sure = records[start : start + count], True
        while len(some) > 1:
            first, second = some[: len(some) // 2], some[len(some) // 2 :]
            some = first if (is_sure := gives(first)) else second
        if some and (is_sure or gives(some)):
            return some[0]
        # Output that no one record accounts for comes from several together.
        if self._tries_splits and not self._is_blank(self._run(records)):
            self._require_steady(records, self._run(records, self._ahead))
            raise DecidedError(Cause.SPLITS)
        return None

    def _run(self, records: Records, sandbox: Sandbox | None = None) -> bytes:
        try:
            return self._timed(records, sandbox or self._now).result
        finally:
            self._stop_at_connection()

    def _timed(self, records: Records, sandbox: Sandbox) -> SampleRun:
        start = time.perf_counter()
        with _failing():
            result = self._subject.run(self._context, records, sandbox)
        outcome = SampleRun(self._context, records, result, time.perf_counter() - start)
        self._outcomes += [outcome] * (sandbox is self._now)
        return outcome

    def _agree(self, whole: bytes, parts: Sequence[bytes]) -> bool:
        if parts == [whole]:
            return True
        try:
            with _failing(_FinishFailedError):
                return self._subject.agree(whole, parts, self._now)
        finally:
            self._stop_at_connection()

    def _is_blank(self, result: bytes) -> bool:
        with _failing():
            return self._subject.is_blank(self._context, result, self._now)

    def _stop_at_connection(self) -> None:
        if self._sandboxes.connection():
            raise DecidedError(Cause.CONNECTION)

    @contextlib.contextmanager
    def _killing_on_error(self) -> Iterator[None]:
        """Kills the sandboxes' processes, since the pool would wait for their threads."""
        try:
            yield
        except BaseException:
            self._now.close()
            self._ahead.close()
            raise


@contextlib.contextmanager
def _failing(kind: type[_FailedError] = _FailedError) -> Iterator[None]:
    try:
        yield
    except (InputChangedError, UncopyableError):
        raise
    except RefoldError:
        raise kind from None
