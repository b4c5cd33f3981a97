"""One script's run. It resolves datasets, stage by stage, and keeps the workers between actions."""

import base64
import functools
import pickle
import weakref
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from typing import Any, Generic, NamedTuple, Protocol, TypeVar

from refold.cache.result import Result
from refold.engine.executor import each
from refold.engine.job import Job
from refold.functions.pool import FIXED_VARIABLES, ProcessPool, code_identity, surroundings
from refold.functions.shipment import Shipment
from refold.identity.identities import Identities
from refold.identity.traced import TracedIdentity
from refold.inputs.place import Found, as_stored
from refold.inputs.source import Source
from refold.inputs.tree import Node
from refold.jobs.spark import pyspark
from refold.jobs.spark.added import added_files
from refold.jobs.spark.parts import Part, Partitions, StageSink, shipments_in
from refold.jobs.spark.probing import Probes, StepProgram
from refold.jobs.spark.stage import PartTask, stage_of
from refold.jobs.spark.worker import sinks
from refold.probe.probe import Probe, apply_verdict, note_observed, observed
from refold.probe.sample import Sample
from refold.probe.verdict import Verdict
from refold.report.counts import Counts, Forecast
from refold.run.changes import Label
from refold.run.evaluator import Phase
from refold.run.run import Run
from refold.serialize import Shared

T = TypeVar("T")

RANDOM = "a function draws random numbers without a seed, so it is computed in every run"
# Those of a stage that are remembered, to tell the user what has changed.
_MOST_PROGRAMS = 8


class WouldCompute(BaseException):
    """The end of a dry run, at the first stage with work to do."""


class Lineage(Protocol):
    """A dataset, as a session resolves it."""

    @property
    def parents(self) -> Sequence["Lineage"]: ...

    @property
    def is_kept(self) -> bool: ...

    def resolve(self, session: "Session", *parents: Partitions) -> Partitions: ...


class ActionResult(NamedTuple, Generic[T]):
    """An action's value, and what each of its tasks added to the accumulators."""

    value: T
    added: list[dict[int, Any]]


