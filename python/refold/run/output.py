"""Where a job's output goes: a stream that its reader may leave, or a file that appears whole."""

import contextlib
import errno
import os
import shutil
import sys
from collections.abc import Callable, Iterator
from typing import IO

from refold import _core
from refold.cache.scratch import STAGING_PREFIX, Scratch
from refold.errors import ReaderGoneError, RefoldError, UsageError
from refold.run.overwrite import Target


@contextlib.contextmanager
def cannot_write(name: str) -> Iterator[None]:
    """Gives an `OSError` in the block a message for the user."""
    try:
        yield
    except OSError as error:
        raise RefoldError(f"cannot write {name}: {error.strerror}") from None


def write_all(file: IO[bytes], data: bytes) -> None:
    rest = memoryview(data)
    while rest:
        rest = rest[os.write(file.fileno(), rest) :]


class Sink:
    """A stream for a job's output. `name` follows "cannot write"."""

    def __init__(self, file: IO[bytes], name: str, on_write: Callable[[], object] = bool) -> None:
        self._file, self._name, self._on_write = file, name, on_write
        self.size = 0
        # So many of the next bytes have been written before, by a job that has started again.
        self.repeats = 0

    def write(self, data: bytes) -> None:
        data = data[self._pass_over(len(data)) :]
        with self._errors():
            write_all(self._file, data)
        self.size += len(data)

    def copy(self, path: str, start: int = 0) -> None:
        with open(path, "rb", buffering=0) as file, self._errors():
            file.seek(start + self._pass_over(os.path.getsize(path) - start))
            self.size += _core.copy(file, self._file)

    def _pass_over(self, size: int) -> int:
        self.repeats -= (skipped := min(size, self.repeats))
        if size > skipped:
            self._on_write()
        return skipped

    @contextlib.contextmanager
    def _errors(self) -> Iterator[None]:
        with cannot_write(self._name):
            try:
                yield
            except BrokenPipeError:
                raise ReaderGoneError from None


def standard_output(on_write: Callable[[], object] = bool) -> Sink:
    """`on_write` is called before each write of at least a byte."""
    return Sink(sys.stdout.buffer, "to standard output", on_write)


class StagedFile:
    """A file that appears whole.

    It is written at `path`, which has the `ending`, and `publish` puts it in its place.
    """

    def __init__(self, given: str, ending: str = "") -> None:
        import tempfile

        if "://" in given:
            raise UsageError(f"cannot write {given}: outputs are local files")
        self._given, self._target = given, os.path.realpath(given)
        with cannot_write(self._given):
            if os.path.isdir(self._target):
                raise IsADirectoryError(0, "It is a folder")
            folder = tempfile.gettempdir() if is_device(given) else os.path.dirname(self._target)
            os.makedirs(folder, exist_ok=True)
            self._staging = Scratch(folder, STAGING_PREFIX)
        self.path = self._staging.new_path() + ending

    def publish(self, target: Target | None = None) -> str:
        """Gives the real path, or a device's as it was given."""
        with cannot_write(self._given):
            if is_device(self._given):
                with open(self.path, "rb") as staged, open_to_write(self._given) as device:
                    shutil.copyfileobj(staged, device)
                return self._given
            if target:
                target.note(self.path)
            # Without this, a power cut could leave an empty file in the old output's place.
            sync(self.path)
            with contextlib.suppress(FileNotFoundError):
                shutil.copymode(self._target, self.path)
            os.replace(self.path, self._target)
            sync(os.path.dirname(self._target))
        return self._target

    def close(self) -> None:
        self._staging.close()


@contextlib.contextmanager
def writing(path: str | None, stdout: Sink, target: Target | None = None) -> Iterator[Sink]:
    """A file that takes the place of `path` if the block ends well. Without one, `stdout`."""
    if path is None:
        yield stdout
        return
    if target:
        target.require_replaceable()
    with contextlib.closing(StagedFile(path)) as staged, contextlib.ExitStack() as stack:
        with cannot_write(path):
            file = stack.enter_context(open(staged.path, "wb"))
        yield Sink(file, path)
        staged.publish(target)


def require_writable(path: str, target: Target | None) -> None:
    """Raises what `writing` would raise as it begins."""
    if target:
        target.require_replaceable()
    StagedFile(path).close()


def sync(*paths: str) -> None:
    """Wait until these files and folders are on the drive, where that can be asked for."""
    for path in paths:
        try:
            with contextlib.ExitStack() as stack:
                stack.callback(os.close, descriptor := os.open(path, os.O_RDONLY))
                _core.sync(descriptor)
        except OSError as error:
            # A folder may be writable and not readable, and some file systems sync no folders.
            if error.errno not in (errno.EACCES, errno.EINVAL, errno.ENOTSUP):
                raise


def is_device(path: str) -> bool:
    """Whether it takes what is written, but does not keep it under that name."""
    is_special = os.path.exists(path) and not (os.path.isfile(path) or os.path.isdir(path))
    return is_special or _descriptor(path) is not None


def open_to_write(path: str) -> IO[bytes]:
    """Linux would open /dev/stdout anew, and so empty a file to which the shell appends."""
    descriptor = _descriptor(path)
    return open(path if descriptor is None else os.dup(descriptor), "wb")


def _descriptor(path: str) -> int | None:
    folder, name = os.path.split(path)
    if folder in ("/dev/fd", "/proc/self/fd") and name.isdecimal():
        return int(name)
    return {"/dev/stdout": 1, "/dev/stderr": 2}.get(path)
