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
from refold.cache.stamp import Stamp
from refold.errors import ReaderGoneError, RefoldError, UsageError
from refold.run.overwrite import Target, address_of, digest_of
from refold.s3.url import is_s3

# A file system commits its journal once for all the syncs that are waiting.
SYNCS_AT_ONCE = 32
# The endings of formats that are not text, and that refold never writes.
BINARY_FORMATS = {
    *("xlsx", "xls", "xlsm", "xlsb", "ods", "numbers", "pdf", "doc", "docx", "odt", "pptx"),
    *("db", "duckdb", "ddb", "sqlite", "sqlite3", "mdb", "accdb", "dbf", "tar", "png", "jpg"),
    *("arrow", "arrows", "feather", "ipc", "orc", "avro", "lance", "vortex", "msgpack", "bson"),
    *("pkl", "pickle", "npy", "npz", "h5", "hdf5", "nc", "mat", "rds", "rda", "rdata", "dta"),
    *("sav", "sas7bdat", "xpt", "gpkg", "shp"),
}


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
    """A file that appears whole, on a disk or in S3.

    It is written at `path`, which has the `ending`, and `publish` puts it in its place. An old one
    with the same bytes is not touched, so whatever reads that has nothing to do.
    """

    def __init__(self, given: str, ending: str = "") -> None:
        import tempfile

        if "://" in given and not is_s3(given):
            raise UsageError(f"cannot write {given}: outputs are local files, or in s3://")
        self._given, self._target = given, address_of(given)
        if is_s3(given):
            from refold.s3 import upload

            self._bucket, self._key = upload.opened(given)
            if not os.path.basename(self._key):
                raise UsageError(f"cannot write {given}: it names a folder, and no object")
        with cannot_write(self._given):
            if os.path.isdir(self._target):
                raise IsADirectoryError(0, "It is a folder")
            is_apart = is_device(given) or is_s3(given)
            folder = tempfile.gettempdir() if is_apart else os.path.dirname(self._target)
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
            if self._is_there():
                return self._target
            if is_s3(self._given):
                from refold.s3 import upload

                upload.upload(self._bucket, {self._key: self.path})
                return self._target
            # Without this, a power cut could leave an empty file in the old output's place.
            sync(self.path)
            with contextlib.suppress(FileNotFoundError):
                shutil.copymode(self._target, self.path)
            os.replace(self.path, self._target)
            sync(os.path.dirname(self._target))
        return self._target

    def _is_there(self) -> bool:
        old = Stamp.if_any(self._target)
        may_be = is_s3(self._given) or (old and old.size == os.path.getsize(self.path))
        return bool(may_be) and digest_of(self._target) == digest_of(self.path)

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
    """A descriptor is duplicated: opening /dev/stdout would empty a file that is appended to."""
    descriptor = _descriptor(path)
    return open(path if descriptor is None else os.dup(descriptor), "wb")


def _descriptor(path: str) -> int | None:
    folder, name = os.path.split(path)
    if folder in ("/dev/fd", "/proc/self/fd") and name.isdecimal():
        return int(name)
    return {"/dev/stdout": 1, "/dev/stderr": 2}.get(path)
