"""What a front end calls: scan the input, evaluate a job, finish, and leave a record of it."""

import contextlib
import functools
import json
import sqlite3
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

from refold import text, travel
from refold._core import digest
from refold.cache import evict
from refold.cache.result import Result
from refold.cache.store import Cache
from refold.engine import ahead, changes, stored
from refold.engine.attempts import Attempt
from refold.engine.changes import Changes
from refold.engine.evaluate import Deliver, evaluate, planned
from refold.engine.job import Identity, Job, Verdict
from refold.engine.plan import Arrived, Step
from refold.engine.report import Report, Seen
from refold.errors import ReaderGoneError, RefoldError
from refold.executors.base import Executor, T
from refold.executors.local import available_cores
from refold.inputs import records
from refold.inputs.place import Found
from refold.inputs.reader import Errand
from refold.inputs.records import Marking
from refold.inputs.scan import Scanner, is_large, share_out
from refold.inputs.source import Source
from refold.inputs.tree import Node, tree_over
from refold.s3.url import is_s3


class Run:
    """One attempt at the job that `name` stands for, from one night to the next.

    A job with several inputs or steps gives each a label, by which the next run knows it again.
    """

    def __init__(self, name: bytes, attempt: Attempt, executor: Executor) -> None:
        self.attempt = attempt
        self.changes = Changes()
        self._name = name
        self.executor = executor
        self._cache, self._report = attempt.cache, attempt.report
        executor.attach(self._cache, self._report)
        self._last = self._cache.load(name) or {}
        self.is_first = not self._last
        self._report.trail.job = name
        self._record: dict[str, Any] = {}
        self._counted: set[str] = set()

    def on_worker(self) -> travel.Recipe:
        return travel.only(self, "attempt")

    @property
    def workers(self) -> int:
        return self.executor.workers

    @property
    def is_on_cluster(self) -> bool:
        return self.executor is not self.executor.here

    def recall(self, label: str) -> Any:
        """What the job's last run passed to `remember`, if anything."""
        return None if self.attempt.options.refresh else self._last.get(f"own {label}")

    def remember(self, label: str, value: object) -> None:
        self._record[f"own {label}"] = value

    def memo(self, question: object, answer: Callable[[], T]) -> T:
        """A small answer that depends on `question` alone. It comes back as JSON would give it."""
        return self._memos([(question, answer)], lambda _: [answer()])[0]

    def memos(self, tasks: Sequence[tuple[object, Callable[[], T]]]) -> list[T]:
        """As `memo`, for questions that tasks answer."""
        return self._memos(tasks, self.each)

    def _memos(
        self,
        tasks: Sequence[tuple[object, Callable[[], T]]],
        run: Callable[[Sequence[Callable[[], T]]], list[T]],
    ) -> list[T]:
        keys = [digest(b"memo", ascii(question).encode()) for question, _ in tasks]
        self._cache.kept.update(keys)
        known = {} if self.attempt.options.refresh else self._cache.index.get_many(keys)
        new = {key: task for key, (_, task) in zip(keys, tasks, strict=True) if key not in known}
        for key, answer in zip(new, run([*new.values()]) if new else (), strict=True):
            known[key] = json.dumps([answer]).encode()
            self._cache.index.put(key, known[key])
        return [json.loads(known[key])[0] for key in keys]

    def each(self, tasks: Sequence[Callable[[], T]], repeatable: bool = True) -> list[T]:
        """Run `tasks` side by side, and give their values in order."""
        return each(tasks, self.executor, repeatable)

    def each_here(self, tasks: Sequence[Callable[[], T]]) -> list[T]:
        """As `each`, for tasks that need this process."""
        return each(tasks, self.executor.here)

    def scan(
        self, files: Sequence[Found], sizes: Mapping[str, int], label: str = "", block: int = 0
    ) -> list[Source]:
        attempt = self.attempt
        scanner = Scanner(self._cache, attempt.options, attempt.places, attempt.doubted, sizes)
        try:
            self._read(scanner, scanner.look_up(files, block))
        finally:
            self._report.scanned_bytes += scanner.scanned_bytes
        sources = [scanner.source(found.path) for found in files]
        self.count_input([(source.path, source.size) for source in sources])
        now = changes.contents(sources)
        before = self._last.get(f"files{label}", {})
        self.changes = Changes.between(before or now, now)
        self._report.trail.inputs |= {
            source.path: Seen(source.size, found.stamp, before.get(source.path), source.content)
            for source, found in zip(sources, files, strict=True)
        }
        if f"files{label}" not in self._record:
            self._report.files_left += self.changes.left
        self._record[f"files{label}"] = now
        if twins := changes.twins(now):
            self._report.warn_of_input(f"{text.some(twins)} hold the same lines, which count twice")
        if odd := [f"{s.path} seems to be {s.disguise}" for s in sources if s.disguise]:
            self._report.warn_of_input(f"{text.some(odd)}, but the job gets the bytes as they are")
        return sources

    def _read(self, scanner: Scanner, errands: Sequence[Errand]) -> None:
        def submit(batch: Sequence[Errand], threads: int) -> None:
            task = functools.partial(scanner.reader.read, batch, threads)
            self.executor.submit(task, lambda readings, _: scanner.take(batch, readings))

        if not self.is_on_cluster:
            for errand in [errand for errand in errands if is_large(errand.found)]:
                submit([errand], self.workers)
                self.executor.drain()
            errands = [errand for errand in errands if not is_large(errand.found)]
        for batch in share_out(errands):
            submit(batch, 1)
        self.executor.drain()

    def mark_records(self, markings: Sequence[Marking]) -> None:
        """See to it that no split of these files ends within a CSV record."""
        index, refresh = self._cache.index, self.attempt.options.refresh

        def take(marking: Marking, earlier: bytes, marked: tuple[bytes, bytes], _: float) -> None:
            if marked[1] != earlier:
                index.put(marking.key(), marked[1])
            marking.source.regroup(marked[0])

        for marking in [one for one in markings if one.source.may_part_records()]:
            self._cache.kept.add(key := marking.key())
            memo = b"" if refresh else index.get(key) or b""
            if marked := records.from_memo(marking, memo):
                take(marking, memo, marked, 0.0)
            else:
                task = functools.partial(
                    records.marked, marking.source.whole(), marking.layout, memo
                )
                self.executor.submit(task, functools.partial(take, marking, memo))
        self.executor.drain()

    def count_input(self, sizes: Sequence[tuple[str, int]]) -> None:
        """Add these files to the size of the input, unless an earlier call has."""
        self._report.input_bytes += sum(size for path, size in sizes if path not in self._counted)
        self._counted.update(path for path, _ in sizes)

    def evaluate(
        self,
        root: Node | None,
        job: Job,
        label: str = "",
        why: Changes | None = None,
        deliver: Deliver | None = None,
        arrived: Arrived | None = None,
    ) -> list[Result]:
        """`why` are the changes below `root`, if those of the last scan are not."""
        report, answer = self._report, []
        before = report.tasks_run, report.merges_run, report.would_run_tasks
        last_root = self._last.get(f"root{label}") if self.is_same(job.identity, label) else None
        last_root = bytes.fromhex(last_root) if last_root else None
        try:
            if root and job.merges and self.attempt.options.looks_ahead:
                root = self._with_prepared(root, job, label)
            if root:
                answer = evaluate(
                    root, job, self.attempt, self.executor, last_root, deliver, arrived
                )
        except (RefoldError, ReaderGoneError, KeyboardInterrupt):
            self.explain(job.identity, label, why)
            with contextlib.suppress(sqlite3.Error):
                self.keep()
            raise
        self._cache.kept.update(part.key for part in answer)
        self._record[f"root{label}"] = answer[0].key.hex() if len(answer) == 1 else None
        if (report.tasks_run, report.merges_run, report.would_run_tasks) != before:
            self.explain(job.identity, label, why)
        return [result for part in answer for result in part.results]

    def _with_prepared(self, root: Node, job: Job, label: str) -> Node:
        """A root for the same files, which has those that were merged ahead as one child."""
        # A job that picks its nodes knows only those of its own tree.
        if type(root) is not Node or job.choose(root) is not Verdict.USE:
            return root
        files, last = ahead.files_below(root), ahead.Slide(*self.recall(f"slide{label}") or [[]])
        self.remember(f"slide{label}", slide := last.then(files))
        self._report.trail.may_prepare |= bool(slide.staying(files))
        if not (staying := last.staying(files)) or not (stayed := tree_over(files[staying])):
            return root
        key = digest(b"prepared", job.identity.digest, job.merge_identity, stayed.name)
        if self.attempt.options.prepares:
            self.survey(stayed, job)
            self._cache.save(key, True)
        return ahead.around(files, staying, stayed) if self._cache.load(key) else root

    def plan(self, root: Node, job: Job) -> list[Step]:
        return planned(root, job, self.attempt, self.executor)

    def is_same(self, identity: Identity, label: str = "") -> bool:
        """Whether the last run had this identity. The next one will know that this one had."""
        self._record[f"identity{label}"] = name = identity.digest.hex()
        return bool(self._last.get(f"identity{label}") == name)

    def explain(self, identity: Identity, label: str = "", why: Changes | None = None) -> None:
        """Say why something had to be computed."""
        reasons = [] if self.is_same(identity, label) else [*identity.reasons]
        reasons += (why or self.changes).reasons()
        self._report.explain(*reasons or self._report.reasons or [self._why_else()])

    def foresee(self, root: Node, job: Job) -> list[tuple[str, int, int]]:
        """The path, start and end of each stretch that `evaluate` would compute."""
        aside = self._aside(dry_run=True)
        evaluate(root, job, aside, self.executor)
        return aside.report.trail.computed

    def evaluate_once(self, root: Node, job: Job) -> list[Result]:
        """Store nothing: the results last as long as this run."""
        folder = self._cache.scratch.new_path()
        with contextlib.closing(Cache(folder, self._report.warn)) as cache:
            cache.holders = self._cache.holders
            answer = evaluate(root, job, self.attempt._replace(cache=cache), self.executor)
        return [result for part in answer for result in part.results]

    def survey(self, root: Node, job: Job) -> list[Result]:
        """Evaluate a job that only describes the input. Like the scan, it runs in a dry run too,
        and does not count as computing."""
        aside = self._aside(dry_run=False)
        answer = evaluate(root, job, aside, self.executor)
        self._cache.kept.update(part.key for part in answer)
        self._report.seconds_from_scratch += aside.report.seconds_from_scratch
        return [result for part in answer for result in part.results]

    def _aside(self, dry_run: bool) -> Attempt:
        options = self.attempt.options._replace(dry_run=dry_run)
        return self.attempt._replace(options=options, report=Report(self._report.progress))

    def _why_else(self) -> str:
        """Why results were missing, when neither the job nor its input is known to have changed."""
        if not self.is_first:
            return "some results were not in the cache"
        paths = text.some(sorted(self._counted))
        return f"the job has not finished on {paths} in this folder before"

    def finish(
        self, identity: Identity, steps: Mapping[bytes, Callable[[], Result]]
    ) -> dict[bytes, Result]:
        """The result of each step, whose name must cover all its input. Known ones are reused."""
        cache, report = self._cache, self._report
        keys = {name: digest(b"finish", identity.digest, name) for name in steps}
        cache.kept.update(keys.values())
        done = {name: found for name, key in keys.items() if (found := stored.load(cache, key))}
        identity.confirm()
        report.finishes_reused += len(done)
        if len(done) < len(steps):
            self.explain_finish(identity)
            report.reasons = report.reasons or ["the last step's output was not in the cache"]

        def store(name: bytes, result: Result, seconds: float) -> None:
            report.finishes_run += 1
            done[name] = stored.save_new(cache, keys[name], result, seconds)

        for name in [name for name in steps if name not in done]:
            self.executor.submit(steps[name], functools.partial(store, name))
        self.executor.drain()
        seconds = sum(step.seconds for step in done.values())
        seconds /= max(1, min(self.workers, len(steps)))
        report.seconds_from_scratch += seconds
        self._record |= {"finish": identity.digest.hex(), "finish seconds": seconds}
        return {name: step.results[0] for name, step in done.items()}

    def explain_finish(self, identity: Identity) -> None:
        """Say why the last step runs. A dry run calls this in place of `finish`."""
        if self._last.get("finish") != identity.digest.hex():
            self._report.explain(*identity.reasons)
        if not self._report.reasons:
            self._report.explain(*self.changes.reasons())
        if self.attempt.options.dry_run and self._report.reasons:
            self._report.foresee(0, 0, self._last.get("finish seconds"))

    def keep(self) -> None:
        """Make live what the run has touched so far, in case it never gets to `commit`."""
        index, unfinished = self._cache.index, evict.unfinished(self._name)
        with index.transaction():
            index.put(unfinished, b"", self._cache.kept)
            self._cache.save(self._name, self._last, {*index.refs(self._name), unfinished})
            index.mark_used(self._name)

    def commit(self) -> None:
        """Make this the job's latest run. What only earlier ones needed is now dead."""
        with self._cache.index.transaction():
            self._cache.save(self._name, self._record, self._cache.kept)
            self._cache.index.mark_used(self._name)


