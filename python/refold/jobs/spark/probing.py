"""The probe of a script's functions. It takes each row of steps on the records that flow into it.

A script may see its partitions, so only steps that take one record at a time are tried in pieces.
The rounds of a loop have the same code with other values, and share the verdict on the first.
"""

import os
import pickle
from collections.abc import Callable, Sequence
from typing import NamedTuple

from refold.cache.entry import EntryKind
from refold.cache.store import Cache
from refold.errors import IdentityLostError, InputChangedError, RefoldError, UncopyableError
from refold.functions.pool import ProcessPool, code_identity
from refold.functions.shipment import Shipment
from refold.identity.identities import Identities
from refold.identity.traced import TracedIdentity
from refold.jobs.spark import pyspark
from refold.jobs.spark.parts import Part, Partitions, flat
from refold.jobs.spark.worker import probed
from refold.options import Options
from refold.probe.functions import ConfinedPools, is_same
from refold.probe.probe import Probe, apply_verdict
from refold.probe.sample import LONGEST_RECORD, MOST_RECORDS, Sample
from refold.probe.sandbox import Sandbox, Sandboxes
from refold.probe.verdict import Cause, Verdict
from refold.report.report import Report

# By the shape of a program, a name that changes when its stored results are found to be stale.
_EDITION = EntryKind[str]("edition")


class StepProgram(NamedTuple):
    """A row of steps."""

    shipment: Shipment
    # Names its code, without the values that it holds.
    shape: bytes
    # So many of its first steps take one record at a time.
    by_record: int


class Probes:
    """The probes of one pool of `workers`. `judge` gets a verdict from a probe."""

    def __init__(
        self,
        workers: ProcessPool,
        identities: Identities,
        judge: Callable[[Probe, int, Callable[[], Sequence[Sample]]], Verdict],
        cache: Cache,
        options: Options,
        report: Report,
    ) -> None:
        self._identities, self._confined, self._judge = identities, ConfinedPools(workers), judge
        self._cache, self._options, self._report = cache, options, report
        self._sandboxes = Sandboxes(workers.tracing)
        self._verdicts: dict[tuple[bytes, int], Verdict] = {}
        self.editions: dict[Shipment, str] = {}

    def close(self) -> None:
        self._sandboxes.close()

    def verdict(self, program: StepProgram, partitions: Partitions) -> Verdict:
        entry = self._cache.entry(_EDITION, program.shape)
        if not (edition := entry.load()):
            with self._cache.index.transaction():
                entry.save(edition := entry.load() or os.urandom(8).hex())
        self.editions[program.shipment] = edition
        try:
            return self._verdict(program, partitions)
        except IdentityLostError:
            entry.save(os.urandom(8).hex())
            raise

    def _verdict(self, program: StepProgram, partitions: Partitions) -> Verdict:
        if not (parts := [part for part in flat(partitions) if part.size]):
            return Verdict()
        verdict = self._probed(program, 0, parts)
        if verdict.blank and program.shipment.fingerprint.names_a_clock:
            # No record of the sample came through, so it cannot show that the time does not matter.
            verdict = Verdict(Cause.CLOCK)
        if not verdict.cause and program.by_record and any(len(one) > 1 for one in partitions):
            # What passes between those steps need not be anything that can be copied.
            in_pieces = self._probed(program, program.by_record, parts)
            verdict = in_pieces if in_pieces.cause is Cause.SPLITS else verdict
        outcome = "it is computed in every run"
        if verdict.cause is Cause.SPLITS:
            outcome = "each partition is one task"
        apply_verdict(verdict, "function", outcome, [], self._report)
        return verdict

    def _probed(self, program: StepProgram, steps: int, parts: Sequence[Part]) -> Verdict:
        """With `steps`, so many are tried in pieces. Otherwise all are, on the sample whole."""
        if (key := (program.shape, steps)) not in self._verdicts:
            shipment = program.shipment
            services = (self._sandboxes, self._cache, self._options, self._report)
            variables = shipment.fingerprint.variables
            identity = code_identity(
                self._identities, "function", (shipment.name, steps), variables
            )
            subject = _StepsSubject(shipment, steps, identity, self._confined)
            probe = Probe(subject, [identity], None, bool(steps), *services)
            size = sum(part.size for part in parts)
            self._verdicts[key] = self._judge(
                probe, size, lambda: subject.samples(parts, self._sandboxes)
            )
            self._confined.retire_used()
        return self._verdicts[key]


class _StepsSubject:
    """A row of steps as the probe's subject."""

    def __init__(
        self, program: Shipment, steps: int, identity: TracedIdentity, workers: ConfinedPools
    ) -> None:
        self._program, self._steps = program, steps
        self._identity, self._workers = identity, workers

    def samples(self, parts: Sequence[Part], sandboxes: Sandboxes) -> list[Sample]:
        """The first records of the first part and of the last. There is none if they cannot be had,
        and the stage's own tasks then say why."""
        sides = []
        for part in {id(part): part for part in (parts[0], parts[-1])}.values():
            try:
                sides.append(
                    self._workers.call(
                        sandboxes.get(False),
                        self._identity,
                        probed.first,
                        part.flow,
                        MOST_RECORDS // 2,
                        LONGEST_RECORD,
                        pyspark.is_standing_in(),
                    )
                )
            except (InputChangedError, UncopyableError):
                raise
            except RefoldError:
                return []
        top, end = sides[0], sides[1] if len(sides) > 1 else []
        return [Sample(b"", top or end, end if top else [], len(top) * len(parts))]

    def run(self, context: bytes, records: Sequence[bytes], sandbox: Sandbox) -> bytes:
        return self._workers.call(
            sandbox,
            self._identity,
            probed.through,
            self._program,
            self._steps,
            records,
            pyspark.is_standing_in(),
        )

    def agree(self, whole: bytes, parts: Sequence[bytes], sandbox: Sandbox) -> bool:
        ours = [record for part in parts for record in pickle.loads(part)]
        theirs = pickle.loads(whole)
        return len(ours) == len(theirs) and all(map(is_same, ours, theirs))

    def is_blank(self, context: bytes, result: bytes, sandbox: Sandbox) -> bool:
        return not pickle.loads(result)
