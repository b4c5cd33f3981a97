"""What a front end calls: scan the input, evaluate a job, finish, and leave a record of it."""

import contextlib
import functools
import json
import sqlite3
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from refold import text, travel
from refold._core import digest
from refold.cache.result import Result
from refold.cache.store import Cache
from refold.engine import stored
from refold.engine.evaluate import Deliver, evaluate, planned
from refold.engine.executor import Executor, T
from refold.engine.job import Identity, Job, Verdict
from refold.engine.plan import Arrived, Step
from refold.errors import ReaderGoneError, RefoldError
from refold.inputs.tree import Node, tree_over
from refold.report.report import Report
from refold.run.changes import Changes
from refold.run.driver import Attempt
from refold.run.inputs import Intake
from refold.run.notes import Memory
from refold.watch import ahead


class Run:
    """One attempt at the job that `name` stands for, from one night to the next.

    A job with several inputs or steps gives each a label, by which the next run knows it again.
    """

    def __init__(self, name: bytes, attempt: Attempt, executor: Executor) -> None:
        self.attempt = attempt
        self.executor = executor
        self._cache, self._report = attempt.cache, attempt.report
        executor.attach(self._cache, self._report)
        self._memory = Memory(name, self._cache)
        self._last, self._next = self._memory.last, self._memory.next
        self.input = Intake(attempt, executor, self._memory)
        self.is_first = not self._last
        self._report.trail.job = name

    def on_worker(self) -> travel.Recipe:
        return travel.only(self, "attempt")

    @property
    def workers(self) -> int:
        return self.executor.workers

    def recall(self, label: str) -> Any:
        """What the job's last run passed to `remember`, if anything."""
        return None if self.attempt.options.refresh else self._last.get(f"own {label}")

    def remember(self, label: str, value: object) -> None:
        self._next[f"own {label}"] = value

    def exchange(self, label: str, value: object) -> Any:
        """Remember `value`, and give what the last run remembered in its place."""
        self.remember(label, value)
        return self.recall(label)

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
        last_root = (
            self._last.get(f"root{label}") if self.keeps_identity(job.identity, label) else None
        )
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
        self._next[f"root{label}"] = answer[0].key.hex() if len(answer) == 1 else None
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

    def keeps_identity(self, identity: Identity, label: str = "") -> bool:
        """Whether the last run had this identity. The next one will know that this one had."""
        self._next[f"identity{label}"] = name = identity.digest.hex()
        return bool(self._last.get(f"identity{label}") == name)

    def explain(self, identity: Identity, label: str = "", why: Changes | None = None) -> None:
        """Say why something had to be computed."""
        reasons = [] if self.keeps_identity(identity, label) else [*identity.reasons]
        reasons += (why or self.input.changes).reasons()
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
        paths = text.some(sorted(self.input.paths))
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
        self._next |= {"finish": identity.digest.hex(), "finish seconds": seconds}
        return {name: step.results[0] for name, step in done.items()}

    def explain_finish(self, identity: Identity) -> None:
        """Say why the last step runs. A dry run calls this in place of `finish`."""
        if self._last.get("finish") != identity.digest.hex():
            self._report.explain(*identity.reasons)
        if not self._report.reasons:
            self._report.explain(*self.input.changes.reasons())
        if self.attempt.options.dry_run and self._report.reasons:
            self._report.foresee(0, 0, self._last.get("finish seconds"))

    def keep(self) -> None:
        """Make live what the run has touched so far, in case it never gets to `commit`."""
        self._memory.keep()

    def commit(self) -> None:
        """Make this the job's latest run. What only earlier ones needed is now dead."""
        self._memory.commit()


def each(tasks: Sequence[Callable[[], T]], executor: Executor, repeatable: bool = False) -> list[T]:
    values: dict[int, T] = {}

    def keep(index: int, value: T, _seconds: float) -> None:
        values[index] = value

    for index, task in enumerate(tasks):
        executor.submit(task, functools.partial(keep, index), repeatable=repeatable)
    executor.drain()
    return [values[index] for index in range(len(tasks))]
