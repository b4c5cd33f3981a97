"""Temporary folders that do not outlive their process for long, even after `kill -9`."""

import contextlib
import fcntl
import itertools
import os
import shutil
from collections.abc import Iterator
from typing import IO

from refold import travel

# An output is written in such a folder beside its place, and then moved there.
STAGING_PREFIX = ".refold-staging-"
# What the path of a `memory_file` resolves to.
MEMORY_FILE = "/memfd:split (deleted)"


class Scratch:
    """A new folder in `parent`, locked for as long as it is in use.

    Making one removes those with the same prefix that nobody holds.
    """

    def __init__(self, parent: str, prefix: str) -> None:
        for name in os.listdir(parent):
            if name.startswith(prefix) and len(name) == len(prefix) + 16:
                remove_if_abandoned(os.path.join(parent, name))
        self._names = itertools.count()
        while True:
            self.path = os.path.join(parent, prefix + os.urandom(8).hex())
            os.mkdir(self.path)
            # Until it is locked, another run may take it for abandoned.
            with contextlib.suppress(FileNotFoundError):
                self._lock = os.open(self.path, os.O_RDONLY)
                with contextlib.suppress(OSError):  # Where locks fail, nothing is removed either.
                    fcntl.flock(self._lock, fcntl.LOCK_EX)
                if os.path.exists(self.path):
                    return
                os.close(self._lock)

    def new_path(self) -> str:
        return f"{self.path}/{next(self._names)}"

    def __fspath__(self) -> str:
        return self.path

    def __reduce__(self) -> travel.Recipe:
        """A child process gets just the path."""
        return str, (self.path,)

    def on_worker(self) -> travel.Recipe:
        return _of_site, ()

    def close(self) -> None:
        shutil.rmtree(self.path, ignore_errors=True)
        os.close(self._lock)


def _of_site() -> object:
    return travel.here().cache.scratch


def remove_if_abandoned(path: str) -> None:
    """Remove a folder, unless someone holds a lock on it."""
    with contextlib.suppress(OSError), _alone_in(path):
        shutil.rmtree(path)


def is_held(path: str) -> bool:
    try:
        with _alone_in(path):
            return False
    except OSError as error:
        return isinstance(error, BlockingIOError)


@contextlib.contextmanager
def _alone_in(folder: str) -> Iterator[None]:
    lock = os.open(folder, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
    try:
        fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        yield
    finally:
        os.close(lock)


def memory_file() -> IO[bytes]:
    """Unbuffered, and without a name."""
    if hasattr(os, "memfd_create"):
        return open(os.memfd_create("split"), "r+b", buffering=0)
    import tempfile

    return tempfile.TemporaryFile(buffering=0)