class Session:
    """The state that a script's actions share in one run: its processes, shuffles and scans."""

    def __init__(self, run: Run) -> None:
        self.run, self.options, self._report = run, run.options, run.report
        self._pool: tuple[ProcessPool, Identities] | None = None
        self._probes: Probes | None = None
        self._identities: dict[object, TracedIdentity] = {}
        self._scans: dict[object, tuple[list[Found], list[Source]]] = {}
        self._occurrences: Counter[str] = Counter()
        # Shuffles and cached datasets. Those of an action count once it has ended well.
        self._kept: weakref.WeakKeyDictionary[Lineage, Partitions] = weakref.WeakKeyDictionary()
        self._keeping: dict[Lineage, Partitions] = {}
        self._added: list[str] = []
        # Those that the executor has lost, whose tasks have added to the accumulators already.
        self._counted: weakref.WeakSet[Lineage] = weakref.WeakSet()

    def act(self, action: Callable[["Session"], T]) -> ActionResult[T]:
        self._keeping, self._added = {}, []
        if self.run.retry.losses:
            self._counted.update(self._kept)
            self._kept.clear()
        if self._pool and (
            self._pool[0].surroundings != surroundings()
            or self._pool[1].no_reuse != self.run.no_reuse
        ):
            self.close()
        try:
            value = action(self)
        except BaseException:
            self.close()
            self._scans.clear()
            raise
        self._kept.update(self._keeping)
        return ActionResult(value, [pickle.loads(base64.b64decode(added)) for added in self._added])

    def close(self) -> None:
        """End its processes. The next action starts others."""
        if self._pool:
            self._pool[0].close(self.run.executor)
        if self._probes:
            self._probes.close()
        self._pool = self._probes = None
        self._identities.clear()

    def _started(self) -> tuple[ProcessPool, Identities]:
        if not self._pool:
            run = self.run
            identities = run.identities(run.own_paths()[:1], (*FIXED_VARIABLES,))
            self._pool = (
                ProcessPool(
                    identities.tracing, run.cache.root, run.options.threads, False, added_files()
                ),
                identities,
            )
        return self._pool

    def probe(self, program: StepProgram, partitions: Partitions) -> Verdict:
        (workers, identities) = self._started()
        self._probes = self._probes or Probes(
            workers, identities, self._verdict, self.run.cache, self.options, self._report
        )
        return self._probes.verdict(program, partitions)

    def _verdict(self, probe: Probe, size: int, samples: Callable[[], Sequence[Sample]]) -> Verdict:
        return probe.verdict(size, samples)

    def sources(self, patterns: Sequence[str], is_binary: bool = False) -> list[Source]:
        """As in Spark, each action reads the files as they then are."""
        own, listing = self.run.own_paths()[:1], self.run.files
        files = [one for pattern in patterns for one in listing.flat(pattern, own, (".", "_"))]
        files = as_stored(files) if is_binary else files
        label = f" {','.join(patterns)}{' as stored' * is_binary}"
        if label in self._scans and self._scans[label][0] == files:
            return self._scans[label][1]
        sources = self.run.scanner.scan(files, label).sources
        if all(s.observed.proves(found.stamp) for s, found in zip(sources, files, strict=True)):
            self._scans[label] = files, sources
        return sources

    def resolve(self, dataset: Lineage) -> Partitions:
        """Runs the stages that it needs. A loop makes long lineages, so this does not recurse."""
        known: dict[Lineage, Partitions] = {}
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
        self,
        parts: Sequence[Part],
        sink: StageSink,
        merge: Shipment | None = None,
        counts: bool = True,
    ) -> list[Result]:
        """A result for each part, or with `merge` fewer. `counts` is for the accumulators."""
        if not parts:
            return []
        report, (workers, _) = self._report, self._started()
        programs = [program for part in parts for program in part.programs]
        programs = [*dict.fromkeys([*programs, *shipments_in([*sink.settings, merge])])]
        if any(program.fingerprint.is_random for program in programs):
            report.forgo_reuse()
            report.note_reason(RANDOM)
        identity = self._identity(programs)
        if verdict := observed(identity, self.options.tracing):
            apply_verdict(verdict, "function", "it is computed in every run", [identity], report)
        root, job = stage_of(parts, sink, merge, identity, workers, self.run.cache.scratch)
        report.add(Counts(stages=1))
        results = self._evaluate(root, job, self._label(sink, programs))
        identity.is_new = False
        note_observed(identity, self.options.tracing, report)
        workers.retire_used()
        self._added += [one.notes["added"] for one in results if counts and one.notes]
        return [*results]

    def _evaluate(self, root: Node, job: Job, label: Label) -> Sequence[Result]:
        return self.run.evaluator.evaluate(root, job, label).results

    def _identity(self, programs: Sequence[Shipment]) -> TracedIdentity:
        """The stages of a loop share one, unless the script changes a file that they read."""
        outlines = sorted({program.fingerprint.outline for program in programs})
        variables = sorted({name for one in programs for name in one.fingerprint.variables})
        probed = self._probes.editions if self._probes else {}
        editions = sorted({probed[program] for program in programs if program in probed})
        known = self._identities.get(key := (*outlines, *variables, *editions))
        if not (known and known.holds()):
            self._identities[key] = code_identity(self._started()[1], "stage", key, variables)
        return self._identities[key]

    def _label(self, sink: StageSink, programs: Sequence[Shipment]) -> Label:
        self._occurrences[kind := sink.write.__name__] += 1
        parts = defaultdict[str, str](str)
        # Several programs may each have a part of one name, such as "a lambda".
        for program in programs[:_MOST_PROGRAMS]:
            for name, part in program.fingerprint.parts.items():
                parts[name] += part if part not in parts[name] else ""
        return Label(f" {kind} {self._occurrences[kind]}", parts)

    def each(self, parts: Sequence[Part]) -> None:
        """For their effects, so every part runs and nothing is stored."""
        self._report.add(Counts(stages=1))
        self._report.explain("foreach is never skipped")
        self._visit(parts, sum(piece.size for part in parts for piece in part.pieces))

    def _visit(self, parts: Sequence[Part], size: int) -> None:
        workers, _ = self._started()
        self.run.retry.forbid("foreach had begun.\nIt is not started again, since it has effects.")
        run = Shared(
            PartTask(StageSink(sinks.to_nowhere), workers, None, pyspark.is_standing_in()).run
        )
        tasks = [functools.partial(run, part, "") for part in parts]
        done = each(tasks, self.run.executor, repeatable=False)
        self._added += [notes["added"] for notes in done if notes]
        self._report.add(Counts(tasks_run=len(parts), computed_bytes=size))
        workers.retire_used()


class DrySession(Session):
    """The session of a dry run. It serves what is stored, and ends the script at the first work."""

    def _verdict(self, probe: Probe, size: int, samples: Callable[[], Sequence[Sample]]) -> Verdict:
        return probe.known()

    def _evaluate(self, root: Node, job: Job, label: Label) -> Sequence[Result]:
        if self.run.evaluator.forecast(root, job, label).forecast.tasks:
            raise WouldCompute
        return self.run.evaluator.evaluate(root, job, phase=Phase.SURVEY).results

    def _visit(self, parts: Sequence[Part], size: int) -> None:
        self._report.foresee(Forecast(len(parts), size, None))
        raise WouldCompute