def each(tasks: Sequence[Callable[[], T]], executor: Executor, repeatable: bool = False) -> list[T]:
    values: dict[int, T] = {}

    def keep(index: int, value: T, _seconds: float) -> None:
        values[index] = value

    for index, task in enumerate(tasks):
        executor.submit(task, functools.partial(keep, index), repeatable=repeatable)
    executor.drain()
    return [values[index] for index in range(len(tasks))]


@contextlib.contextmanager
def scanning_ahead(files: Sequence[Found], attempt: Attempt) -> Iterator[None]:
    """Scan the large ones among `files` meanwhile, so that the job finds their records."""
    scanner = Scanner(attempt.cache, attempt.options, attempt.places, frozenset(), {})
    is_trusting = not (attempt.options.refresh or attempt.doubted or attempt.options.cluster)
    # The copy of what is read from S3 would be lost.
    large = [
        f for f in files if is_trusting and not is_s3(f.path) and f.stamp.settled() and is_large(f)
    ]

    def scan() -> None:
        # The job's own scan meets the same fault, if it still reads that file.
        with contextlib.suppress(Exception):
            scanner.scan(large, attempt.options.jobs or available_cores())

    (thread := threading.Thread(target=scan)).start()
    try:
        yield
    finally:
        thread.join()
        attempt.report.scanned_bytes += scanner.scanned_bytes
