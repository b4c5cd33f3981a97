"""The front end of `refold.fold`."""

import contextlib
import functools
import os
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from refold import text
from refold.cache.keys import key_of
from refold.engine.executor import each
from refold.errors import RefoldError, UncopyableError
from refold.functions import compare, failure, merger, values
from refold.functions.merging import merged
from refold.functions.pool import FIXED_VARIABLES, ProcessPool
from refold.functions.shipment import ShipmentMember, ship_together
from refold.inputs.place import Found
from refold.inputs.tree import Node, Split
from refold.jobs.fold.frames import taking_arrow
from refold.jobs.fold.input import FoldInput, splits_within_files, subject_of
from refold.jobs.fold.job import FoldFunction, fold_job
from refold.jobs.fold.probing import FoldProbe
from refold.jobs.fold.total import FinalMerge
from refold.probe.probe import apply_verdict, note_observed
from refold.probe.verdict import Cause, Verdict
from refold.report.counts import Counts, Forecast
from refold.run.action import SAME_FROM_SCRATCH, FrontEnd
from refold.run.changes import Label
from refold.run.run import Run

_CAUSES = "where splits fall (as pandas' guess at a column's type does, which table= avoids)"
# Below this size, workers are started only as tasks need them.
_WORTH_ALL_WORKERS = 1 << 20
# In the caller's process nothing is gained by splits, and nothing has shown them to be safe.
_LIMIT_IN_CALLER = 64 << 20
_DEPENDS_ON_SPLITS = """the value of this fold changes with where its input is split.
map gets any run of lines, and merge must make of two results what map gives for both runs together.
If map skips or reads a header line, add header=True, which starts every split with it.
If map guesses the types of columns, as pandas.read_csv does, add table='pandas': map then gets a
table with the types of the whole input.
If the value may vary, as an estimate or a list of one result for each split does, add
ignore_splits=True."""


class FoldRequest(NamedTuple):
    """One call of `refold.fold`."""

    patterns: tuple[str, ...]
    map: Callable[[Any], Any]
    merge: Callable[[Any, Any], Any]
    header: bool | int
    # The library whose table `map` gets, if not bytes.
    table: str | None
    opened: Callable[[Sequence[Found], Run], FoldInput]
    # The two functions as other processes get them, or why they cannot.
    shipped: Sequence[ShipmentMember] = ()
    obstacle: str | None = None

    @property
    def map_of_data(self) -> Callable[[bytes], Any]:
        return self.map if self.table is None else taking_arrow(self.map, self.table)

    def with_shipments(self) -> "FoldRequest":
        functions = {"map": self.map_of_data, "merge": self.merge}
        try:
            return self._replace(shipped=ship_together(functions))
        except UncopyableError as error:
            return self._replace(obstacle=str(error))

    def parts(self) -> Mapping[str, str]:
        return {
            f"{label}{' in merge' * at}": part
            for at, shipment in enumerate(self.shipped)
            for label, part in shipment.fingerprint.parts.items()
        }


class _StaysError(Exception):
    """A reason why the functions must run in the caller's process."""


