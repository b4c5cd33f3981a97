"""The results of a job over a tree, computing only what the cache lacks.

Each result is stored as soon as it is there, so a run that fails or is killed can be resumed.
Memory is bounded by the plan and by the running tasks, since results are handles on files.
"""

import functools
import itertools
from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple, Protocol

from refold.cache.result import Result, paths_of
from refold.cache.store import Cache
from refold.engine import sizing, stored
from refold.engine.executor import Executor
from refold.engine.grain import Grain
from refold.engine.job import Job
from refold.engine.plan import Map, Merge, Reuse, Rules, Step, distinct, plan, spread, walk
from refold.engine.sizing import Sizing
from refold.engine.stored import NodeResults, ReplacedMerges, Stored
from refold.errors import ResultLostError
from refold.inputs.tree import Node
from refold.options import Options
from refold.report.counts import Counts, FileRange, Forecast
from refold.serialize import Shared

_MOST_LOSSES = 8

# It gets the answer's results in input order, each as soon as no merge can replace it.
Deliver = Callable[[Node, Sequence[Result]], None]


class Monitor(Protocol):
    """A follower of an evaluation, such as a progress bar."""

    def planned(self, steps: Sequence[Step], sizes: Sizing) -> None: ...

    def mapped(self, size: int, seconds: float) -> None: ...

    def merged(self, seconds: float) -> None: ...


class Planned(NamedTuple):
    """What an evaluation would do."""

    steps: Sequence[Step]
    forecast: Forecast
    computed: Sequence[FileRange]
    split_limit: int


class Evaluated(NamedTuple):
    """What an evaluation has given and done."""

    # In input order.
    results: Sequence[Result]
    # That of the entry which holds them, if there is just one.
    key: bytes | None
    counts: Counts
    computed: Sequence[FileRange]
    split_limit: int
    # Those that `map` gave in this evaluation.
    mapped: Sequence[Result]


