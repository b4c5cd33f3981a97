"""What the engine asks of a front end: a `Job`."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Protocol

from refold.cache.result import Result
from refold.inputs.tree import Split


class Identity(Protocol):
    """A name for all that a job's results depend on, beside their input."""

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


class FixedIdentity(NamedTuple):
    """An identity that is known in full before any task runs."""

    digest: bytes
    is_new: bool = False
    reasons: Sequence[str] = ()

    def confirm(self) -> None:
        pass


class EarlierMerge(NamedTuple):
    """A merge from the last run that had `removed` where this one has `results[start:end]`."""

    start: int
    end: int
    removed: Sequence[Result]
    merged: Result


def _no_start_up() -> None:
    pass


class Splitting(NamedTuple):
    """The rules by which a job's input is cut into splits."""

    # The most bytes in a split, if the job knows its own costs. With 0 they are measured.
    limit: int = 0
    # Whether one split may hold several files.
    spans_files: bool = False
    # A file of up to this many bytes must not be parted.
    least: int = 0
    # A task that does what `map` does whatever its input. It is timed, and the limit is set so that
    # it takes `start_up_share` of a task's time.
    start_up: Callable[[], None] = _no_start_up
    start_up_share: float = 1 / 8
    # Whether the input is a pipe. How much of one has come must not move the limit.
    is_piped: bool = False
    # In a split of several files, results are looked for only in parts of at least this share.
    finest_share: float = 0.0


class MergePolicy:
    """The choice of which merges are worth running. This one runs them all.

    It stays with the engine, so it may learn from one merge to the next.
    """

    def begin(self, splits: int) -> None:
        """Called with the number of splits, before any merge."""

    def is_on(self) -> bool:
        """Once this is false, results are delivered without waiting for their neighbours."""
        return True

    def is_worth(self, results: Sequence[Result]) -> bool:
        return True

    def learn(self, results: Sequence[Result], merged: Result) -> None:
        """Called after each merge."""


class Job(NamedTuple):
    """A way to compute one split, and to merge results.

    `map` and `merge` are tasks: functions, or methods of a frozen value, that write their results
    in the scratch folder. Several run at once, perhaps in other processes (`refold.serialize`).

    The job's answer must not depend on where splits fall, nor on which merges are run. So `merge`
    must be associative. It need be neither commutative nor invertible, and may give None where a
    merge would not pay. The `EarlierMerge` that it gets may only make it faster.
    """

    identity: Identity
    map: Callable[[Split[Any]], Result]
    # Without one, the answer is the list of every split's result.
    merge: Callable[[Sequence[Result], EarlierMerge | None], Result | None] | None = None
    # What `merge` depends on beyond `identity`.
    merge_identity: bytes = b""
    splitting: Splitting = Splitting()
    merge_policy: MergePolicy = MergePolicy()
