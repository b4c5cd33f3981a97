"""One script's run. It resolves datasets, stage by stage, and keeps the workers between actions."""

import base64
import contextlib
import pickle
import sqlite3
import threading
import time
import weakref
from collections import Counter
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, TypeVar

from refold.cache.result import Result
from refold.errors import RefoldError
from refold.functions import failure
from refold.functions.fingerprint import changed_parts
from refold.functions.shipment import Shipment
from refold.functions.workers import Workers, surroundings
from refold.identity.traced import TracedIdentity
from refold.inputs.place import Found, as_stored
from refold.inputs.places import Places
from refold.inputs.source import Source
from refold.jobs.spark import pyspark
from refold.jobs.spark.added import AddedFiles
from refold.jobs.spark.parts import Part, Partitions, Sink, shipments_in
from refold.jobs.spark.probing import Probes, Program
from refold.jobs.spark.stage import Runner, Stage
from refold.jobs.spark.worker import sinks
from refold.options import Options, Tracing
from refold.probe.probe import heed, note_observed, observed
from refold.probe.verdict import Verdict
from refold.report.report import Report
from refold.run.changes import Changes
from refold.run.choice import executor_for
from refold.run.driver import Attempt, Attempts
from refold.run.run import Run
from refold.travel import Shared

if TYPE_CHECKING:
    from refold.jobs.spark.datasets import Dataset

T = TypeVar("T")

RANDOM = "a function draws random numbers without a seed, so it is computed in every run"
# Those of a stage that are remembered, to tell the user what has changed.
_MOST_PROGRAMS = 8
_KEEPING_SHARE = 0.02


class WouldCompute(BaseException):
    """A dry run has come to a stage with work to do, past which the script cannot go."""


