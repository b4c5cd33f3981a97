"""Runs a long operation of the core, with progress, and so that Ctrl-C stops it."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor, wait
from typing import Protocol, TypeVar

from refold import _core, machine
from refold.errors import RefoldError

T = TypeVar("T")

# These wait for the disk or the network while the others keep the cores busy.
_SPARE_THREADS = 2
# Each holds some 40 MB.
_MOST_THREADS = 16


class Watcher(Protocol):
    """A display of an operation's progress and warnings."""

    def begin(self, size: int | None) -> None: ...
    def advance(self, size: int) -> None: ...
    def warn(self, message: str) -> None: ...


def watched(
    operation: Callable[[_core.Work], T], watcher: Watcher, device: _core.Device | None = None
) -> T:
    work = _core.Work(min(machine.available_cores() + _SPARE_THREADS, _MOST_THREADS), device)
    with ThreadPoolExecutor(1) as thread:
        outcome = thread.submit(operation, work)
        try:
            while wait([outcome], timeout=0.1).not_done:
                done, total = work.progress()
                watcher.begin(total or None)
                watcher.advance(done)
            return outcome.result()
        except _core.InvalidError as error:
            raise RefoldError(str(error)) from None
        finally:
            work.stop()
