"""What the engine asks of a front end."""

import enum
from collections.abc import Sequence
from typing import NamedTuple, Protocol

from refold.cache.result import Result
from refold.inputs.tree import Node
from refold.inputs.tree import Split as Split


class Verdict(enum.Enum):
    """What a job says of a node."""

    USE = enum.auto()
    SKIP = enum.auto()
    # Some of it is wanted: ask again of its parts.
    DESCEND = enum.auto()


class Identity(Protocol):
    """Covers all that a step's results depend on, beside their input."""

    @property
    def digest(self) -> bytes: ...

    @property
    def is_new(self) -> bool:
        """Whether it is known that nothing was stored under it before this run."""

    @property
    def reasons(self) -> Sequence[str]:
        """Sentences on why results from before this identity do not serve."""

    def confirm(self) -> None:
        """Called after results were looked up and before they are used.

        Another run may have stored them, and found more dependencies in doing so. Raises
        `IdentityLostError` unless those hold too.
        """


class EarlierMerge(NamedTuple):
    """A merge from the last run that had `removed` where this one has `results[start:end]`."""

    start: int
    end: int
    removed: Sequence[Result]
    merged: Result


class Job(Protocol):
    """`map` and `merge` run on the executor, several at once, and write into the cache's scratch.

    On a cluster they run on a copy of the job (see `refold.travel`).

    The job's answer must not depend on where splits fall, nor on which merges are run.
    """

    @property
    def identity(self) -> Identity:
        """That of `map`."""

    @property
    def merge_identity(self) -> bytes:
        """What `merge` depends on beyond `identity`."""

    @property
    def merges(self) -> bool:
        """If not, the answer is the list of every split's result. It may turn false in mid-run."""

    @property
    def shares_splits(self) -> bool:
        """Whether one split may hold several files."""

    @property
    def min_split(self) -> int:
        """A file of up to this many bytes must not be parted."""

    @property
    def split_limit(self) -> int:
        """The most bytes in a split, if the job knows its own costs. With 0 they are measured."""

    @property
    def start_up_share(self) -> float:
        """Where costs are measured, the share of a task's time that its start-up may take."""

    @property
    def batch_size(self) -> int:
        """`map` gets splits together up to this many bytes. With 0 it gets one at a time."""

    def choose(self, node: Node) -> Verdict: ...

    def start_up(self) -> None:
        """Do what a map task does whatever its input, so that the engine can time it."""

    def map(self, splits: Sequence[Split]) -> Sequence[Result]:
        """One result for each split."""

    def merge(self, results: Sequence[Result], earlier: EarlierMerge | None) -> Result | None:
        """One result that stands for `results`, or None if that would cost more than it saves.

        It must be associative, and need be neither commutative nor invertible. `earlier` may
        make it faster, and must not change the job's answer.
        """