class Evaluation:
    """One job over one tree. `plan` starts no task, and `run` computes."""

    def __init__(
        self,
        root: Node,
        job: Job,
        cache: Cache,
        executor: Executor,
        options: Options,
        monitor: Monitor,
    ) -> None:
        self._root, self._job, self._cache = root, job, cache
        self._executor, self._options, self._monitor = executor, options, monitor
        self._results = NodeResults(job, cache)
        self._map, self._merge = Shared(job.map), job.merge and Shared(job.merge)
        # By node name. None stands for a node that the cache was asked for in vain.
        self._known: dict[bytes, Stored | None] = {}
        self._waiting: defaultdict[bytes, list[Merge]] = defaultdict(list)
        self._replaced = ReplacedMerges(cache, None, frozenset())
        # The names of the nodes whose merge has been started.
        self._merging: set[bytes] = set()
        self._deliver: Deliver | None = None
        self._undelivered: deque[Step] = deque()
        self._delivered: list[Stored] = []
        self._merges = self._limit = 0
        self._mapped: list[Result] = []
        self._computed: list[FileRange] = []
        self._answer: list[Stored] = []
        self._grain: Grain | None = None

    def plan(self) -> Planned:
        steps, _, sizes = self._planned(may_measure=False)
        splits = [one.node for one in distinct(self._spread(steps, sizes)) if isinstance(one, Map)]
        seconds = sizes.seconds(len(splits), sum(node.size for node in splits)) if splits else 0.0
        workers = max(1, min(self._executor.workers, len(splits)))
        computed = _ranges(splits)
        forecast = Forecast(len(splits), _size(computed), seconds and seconds / workers)
        return Planned(steps, forecast, computed, sizes.limit)

    def run(self, deliver: Deliver | None = None, last_root: bytes | None = None) -> None:
        """`last_root` is the key of what the job's last run gave. It only makes merges faster."""
        try:
            steps, rules, sizes = self._planned(may_measure=True)
            steps = self._spread(steps, sizes)
            self._deliver, self._limit = deliver, sizes.limit
            if self._merge:
                each = distinct(steps)
                reused = [step.stored for step in each if isinstance(step, Reuse)]
                new = sum(isinstance(step, Map) for step in each)
                self._job.merge_policy.begin(new + sum(one.tasks for one in reused))
                self._replaced = ReplacedMerges(self._cache, last_root, {s.key for s in reused})
            self._answer = self._compute(steps, rules, sizes)
        except BaseException:
            # No root reaches what has finished, and the next run will resume from it.
            self._results.keep(filter(None, self._known.values()))
            raise
        self._results.keep(self._answer)
        if self._grain:
            self._grain.note(_size(self._computed))

    def outcome(self) -> Evaluated:
        """After a failure it has no results, and counts the work that was done."""
        answer, tasks = self._answer, sum(one.tasks for one in self._answer)
        workers = max(1, min(self._executor.workers, tasks))
        counts = Counts(
            computed_bytes=_size(self._computed),
            tasks_run=len(self._mapped),
            merges_run=self._merges,
            tasks_reused=max(0, tasks - len(self._mapped)),
            seconds_from_scratch=sum(one.seconds for one in answer) / workers,
        )
        results = [result for one in answer for result in one.results]
        key = answer[0].key if len(answer) == 1 else None
        return Evaluated(results, key, counts, self._computed, self._limit, self._mapped)

    def _planned(self, may_measure: bool) -> tuple[list[Step], Rules, Sizing]:
        job, options, opened = self._job, self._options, set[bytes]()

        def measure(size: int) -> Sizing | None:
            if not may_measure or self._lookup(self._root):
                return None
            start_up = functools.partial(self._time, Shared(job.splitting.start_up))
            return sizing.measure(self._root, size, job.splitting, self._time_map, start_up, opened)

        sizes = sizing.choose(self._root.size, job, options.split_size, self._cache, measure)
        may_part = options.append_only and job.splitting.least <= 1
        end_limit = sizes.worth_halving() if may_part else None
        # A view of the input, such as a window's, has results only for some of it.
        if (
            sizes.start_up
            and not (options.split_size or job.splitting.is_piped)
            and type(self._root) is Node
        ):
            self._grain = Grain(self._root, sizes, job.identity.digest, self._cache)

        def planned() -> tuple[list[Step], Rules, Sizing]:
            own = self._grain.sizing if self._grain else sizes
            spans_files, finest = job.splitting.spans_files, job.splitting.finest_share * own.limit
            rules = Rules(own.limit, spans_files, self._lookup, opened, end_limit, finest)
            return plan(self._root, rules), rules, own

        steps, rules, own = planned()
        splits = (one.node for one in walk(steps) if isinstance(one, Map))
        if self._grain and self._grain.adapt(sum(node.size for node in splits)):
            return planned()
        return steps, rules, own

    def _spread(self, steps: list[Step], sizes: Sizing) -> list[Step]:
        self._job.identity.confirm()
        if (sizes.start_up or self._job.splitting.limit) and not self._options.split_size:
            return spread(steps, self._executor.workers, sizes.worth_halving())
        return steps

    def _compute(self, steps: Sequence[Step], rules: Rules, sizes: Sizing) -> list[Stored]:
        """What the executor loses on the way is planned anew, unless it has been delivered."""
        before: list[Stored] = []
        for losses in itertools.count(1):
            try:
                self._submit(steps, sizes)
                self._executor.drain()
                break
            except ResultLostError as error:
                if losses > _MOST_LOSSES or not self._forget_lost(error.digest):
                    raise
            before, left = [*self._delivered], self._undelivered if self._deliver else steps
            steps = [step for old in left for step in plan(old.node, rules)]
        return [*before, *self._answers(steps)]

    def _submit(self, steps: Sequence[Step], sizes: Sizing) -> None:
        self._monitor.planned(steps, sizes)
        self._waiting.clear()
        if self._deliver:
            self._undelivered = deque(steps)
            self._deliver_ready()
        each = distinct(steps)
        for split in [step for step in each if isinstance(step, Map)]:
            self._submit_map(split.node)
        for merge in [step for step in each if isinstance(step, Merge)]:
            self._merge_when_ready(merge)

    def _forget_lost(self, digest: bytes) -> bool:
        """Gives whether that result is one of this job's own."""
        known = {name: answer for name, answer in self._known.items() if answer}
        self._known = {n: one for n, one in known.items() if stored.is_at_hand(self._cache, one)}
        self._replaced = ReplacedMerges(self._cache, None, frozenset())
        return any(result.digest == digest for one in known.values() for result in one.results)

    def _lookup(self, node: Node) -> Stored | None:
        if node.name not in self._known and not self._job.identity.is_new:
            self._known[node.name] = self._results.load(node)
        return self._known.get(node.name)

    def _answers(self, steps: Sequence[Step]) -> list[Stored]:
        return [answer for step in steps if (answer := self._known.get(step.node.name))]

    def _time(self, task: Callable[[], None]) -> float:
        times: list[float] = []
        self._executor.submit(task, lambda _, seconds: times.append(seconds))
        self._executor.drain()
        return times[0]

    def _time_map(self, node: Node) -> float:
        if not self._lookup(node):
            self._submit_map(node)
            self._executor.drain()
        return sum(answer.seconds for answer in self._answers([Map(node)]))

    def _submit_map(self, node: Node) -> None:
        split = node.pieces()
        for piece in split:
            piece.source.hold()

        def store(result: Result, seconds: float) -> None:
            for piece in split:
                piece.source.release()
            self._mapped.append(result)
            self._computed += _ranges([node])
            self._monitor.mapped(node.size, seconds)
            self._settle(node, self._results.save_split(node, result, seconds))

        self._executor.submit(functools.partial(self._map, split), store)

    def _settle(self, node: Node, answer: Stored) -> None:
        self._known[node.name] = answer
        for merge in self._waiting.pop(node.name, ()):
            self._merge_when_ready(merge)
        self._deliver_ready()

    def _may_merge(self) -> bool:
        return bool(self._merge) and self._job.merge_policy.is_on()

    def _deliver_ready(self) -> None:
        waiting = self._undelivered
        while self._deliver and waiting:
            step, name = waiting[0], waiting[0].node.name
            if isinstance(step, Merge) and not (self._may_merge() or name in self._merging):
                waiting.popleft()
                waiting.extendleft(reversed(step.steps))
            elif answer := self._known.get(name):
                paths_of(answer.results)
                self._delivered.append(answer)
                self._deliver(waiting.popleft().node, answer.results)
            else:
                break

    def _merge_when_ready(self, merge: Merge) -> None:
        for step in merge.steps:
            if not self._known.get(step.node.name):
                self._waiting[step.node.name].append(merge)
                return
        children, policy = self._answers(merge.steps), self._job.merge_policy
        results = [result for child in children for result in child.results]

        def store(merged: Result | None, seconds: float) -> None:
            self._monitor.merged(seconds)
            if merged:
                self._merges += 1
                policy.learn(results, merged)
            self._settle(
                merge.node, self._results.save_merge(merge.node, merged, seconds, children)
            )

        if self._merge and policy.is_on() and policy.is_worth(results):
            self._merging.add(merge.node.name)
            task = functools.partial(self._merge, results, self._replaced.like(results))
            self._executor.submit(task, store, urgent=True)
        else:
            store(None, 0.0)


def _ranges(nodes: Iterable[Node]) -> list[FileRange]:
    pieces = (piece for node in nodes for piece in node.pieces())
    return [(piece.source.path, piece.offset, piece.offset + piece.size) for piece in pieces]


def _size(ranges: Sequence[FileRange]) -> int:
    return sum(end - start for _, start, end in ranges)
