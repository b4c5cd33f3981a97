"""Temporary folders that do not outlive their process for long, even after `kill -9`."""

import contextlib
import fcntl
import itertools
import os
import shutil
import stat
from collections.abc import Iterator
from typing import IO

# An output is written in such a folder beside its place, and then moved there.
STAGING_PREFIX = ".refold-staging-"
_LOCK = ".lock"


class Scratch:
    """A new private folder in `parent`, locked for as long as it is in use.

    Making one removes those with the same prefix that nobody holds. The lock is on a file within,
    since NFS shows no other machine a lock on a folder.
    """

    def __init__(self, parent: str, prefix: str) -> None:
        for name in os.listdir(parent):
            if name.startswith(prefix) and len(name) == len(prefix) + 16:
                _remove_if_unlocked(os.path.join(parent, name))
        self._names = itertools.count()
        while True:
            self.path = os.path.join(parent, prefix + os.urandom(8).hex())
            os.mkdir(self.path, 0o700)
            # Until it is locked, another run may take it for abandoned.
            with contextlib.suppress(FileNotFoundError):
                path = os.path.join(self.path, _LOCK)
                self._lock = os.open(path, os.O_RDWR | os.O_CREAT | os.O_EXCL, 0o600)
                with contextlib.suppress(OSError):  # Where locks fail, nothing is removed either.
                    fcntl.flock(self._lock, fcntl.LOCK_EX)
                if os.path.exists(path):
                    return
                os.close(self._lock)

    def new_path(self) -> str:
        return f"{self.path}/{next(self._names)}"

    def __fspath__(self) -> str:
        return self.path

    def __reduce__(self) -> tuple[type[str], tuple[str]]:
        """A child process gets just the path."""
        return str, (self.path,)

    def close(self) -> None:
        _remove(self.path, self._lock)


def _remove_if_unlocked(folder: str) -> None:
    with contextlib.suppress(OSError):
        # In a shared parent, another user's may be a link, or become one.
        status = os.lstat(folder)
        if status.st_uid != os.geteuid() or not stat.S_ISDIR(status.st_mode):
            return
        try:
            lock = os.open(os.path.join(folder, _LOCK), os.O_RDWR)
        except FileNotFoundError:
            # This fails if its maker has just come to the lock.
            os.rmdir(folder)
            return
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except OSError:
            os.close(lock)
        else:
            _remove(folder, lock)


def _remove(folder: str, lock: int) -> None:
    """The lock's file goes last, so that the next run can finish what a killed one began."""
    with contextlib.suppress(OSError):
        try:
            for entry in [entry for entry in os.scandir(folder) if entry.name != _LOCK]:
                if entry.is_dir(follow_symlinks=False):
                    shutil.rmtree(entry, ignore_errors=True)
                else:
                    with contextlib.suppress(OSError):
                        os.unlink(entry)
            if os.listdir(folder) == [_LOCK]:
                os.unlink(os.path.join(folder, _LOCK))
        finally:
            # NFS keeps an open file under another name.
            os.close(lock)
        os.rmdir(folder)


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
