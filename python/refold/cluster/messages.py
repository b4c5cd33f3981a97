"""What the client and the workers send each other."""

import dataclasses
import os
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from refold.cache.result import Span
from refold.cluster.secrets import PLACEHOLDER
from refold.machine import search_path


class FetchRequest(NamedTuple):
    """A result, or some spans of it, to be fetched."""

    name: bytes
    size: int
    # None for all of it.
    spans: Sequence[Span] | None
    # Those that are thought to have it.
    holders: Sequence[str]
    path: str = ""


class WorkerInfo(NamedTuple):
    """A worker, as it introduces itself."""

    address: str
    # As messages name it.
    name: str
    # That of its store.
    id: bytes
    threads: int
    versions: Mapping[str, str]


class ClientContext(NamedTuple):
    """What a site takes over from the client."""

    folder: str
    names: Sequence[str]
    path: Sequence[str]
    environment: Mapping[str, str]

    @classmethod
    def now(cls, withheld: Iterable[str]) -> "ClientContext":
        names = os.listdir() if os.access(".", os.R_OK) else []
        environment = dict(os.environ) | dict.fromkeys(withheld, PLACEHOLDER)
        return cls(os.getcwd(), names, search_path(), environment)


@dataclasses.dataclass(frozen=True, repr=False)
class TaskBatch:
    """The tasks that go to a worker together."""

    # The batches of one run share sites.
    run: bytes
    versions: Mapping[str, str]
    # These are pickled, and only a site loads them.
    surroundings: bytes
    tasks: Sequence[bytes]

    def __repr__(self) -> str:
        """Dask logs it, and the environment may hold secrets."""
        return f"<{len(self.tasks)} of refold's tasks>"


class TaskOutcome(NamedTuple):
    """The end of one task."""

    is_done: bool
    # The value or the exception, pickled.
    data: bytes
    seconds: float


class Reply(NamedTuple):
    """A worker's answer to a batch."""

    member: WorkerInfo
    # They end at the first failure.
    outcomes: Sequence[TaskOutcome] = ()
    # Each the number of a `Callback`, and its arguments.
    calls: Sequence[tuple[int, tuple[object, ...]]] = ()
    # The results that it has copied from other workers, and all the bytes that it got from them.
    copied: Sequence[tuple[bytes, int]] = ()
    moved_bytes: int = 0
    # What went wrong with the worker, and not with a task.
    fault: str | None = None