class Session:
    def __init__(
        self,
        name: bytes,
        options: Options,
        tracing: Tracing,
        report: Report,
        places: Places | None = None,
    ) -> None:
        self.options, self.tracing, self.report = options, tracing, report
        self._name = name
        self._attempts = Attempts(options, report, places)
        self._executor = executor_for(options)
        self._lock = threading.RLock()
        self._run: Run | None = None
        self._workers: Workers | None = None
        self._probes: Probes | None = None
        self._identities: dict[object, TracedIdentity] = {}
        self._scans: dict[object, tuple[list[Found], list[Source]]] = {}
        self._changes = Changes()
        self._occurrences: Counter[str] = Counter()
        # Shuffles and cached datasets. Those of an action count once it has ended well.
        self._kept: weakref.WeakKeyDictionary[Dataset, Partitions] = weakref.WeakKeyDictionary()
        self._keeping: dict[Dataset, Partitions] = {}
        self._added: list[str] = []
        # Those that a cluster has lost, whose tasks have added to the accumulators already.
        self._counted: weakref.WeakSet[Dataset] = weakref.WeakSet()
        self._next_keep = 0.0

    @property
    def run(self) -> Run:
        """During an action."""
        assert self._run
        return self._run

    def act(self, action: Callable[["Session"], T]) -> tuple[T, list[dict[int, Any]]]:
        """Its value, and what each of its tasks added to the accumulators."""

        def work(attempt: Attempt) -> T:
            self._begin(attempt)
            try:
                value = action(self)
            except BaseException:
                self._dismiss_workers()
                self._scans.clear()
                raise
            if time.monotonic() >= self._next_keep:
                self._keep()
            return value

        with self._lock, failure.as_raised():
            value = self._attempts.until_done(work, is_last=False)
            self._kept.update(self._keeping)
            return value, [pickle.loads(base64.b64decode(added)) for added in self._added]

    def _keep(self) -> None:
        """It takes longer with each action, so a script with thousands skips most."""
        if not self.options.dry_run:
            start = time.monotonic()
            self.run.keep()
            self._next_keep = start + (time.monotonic() - start) / _KEEPING_SHARE

    def close(self, is_finished: bool) -> None:
        """Only a script that `is_finished` lets go of what its earlier runs needed."""

        def commit(attempt: Attempt) -> None:
            self._begin(attempt)
            self.run.commit()

        with self._lock, contextlib.closing(self._attempts):
            self._dismiss_workers()
            if is_finished and self._run and not self.options.dry_run:
                self._attempts.until_done(commit, is_last=True)
            elif self._run:
                with contextlib.suppress(sqlite3.Error):
                    self._keep()

    def _begin(self, attempt: Attempt) -> None:
        self._keeping, self._added = {}, []
        if not self._run or self._run.attempt.cache is not attempt.cache:
            self._run, self.report.input_bytes = Run(self._name, attempt, self._executor), 0
            self._dismiss_workers()
            self._kept.clear()
            self._scans.clear()
        if attempt.losses:
            self._counted.update(self._kept)
            self._kept.clear()
        if self._workers and (
            self._workers.surroundings != surroundings() or self._run.attempt.unstable
        ):
            self._dismiss_workers()
        self._run.attempt = attempt

    def _dismiss_workers(self) -> None:
        if self._workers:
            self._workers.close(self._executor)
        if self._probes:
            self._probes.close()
        self._executor.close()
        self._workers = self._probes = None
        self._identities.clear()

    def _hired(self) -> Workers:
        attempt = self.run.attempt
        own = (attempt.cache.own_folder(),)
        self._workers = self._workers or Workers(self.tracing, own, attempt, False, AddedFiles())
        return self._workers

    def probe(self, program: Program, partitions: Partitions) -> Verdict:
        self._probes = self._probes or Probes(self._hired())
        return self._probes.verdict(program, partitions, self.run.attempt)

    def sources(self, patterns: Sequence[str], is_binary: bool = False) -> list[Source]:
        """As in Spark, each action reads the files as they then are."""
        own, select = (self.run.attempt.cache.own_folder(),), self.report.watched.select_flat
        places = self.run.attempt.places
        files = [one for pattern in patterns for one in select(pattern, places, own, (".", "_"))]
        files = as_stored(files) if is_binary else files
        label = f" {','.join(patterns)}{' as stored' * is_binary}"
        if label in self._scans and self._scans[label][0] == files:
            return self._scans[label][1]
        sources = self.run.input.scan(files, {}, label)
        self._changes = Changes(
            *(
                [*dict.fromkeys([*a, *b])]
                for a, b in zip(self._changes, self.run.input.changes, strict=True)
            )
        )
        if all(s.observed.proves(found.stamp) for s, found in zip(sources, files, strict=True)):
            self._scans[label] = files, sources
        return sources

    def resolve(self, dataset: "Dataset") -> Partitions:
        """Runs the stages that it needs. A loop makes long lineages, so this does not recurse."""
        known: dict[Dataset, Partitions] = {}
        pending = [dataset]
        while pending:
            last = pending[-1]
            if last in self._keeping or last in self._kept:
                known[last] = self._keeping[last] if last in self._keeping else self._kept[last]
            elif missing := [parent for parent in last.parents if parent not in known]:
                pending += reversed(missing)
                continue
            elif last not in known:
                added = len(self._added)
                known[last] = last.resolve(self, *(known[parent] for parent in last.parents))
                if last in self._counted:
                    del self._added[added:]
                if last.is_kept:
                    self._keeping[last] = known[last]
            pending.pop()
        return known[dataset]

    def stage(
        self, parts: Sequence[Part], sink: Sink, merge: Shipment | None = None, counts: bool = True
    ) -> list[Result]:
        """A result for each part, or with `merge` fewer. `counts` is for the accumulators."""
        if not parts:
            return []
        run, report, workers = self.run, self.report, self._hired()
        programs = [program for part in parts for program in part.programs]
        programs = [*dict.fromkeys([*programs, *shipments_in([*sink.settings, merge])])]
        if any(program.fingerprint.is_random for program in programs):
            report.incremental = False
            report.note_reason(RANDOM)
        identity = self._identity(programs)
        if verdict := observed(identity, self.tracing):
            heed(verdict, "function", "it is computed in every run", [identity], report)
        stage = Stage(parts, sink, merge, identity, workers, run.attempt.cache.scratch)
        label, why = self._label_and_changes(sink, programs, identity)
        report.stages += 1
        results = run.evaluate(stage.root, stage, label, why)
        if self.options.dry_run:
            if report.would_run_tasks or not stage.root:
                raise WouldCompute
            results = run.survey(stage.root, stage)
        identity.is_new = False
        note_observed(identity, self.tracing, report)
        workers.retire_used()
        self._added += [one.notes["added"] for one in results if counts and one.notes]
        return results

    def _identity(self, programs: Sequence[Shipment]) -> TracedIdentity:
        """The stages of a loop share one, unless the script changes a file that they read."""
        outlines = sorted({program.fingerprint.outline for program in programs})
        variables = sorted({name for one in programs for name in one.fingerprint.variables})
        probed = self._probes.editions if self._probes else {}
        editions = sorted({probed[program] for program in programs if program in probed})
        known = self._identities.get(key := (*outlines, *variables, *editions))
        if not (known and known.holds()):
            self._identities[key] = self._hired().identity("stage", key, variables)
        return self._identities[key]

    def _label_and_changes(
        self, sink: Sink, programs: Sequence[Shipment], identity: TracedIdentity
    ) -> tuple[str, Changes]:
        self._occurrences[sink.write.__name__] += 1
        label = f" {sink.write.__name__} {self._occurrences[sink.write.__name__]}"
        now = [program.fingerprint.parts for program in programs[:_MOST_PROGRAMS]]
        pairs = zip(self.run.exchange(label, now) or (), now, strict=False)
        code = [*dict.fromkeys(name for pair in pairs for name in changed_parts(*pair))]
        if code:
            identity.reasons = []
        return label, self._changes._replace(code=code)

    def each(self, parts: Sequence[Part]) -> None:
        """For their effects, so every part runs and nothing is stored."""
        report, sink, workers = self.report, Sink(sinks.to_nowhere), self._hired()
        sizes = [sum(piece.size for piece in part.pieces) for part in parts]
        report.stages += 1
        report.explain("foreach is never skipped")
        if self.options.dry_run:
            report.foresee(len(parts), sum(sizes), None)
            raise WouldCompute
        runner = Shared(Runner(sink, workers, None, pyspark.is_standing_in()))
        tasks = [runner.task("run", part, "") for part in parts]
        try:
            self._added += [
                notes["added"] for notes in self.run.each(tasks, repeatable=False) if notes
            ]
        except (RefoldError, OSError, sqlite3.Error) as error:
            if isinstance(error, failure.FunctionError):
                raise
            # Another attempt would repeat the effects.
            raise RefoldError(f"foreach stopped partway: {error}") from None
        for size in sizes:
            report.count_task(0, size)
        workers.retire_used()
