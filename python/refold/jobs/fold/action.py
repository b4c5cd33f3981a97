"""One call of `refold.fold`."""

import contextlib
import functools
import os
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from refold import text
from refold._core import digest
from refold.errors import RefoldError, UncopyableError
from refold.functions import compare, failure, merger, values
from refold.functions.fingerprint import changed_parts
from refold.functions.merging import merged
from refold.functions.shipment import Member, ship_together
from refold.functions.workers import Workers
from refold.inputs.place import Found
from refold.inputs.source import Piece
from refold.jobs.fold.input import Input, data_of, input_of, subject_of
from refold.jobs.fold.job import FoldJob
from refold.jobs.fold.probing import FoldProbe
from refold.jobs.fold.total import Total
from refold.options import Options, Tracing
from refold.probe.probe import heed, note_observed
from refold.probe.verdict import Cause, Verdict
from refold.report.report import Report
from refold.run import check
from refold.run.choice import executor_for
from refold.run.driver import Attempt, attempt_until_done
from refold.run.run import Run

_CAUSES = "where splits fall (as pandas' guess at a column's type does, unless it gets dtype=)"
# Below this size, workers are started only as tasks need them.
_WORTH_ALL_WORKERS = 1 << 20
# In the caller's process nothing is gained by splits, and nothing has shown them to be safe.
_LIMIT_IN_CALLER = 64 << 20
_DEPENDS_ON_SPLITS = """the value of this fold changes with where its input is split.
map gets any run of lines, and merge must make of two results what map gives for both runs together.
If map skips or reads a header line, add header=True, which starts every split with it.
If map guesses the types of columns, as pandas does, give it dtype=.
If the value may vary, as an estimate or a list of one result for each split does, add
ignore_splits=True."""


class Request(NamedTuple):
    patterns: tuple[str, ...]
    map: Callable[[bytes], Any]
    merge: Callable[[Any, Any], Any]
    header: bool | int
    tracing: Tracing


def run_fold(request: Request, options: Options, report: Report) -> Any:
    with failure.as_raised():
        return attempt_until_done(_Fold(request).attempt, options, report)


class _StaysError(Exception):
    """The functions must run in the caller's process. The message says why."""


