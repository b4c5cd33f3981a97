"""The engine: the results of a job over a tree, computing only what the cache lacks.

Each result is stored as soon as it is there, so a run that fails or is killed can be resumed.
Memory is bounded by the plan and by the running tasks, since results are handles on files.
"""

import functools
import itertools
from collections import defaultdict, deque
from collections.abc import Callable, Iterator, Sequence

from refold._core import digest
from refold.cache.result import Result, paths_of
from refold.cache.store import Cache
from refold.engine import sizing, stored
from refold.engine.executor import Executor
from refold.engine.job import Job, Split
from refold.engine.plan import Arrived, Map, Merge, Reuse, Rules, Step, plan, spread, walk
from refold.engine.sizing import Sizing
from refold.engine.stored import ReplacedMerges, Stored
from refold.errors import ResultLostError
from refold.inputs.tree import Node
from refold.run.deadline import Deadline
from refold.run.driver import Attempt
from refold.travel import Shared

_MOST_LOSSES = 8

# It gets the answer's results in input order, each as soon as no merge can replace it.
Deliver = Callable[[Node, Sequence[Result]], None]


def evaluate(
    root: Node,
    job: Job,
    attempt: Attempt,
    executor: Executor,
    last_root: bytes | None = None,
    deliver: Deliver | None = None,
    arrived: Arrived | None = None,
) -> list[Stored]:
    """The results for `root`, or for what has `arrived` of it, in input order; none in a dry run.

    `last_root` is the key of what the job's last run gave. It only makes merges faster.
    """
    evaluation = _Evaluation(job, attempt, executor, deliver)
    try:
        return evaluation.run(root, last_root, arrived)
    except BaseException:
        # No root reaches what has finished, and the next run will resume from it.
        attempt.cache.kept.update(evaluation.stored_keys())
        raise


def planned(root: Node, job: Job, attempt: Attempt, executor: Executor) -> list[Step]:
    """What `evaluate` would reuse, map and merge, for a job that gives its own limit."""
    lookup = _Evaluation(job, attempt, executor, None).lookup
    limit = attempt.options.split_size or job.split_limit
    return plan(root, Rules(limit, job.shares_splits, lookup, job.choose))


def stored_for(node: Node, job: Job, cache: Cache) -> Stored | None:
    """What the cache holds for a node, as a merge or as a split."""
    return _load(node, _merge_identity(job), job.identity.digest, cache)


def _load(node: Node, merge_identity: bytes, map_identity: bytes, cache: Cache) -> Stored | None:
    merged = stored.load(cache, digest(merge_identity, node.name))
    return merged or stored.load(cache, digest(map_identity, node.name))


def _merge_identity(job: Job) -> bytes:
    return digest(b"merge", job.identity.digest, job.merge_identity)


