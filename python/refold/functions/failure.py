"""An exception in the user's function, on its way from a worker to whoever called refold."""

import contextlib
import errno
import linecache
import pickle
import traceback
from collections.abc import Callable, Iterator
from typing import NamedTuple

from refold.errors import RefoldError
from refold.functions import origin

_LONGEST_CHAIN = 10


class Raised(NamedTuple):
    """One exception of a chain. Its frames are files, lines and functions."""

    frames: list[tuple[str, int, str]]
    message: str


class WorkerTraceback(Exception):  # noqa: N818 (it is shown, and never raised)
    """The cause of an exception from another process. It shows where that was raised."""


class FunctionError(RefoldError):
    """The carrier of a user's exception through the engine, which must not act on its type."""

    def __init__(self, error: Exception, subject: str) -> None:
        super().__init__(f"{type(error).__name__}: {error}, {subject}")
        error.add_note(f"refold: this was raised {subject}")
        self.error = error


def outline_of(error: BaseException | None) -> list[Raised]:
    """From the first cause on, without refold's own frames."""
    chain: list[Raised] = []
    while error and len(chain) < _LONGEST_CHAIN:
        frames = [
            (frame.f_code.co_filename, line, frame.f_code.co_name)
            for frame, line in traceback.walk_tb(error.__traceback__)
            if not origin.is_refold(frame.f_code.co_filename)
        ]
        chain.insert(0, Raised(frames, "".join(traceback.format_exception_only(error))))
        error = error.__cause__ or (None if error.__suppress_context__ else error.__context__)
    return chain


def is_full_cache(error: BaseException) -> bool:
    """Whether a disk was full, and it was none of the user's code that wrote to it."""
    if not (isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT)):
        return False
    frames = traceback.walk_tb(error.__traceback__)
    return all(origin.is_installed(frame.f_code.co_filename) for frame, _ in frames)


def from_worker(pickled: bytes | None, chain: list[Raised], subject: str) -> RefoldError:
    error: Exception | None = None
    with contextlib.suppress(Exception):
        error = pickle.loads(pickled) if pickled else None
    if isinstance(error, RefoldError):
        return error
    error = error or RefoldError(chain[-1].message.strip())
    shown = "\nWhich led to:\n\n".join(map(_formatted, chain))
    error.__cause__ = WorkerTraceback(f"\n{shown.rstrip()}")
    return FunctionError(error, subject)


def _formatted(raised: Raised) -> str:
    """The lines are looked up here, since only this process knows a notebook's cells."""
    for file, _, _ in raised.frames:
        linecache.checkcache(file)
    frames = traceback.format_list([(*frame, None) for frame in raised.frames])
    return "".join(["Traceback (most recent call last):\n", *frames, raised.message])


@contextlib.contextmanager
def blaming(subject: Callable[[], str]) -> Iterator[None]:
    """For the user's code in this process."""
    try:
        yield
    except RefoldError:
        raise
    except Exception as error:
        if is_full_cache(error):
            raise
        raise FunctionError(error, subject()) from None


@contextlib.contextmanager
def as_raised() -> Iterator[None]:
    """Gives the caller the user's exception itself."""
    try:
        yield
    except FunctionError as carrier:
        error = carrier.error
    else:
        return
    raise error