class Fold(FrontEnd[FoldRequest, Any]):
    """A fold. It runs in a pool of processes where it can, and else in the caller's."""

    def __init__(self, request: FoldRequest, run: Run) -> None:
        super().__init__(request, run)
        own = (run.cache.own_folder(),)
        files = [found for pattern in request.patterns for found in run.files.flat(pattern, own)]
        self._input = request.opened(files, run)
        if not files:
            run.report.warn(f"there are no files in {text.some(request.patterns) or 'the input'}")

    @staticmethod
    def name(request: FoldRequest) -> bytes:
        """A script may fold the same files several times, and lambdas all have one name."""
        function = getattr(request.map, "__qualname__", "")
        code = request.parts().get("a lambda") if function.endswith("<lambda>") else None
        return key_of("fold", os.getcwd(), request.patterns, function, code)

    def forecast(self) -> None:
        if not self._in_pool(_PooledFold.forecast):
            size = self._input.root.size if self._input.root else 0
            self.run.report.foresee(Forecast(len(self._splits_here()), size, None))

    def compute(self) -> Any:
        with contextlib.closing(FinalMerge(self.request.merge)) as total:
            is_pooled = self._in_pool(lambda pooled: pooled.compute(total))
            paths = [] if is_pooled else [*map(self._map_here, self._splits_here())]
            with failure.blaming(lambda: merger.SUBJECT):
                return total.value() if is_pooled else merged(self.request.merge, paths)

    def compare(self, ours: Any, theirs: Any) -> str:
        compare.require_same(ours, theirs, "the value", _CAUSES)
        return SAME_FROM_SCRATCH

    def _in_pool(self, work: Callable[["_PooledFold"], None]) -> bool:
        """False if the functions must stay in this process. The user is then told why."""
        obstacle, report = self.request.obstacle, self.run.report
        if self._input.root and not obstacle:
            try:
                pooled = _PooledFold(self.request, self._input, self._input.root, self.run)
                with pooled.workers.serving(self.run.executor):
                    work(pooled)
                return True
            except (UncopyableError, _StaysError) as error:
                obstacle = str(error)
        if obstacle:
            report.forgo_reuse()
            report.state(split_limit=self._limit_here())
            report.explain(obstacle)
            problem, *advice = obstacle.split("\n")
            outcome = f"{problem}, so map runs on one core, and nothing is reused"
            report.warn(". ".join([outcome, *advice]))
        return False

    def _limit_here(self) -> int:
        return self.run.options.split_size or _LIMIT_IN_CALLER

    def _splits_here(self) -> list[Split[Any]]:
        if not (root := self._input.root):
            return [Split((), b"")]
        return [node.pieces() for node in splits_within_files(root, self._limit_here())]

    def _map_here(self, split: Split[Any]) -> str:
        data, size = self._input.data_of(split), sum(piece.size for piece in split)
        with failure.blaming(functools.partial(subject_of, split)):
            stored = values.dumps(self.request.map_of_data(data))
        with open(path := self.run.cache.scratch.new_path(), "wb") as file:
            file.write(stored)
        self.run.report.add(Counts(tasks_run=1, computed_bytes=size))
        return path


class _PooledFold:
    """A fold on the engine, whose functions run in a pool of traced processes."""

    def __init__(self, request: FoldRequest, given: FoldInput, root: Node, run: Run) -> None:
        self._root, self._run = root, run
        self._label = Label(parts={**request.parts(), **given.parts})
        identities = run.identities((run.cache.own_folder(),), (*FIXED_VARIABLES,))
        self.workers = ProcessPool(identities.tracing, run.cache.root, run.options.threads, True)
        self._map = FoldFunction.of(
            "map function", request.shipped[0], identities, *given.parts.values()
        )
        self._merge = FoldFunction.of("merge function", request.shipped[1], identities)
        functions = self._map, self._merge, self.workers
        self._job = fold_job(*functions, run.cache.scratch, given)
        use, services = (request.patterns, request.header), (run.cache, run.options, run.report)
        self._probe = FoldProbe(request.map_of_data, *functions, given, use, *services)

    def forecast(self) -> None:
        self._apply(self._probe.known())
        self._run.evaluator.forecast(self._root, self._job, self._label)
        self._explain_merge()

    def compute(self, total: FinalMerge) -> None:
        run, job = self._run, self._job
        self._apply(verdict := self._probe.verdict())
        if job.identity.is_new:
            # Otherwise the first split would be timed with the imports, and all be too large.
            # Elsewhere the first process gets that split, and need not wait for the others.
            needs_all = self._root.size > _WORTH_ALL_WORKERS and not run.executor.is_remote
            each(
                [job.splitting.start_up] * (run.executor.workers if needs_all else 1), run.executor
            )
        run.evaluator.evaluate(self._root, job, self._label, total.deliver)
        if verdict.blank:
            self._apply(self._probe.after_blank_sample(self._root, job))
        note_observed(self._map.identity, run.options.tracing, run.report)
        self._explain_merge()
        self._merge.identity.confirm()
        self._merge.identity.save()

    def _explain_merge(self) -> None:
        label = self._label._replace(name="merge")
        reasons = self._run.explainer.job_changes(self._merge.identity, label)
        self._run.report.explain(*() if self._run.notes.is_first else reasons)

    def _apply(self, verdict: Verdict) -> None:
        """A job that cannot be reused runs where a plain call would, with the caller's seeds."""
        if verdict.cause is Cause.SPLITS:
            raise RefoldError(_DEPENDS_ON_SPLITS)
        if verdict.cause is Cause.FAILURE:
            # It may crash its process. A task then says on which lines it fails.
            apply_verdict(
                verdict, "function", "nothing is reused", [self._map.identity], self._run.report
            )
        elif verdict.cause is Cause.CONNECTION:
            advice = "If its connections do not matter, add ignore_network=True"
            raise _StaysError(f"the function {verdict.cause} {verdict.place}\n{advice}")
        elif verdict.cause:
            raise _StaysError(f"the function {verdict.cause} {verdict.place}".rstrip())