class _Evaluation:
    def __init__(
        self, job: Job, attempt: Attempt, executor: Executor, deliver: Deliver | None
    ) -> None:
        self._deliver = deliver
        self._undelivered: deque[Step] = deque()
        self._delivered: list[Stored] = []
        # The names of the nodes whose merge was given to the job.
        self._offered: set[bytes] = set()
        self._job = job
        self._shared = Shared(job)
        self._attempt, self._executor = attempt, executor
        self._deadline: Deadline | None = None
        self._cache, self._report, self._options = attempt.cache, attempt.report, attempt.options
        self._map_identity = job.identity.digest
        self._merge_identity = _merge_identity(job)
        # By node name. None stands for a node that the cache was asked for in vain.
        self._known: dict[bytes, Stored | None] = {}
        self._waiting: defaultdict[bytes, list[Merge]] = defaultdict(list)
        self._replaced = ReplacedMerges(self._cache, None, frozenset())

    def run(self, root: Node, last_root: bytes | None, arrived: Arrived | None) -> list[Stored]:
        job, report = self._job, self._report
        tasks_before, opened = report.tasks_run, set[bytes]()
        report.progress.begin(root.size)
        sizes = self._sizing(root, opened, arrived)
        choose = arrived.chooser(root, sizes.limit) if arrived else job.choose
        may_part = self._options.append_only and job.min_split <= 1
        end_limit = sizes.worth_halving() if may_part else None
        rules = Rules(sizes.limit, job.shares_splits, self.lookup, choose, opened, end_limit)
        steps = plan(root, rules)
        job.identity.confirm()
        if (sizes.start_up or job.split_limit) and not self._options.split_size:
            steps = spread(steps, self._executor.workers, sizes.worth_halving())

        # Equal stretches of the input have one name, and are computed once.
        distinct = {step.node.name: step for step in walk(steps)}.values()
        splits = [step.node for step in distinct if isinstance(step, Map)]
        size = sum(node.size for node in splits)
        report.split_limit = sizes.limit
        if self._options.dry_run:
            seconds = sizes.seconds(len(splits), size) if splits else 0.0
            workers = max(1, min(self._executor.workers, len(splits)))
            self._note_computed(splits)
            size = sum(_input_bytes(node.pieces()) for node in splits)
            report.foresee(len(splits), size, None if seconds is None else seconds / workers)
            return []

        report.progress.begin(size)
        if job.merges:
            reused = {step.stored.key for step in distinct if isinstance(step, Reuse)}
            self._replaced = ReplacedMerges(self._cache, last_root, reused)
        answer = self._compute(steps, rules, sizes)
        report.tasks_reused += sum(s.tasks for s in answer) - (report.tasks_run - tasks_before)
        workers = min(self._executor.workers, sum(s.tasks for s in answer) or 1)
        report.seconds_from_scratch += sum(s.seconds for s in answer) / workers
        return answer

    def _compute(self, steps: Sequence[Step], rules: Rules, sizes: Sizing) -> list[Stored]:
        """What a cluster loses on the way is planned anew, unless it has been delivered."""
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
        distinct = {step.node.name: step for step in walk(steps)}.values()
        self._deadline = Deadline(steps, sizes, self._attempt, self._executor)
        self._waiting.clear()
        if self._deliver:
            self._undelivered = deque(steps)
            self._deliver_ready()
        splits = [step.node for step in distinct if isinstance(step, Map)]
        for batch in _batches(splits, self._job.batch_size):
            self._submit_map(batch)
        for merge in [step for step in distinct if isinstance(step, Merge)]:
            self._merge_when_ready(merge)

    def _forget_lost(self, digest: bytes) -> bool:
        """Gives whether that result is one of this job's own."""
        known = {name: answer for name, answer in self._known.items() if answer}
        self._known = {n: one for n, one in known.items() if stored.is_at_hand(self._cache, one)}
        self._replaced = ReplacedMerges(self._cache, None, frozenset())
        return any(result.digest == digest for one in known.values() for result in one.results)

    def stored_keys(self) -> list[bytes]:
        return [answer.key for answer in self._known.values() if answer]

    def lookup(self, node: Node) -> Stored | None:
        if node.name not in self._known and not self._job.identity.is_new:
            self._known[node.name] = _load(
                node, self._merge_identity, self._map_identity, self._cache
            )
        return self._known.get(node.name)

    def _answers(self, steps: Sequence[Step]) -> list[Stored]:
        return [answer for step in steps if (answer := self._known.get(step.node.name))]

    def _sizing(self, root: Node, opened: set[bytes], arrived: Arrived | None) -> Sizing:
        if self._job.min_split > 1:
            # Measuring would part files, and so would sharing a split among idle workers.
            limit = self._options.split_size or sizing.guess(root.size).limit
            return Sizing(max(limit, self._job.min_split))
        if self._job.split_limit:
            return Sizing(self._options.split_size or self._job.split_limit)
        key = digest(b"sizing", self._map_identity)
        self._cache.kept.add(key)
        known = self._cache.load(key)
        # How much of a pipe has arrived is a matter of timing, which must not move the limit.
        size = max(root.size, sizing.LONG_PIPE) if arrived else root.size
        if known:
            sizes = Sizing(*known)
            sizes = sizes if arrived else sizes.for_input(size, self._job.start_up_share)
        elif self._options.dry_run or self._options.split_size or self.lookup(root):
            sizes = sizing.guess(size)
        else:
            time_start_up = functools.partial(self._time, self._shared.task("start_up"))
            trial = arrived.largest_closed(root) if arrived else root
            sizes = sizing.measure(trial, size, self._job, self._time_map, time_start_up, opened)
        if sizes.start_up and list(sizes) != known:
            self._cache.save(key, sizes)
        return sizes._replace(limit=self._options.split_size or sizes.limit)

    def _time(self, task: Callable[[], None]) -> float:
        times: list[float] = []
        self._executor.submit(task, lambda _, seconds: times.append(seconds))
        self._executor.drain()
        return times[0]

    def _time_map(self, node: Node) -> float:
        if not self.lookup(node):
            self._submit_map([node])
            self._executor.drain()
        return sum(answer.seconds for answer in self._answers([Map(node)]))

    def _submit_map(self, nodes: Sequence[Node]) -> None:
        splits: list[Split] = [node.pieces() for node in nodes]
        sources = [piece.source for split in splits for piece in split]
        for source in sources:
            source.hold()

        def store(results: Sequence[Result], seconds: float) -> None:
            for source in sources:
                source.release()
            self._note_computed(nodes)
            for node, split, result in zip(nodes, splits, results, strict=True):
                self._report.count_task(node.size, _input_bytes(split))
                if self._deadline:
                    self._deadline.mapped(node.size, seconds / len(nodes))
                key = digest(self._map_identity, node.name)
                self._settle(node, stored.save_new(self._cache, key, result, seconds / len(nodes)))

        self._executor.submit(self._shared.task("map", splits), store)

    def _settle(self, node: Node, answer: Stored) -> None:
        self._known[node.name] = answer
        for merge in self._waiting.pop(node.name, ()):
            self._merge_when_ready(merge)
        self._deliver_ready()

    def _deliver_ready(self) -> None:
        waiting = self._undelivered
        while self._deliver and waiting:
            step, name = waiting[0], waiting[0].node.name
            if isinstance(step, Merge) and not (self._job.merges or name in self._offered):
                waiting.popleft()
                waiting.extendleft(reversed(step.steps))
            elif answer := self._known.get(name):
                paths_of(answer.results)
                self._delivered.append(answer)
                self._deliver(waiting.popleft().node, answer.results)
            else:
                break

    def _note_computed(self, nodes: Sequence[Node]) -> None:
        pieces = (piece for node in nodes for piece in node.pieces())
        self._report.trail.computed += [
            (p.source.path, p.offset, p.offset + p.size) for p in pieces
        ]

    def _merge_when_ready(self, merge: Merge) -> None:
        for step in merge.steps:
            if not self._known.get(step.node.name):
                self._waiting[step.node.name].append(merge)
                return
        children = self._answers(merge.steps)
        results = [result for child in children for result in child.results]
        key = digest(self._merge_identity, merge.node.name)

        def store(merged: Result | None, seconds: float) -> None:
            if self._deadline:
                self._deadline.merged(seconds)
            if merged:
                self._report.merges_run += 1
                answer = stored.save_new(self._cache, key, merged, seconds, children)
            else:
                answer = stored.save(self._cache, key, results, seconds, children)
            self._settle(merge.node, answer)

        if self._job.merges:
            self._offered.add(merge.node.name)
            task = self._shared.task("merge", results, self._replaced.like(results))
            self._executor.submit(task, store, urgent=True)
        else:
            store(None, 0.0)


def _input_bytes(split: Split) -> int:
    return sum(piece.size for piece in split)


def _batches(nodes: Sequence[Node], limit: int) -> Iterator[list[Node]]:
    batch: list[Node] = []
    size = 0
    for node in nodes:
        if batch and size + node.size >= limit:
            yield batch
            batch, size = [], 0
        batch.append(node)
        size += node.size
    if batch:
        yield batch