class _Fold:
    def __init__(self, request: Request) -> None:
        self._request = request
        self._shipped: list[Member] = []
        # If set, why the functions cannot leave this process.
        self._obstacle: str | None = None
        self._sizes: Mapping[str, int] = {}
        try:
            self._shipped = ship_together({"map": request.map, "merge": request.merge})
        except UncopyableError as error:
            self._obstacle = str(error)
        self._parts = {
            f"{label}{' in merge' * at}": part
            for at, shipment in enumerate(self._shipped)
            for label, part in shipment.fingerprint.parts.items()
        }

    def attempt(self, attempt: Attempt) -> Any:
        request, report, own = self._request, attempt.report, (attempt.cache.own_folder(),)
        select = report.watched.select_flat
        files = [one for each in request.patterns for one in select(each, attempt.places, own)]
        if not files:
            report.warn(f"there are no files in {text.some(request.patterns) or 'the input'}")
        self._sizes = {}
        value = self._compute(files, attempt)
        if attempt.options.check and not attempt.options.dry_run:
            with check.from_scratch(attempt) as fresh:
                compare.require_same(value, self._compute(files, fresh), "the value", _CAUSES)
            report.notes.append(check.PASSED)
        return value

    def _name(self) -> bytes:
        """A script may fold the same files several times, and lambdas all have one name."""
        function = getattr(self._request.map, "__qualname__", "")
        code = self._parts.get("a lambda") if function.endswith("<lambda>") else None
        return digest(
            b"fold", ascii((os.getcwd(), self._request.patterns, function, code)).encode()
        )

    def _compute(self, files: Sequence[Found], attempt: Attempt) -> Any:
        with contextlib.closing(executor_for(attempt.options)) as executor:
            run = Run(self._name(), attempt, executor)
            sources = run.input.scan(files, self._sizes)
            self._sizes = {source.path: source.size for source in sources}
            given = input_of(sources, self._request.header, run)
            if given.root and not self._obstacle:
                try:
                    with contextlib.closing(Total(self._request.merge)) as total:
                        self._in_workers(given, run, total)
                        return _finish(run, total.value)
                except (UncopyableError, _StaysError) as error:
                    self._obstacle = str(error)
            paths = self._in_this_process(given, attempt)
            return _finish(run, functools.partial(merged, self._request.merge, paths))

    def _in_workers(self, given: Input, run: Run, total: Total) -> None:
        attempt, (map, merge) = run.attempt, self._shipped
        workers = Workers(self._request.tracing, (attempt.cache.own_folder(),), attempt, True)
        with workers.serving(run.executor):
            job = FoldJob(map, merge, workers, attempt, given.shares_splits)
            if code := changed_parts(run.exchange("parts", self._parts), self._parts):
                job.identity.reasons = []
            use, function = (self._request.patterns, self._request.header), self._request.map
            probe = FoldProbe(function, self._shipped, job, given, use, workers, attempt)
            _heed(verdict := probe.verdict(), job, attempt.report)
            if job.identity.is_new and not attempt.options.dry_run:
                # Otherwise the first split would be timed with the imports, and all be too large.
                is_large = attempt.report.input_bytes > _WORTH_ALL_WORKERS
                # A cluster's first worker gets that split, and need not wait for the others.
                run.each(
                    [job.start_up] * (run.workers if is_large and not run.executor.is_remote else 1)
                )
            run.evaluate(given.root, job, "", run.input.changes._replace(code=code), total.deliver)
            if verdict.blank:
                _heed(probe.sharpened(), job, attempt.report)
            note_observed(job.identity, self._request.tracing, attempt.report)
            if not run.keeps_identity(job.merger.identity, "merge") and not (run.is_first or code):
                attempt.report.explain(*job.merger.identity.reasons)
            job.merger.identity.confirm()
            if not attempt.options.dry_run:
                job.merger.identity.save()

    def _in_this_process(self, given: Input, attempt: Attempt) -> list[str]:
        options, report = attempt.options, attempt.report
        limit = options.split_size or _LIMIT_IN_CALLER
        splits: list[Sequence[Piece]]
        splits = [node.pieces() for file in given.files for node in file.splits(limit)] or [()]
        if self._obstacle:
            report.incremental, report.split_limit = False, limit
            report.explain(self._obstacle)
            problem, *advice = self._obstacle.split("\n")
            report.warn(
                ". ".join([f"{problem}, so map runs on one core, and nothing is reused", *advice])
            )
        if options.dry_run:
            report.foresee(len(splits), report.input_bytes, None)
            return []
        paths = [attempt.cache.scratch.new_path() for _ in splits]
        for split, path in zip(splits, paths, strict=True):
            data, size = data_of(split), sum(piece.size for piece in split)
            with failure.blaming(functools.partial(subject_of, split)):
                stored = values.dumps(self._request.map(data))
            with open(path, "wb") as file:
                file.write(stored)
            report.count_task(size, size)
        return paths


def _heed(verdict: Verdict, job: FoldJob, report: Report) -> None:
    """A job that cannot be reused runs where a plain call would, with the caller's seeds."""
    if verdict.cause is Cause.SPLITS:
        raise RefoldError(_DEPENDS_ON_SPLITS)
    if verdict.cause is Cause.FAILURE:
        # It may crash its process. A task then says on which lines it fails.
        heed(verdict, "function", "nothing is reused", [job.identity], report)
    elif verdict.cause is Cause.CONNECTION:
        advice = "If its connections do not matter, add ignore_network=True"
        raise _StaysError(f"the function {verdict.cause} {verdict.place}\n{advice}")
    elif verdict.cause:
        raise _StaysError(f"the function {verdict.cause} {verdict.place}".rstrip())


def _finish(run: Run, value: Callable[[], Any]) -> Any:
    if run.attempt.options.dry_run:
        return None
    run.commit()
    with failure.blaming(lambda: merger.SUBJECT):
        return value()
