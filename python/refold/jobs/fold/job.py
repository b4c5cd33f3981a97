"""The user's two functions as the engine's job."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

from refold.cache.result import Result
from refold.cache.scratch import Scratch
from refold.engine.job import Job, Splitting
from refold.functions.merger import MergeTask, ShrinkingMerges
from refold.functions.parcel import Parcel
from refold.functions.pool import ProcessPool, code_identity
from refold.functions.shipment import ShipmentMember
from refold.identity.identities import Identities
from refold.identity.observer import Listener
from refold.identity.traced import TracedIdentity
from refold.inputs.tree import Split
from refold.jobs.fold import task
from refold.jobs.fold.input import FoldInput, subject_of

# Each result is stored and merged, which a plain loop over large blocks hardly pays for.
_START_UP_SHARE = 1 / 40


class FoldFunction(NamedTuple):
    """One of the user's two functions, ready for a pool."""

    shipped: ShipmentMember
    identity: TracedIdentity

    @classmethod
    def of(
        cls, role: str, shipped: ShipmentMember, identities: Identities, *parts: str
    ) -> "FoldFunction":
        code, variables = (shipped.name, *parts), shipped.fingerprint.variables
        return cls(shipped, code_identity(identities, role, code, variables))


class _FoldTask(NamedTuple):
    """The task that calls the user's `map` on a split."""

    function: ShipmentMember
    identity: Listener
    workers: ProcessPool
    scratch: Scratch
    data_of: Callable[[Split[Any]], bytes]

    def start_up(self) -> None:
        self.workers.call(self.identity, lambda: "while map was loaded", task.load, self.function)

    def map(self, split: Split[Any]) -> Result:
        data, out = Parcel(split.name, lambda: self.data_of(split)), self.scratch.new_path()
        subject = functools.partial(subject_of, split)
        self.workers.call(self.identity, subject, task.map_split, self.function, data, out)
        return Result.of(out, {})


def fold_job(
    map: FoldFunction,
    merge: FoldFunction,
    workers: ProcessPool,
    scratch: Scratch,
    given: FoldInput,
) -> Job:
    mapping = _FoldTask(*map, workers, scratch, given.data_of)
    return Job(
        map.identity,
        mapping.map,
        MergeTask(*merge, workers, scratch).merge,
        merge.identity.digest,
        Splitting(
            spans_files=given.spans_files, start_up=mapping.start_up, start_up_share=_START_UP_SHARE
        ),
        ShrinkingMerges(),
    )
