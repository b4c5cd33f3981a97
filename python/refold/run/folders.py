"""A folder in which some files are replaced and the others stay untouched, on a disk or in S3.

A file goes by its path within the folder. Its *mark* changes whenever it is written.
"""

import abc
import contextlib
import os
import shutil
import tempfile
from collections.abc import Callable, Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor

from refold.cache.scratch import STAGING_PREFIX, Scratch
from refold.cache.stamp import Stamp
from refold.cache.store import link
from refold.run.output import SYNCS_AT_ONCE, cannot_write, sync
from refold.run.overwrite import digest_of
from refold.s3.url import is_s3


class Folder(abc.ABC):
    """The folder that the user has `given`. Its `address` is the same for every spelling."""

    given: str
    address: str

    @abc.abstractmethod
    def marks(self) -> dict[str, str]:
        """Those of all files below it."""

    @abc.abstractmethod
    def digest(self, name: str) -> str | None:
        """Of a file's content, in hex, if that can be told."""

    @abc.abstractmethod
    def staging(self) -> Scratch:
        """A place in which to write its new files."""

    @abc.abstractmethod
    def change(self, new: Mapping[str, str], removed: Iterable[str]) -> dict[str, str]:
        """`new` has the staged path for each file. Gives their marks."""


def folder_at(given: str) -> Folder:
    return _BucketFolder(given) if is_s3(given) else _DiskFolder(given)


class _DiskFolder(Folder):
    """A folder on the disk. All new files are on the drive before the first takes its place."""

    def __init__(self, given: str) -> None:
        self.given, self.address = given, os.path.realpath(given)

    def marks(self) -> dict[str, str]:
        paths = files_below(self.address)
        pairs = zip(paths, Stamp.each([f"{self.address}/{one}" for one in paths]), strict=True)
        return {path: stamp.encode().decode() if stamp else "" for path, stamp in pairs}

    def digest(self, name: str) -> str | None:
        return digest_of(f"{self.address}/{name}")

    def staging(self) -> Scratch:
        """Beside it, where its readers do not look, if files can be moved from there."""
        with cannot_write(self.given):
            os.makedirs(parent := os.path.dirname(self.address), exist_ok=True)
            is_apart = os.path.ismount(self.address) or not os.access(parent, os.W_OK)
            is_within = is_apart and os.path.isdir(self.address)
            return Scratch(self.address if is_within else parent, STAGING_PREFIX)

    def change(self, new: Mapping[str, str], removed: Iterable[str]) -> dict[str, str]:
        places = {name: f"{self.address}/{name}" for name in new}
        gone = [f"{self.address}/{name}" for name in removed]
        with cannot_write(self.given), ThreadPoolExecutor(SYNCS_AT_ONCE) as threads:
            list(threads.map(sync, new.values()))
            self._move({place: new[name] for name, place in places.items()}, gone)
            touched = {one for path in (*places.values(), *gone) for one in self._above(path)}
            for folder in sorted(touched - {self.address}, reverse=True):
                with contextlib.suppress(OSError):
                    os.rmdir(folder)
            touched.add(os.path.dirname(self.address))
            list(threads.map(sync, filter(os.path.isdir, touched)))
            return {name: Stamp.of(place).encode().decode() for name, place in places.items()}

    def _move(self, new: Mapping[str, str], gone: Iterable[str]) -> None:
        """All files or none, unless the process is killed. `new` has each place's staged file."""
        os.makedirs(self.address, exist_ok=True)
        with contextlib.closing(self.staging()) as aside, contextlib.ExitStack() as undo:
            for place in [*new, *filter(os.path.lexists, gone)]:
                with cannot_write(self.given.rstrip("/") + place.removeprefix(self.address)):
                    if os.path.exists(place):
                        link(place, old := aside.new_path())
                        undo.callback(_attempt, os.replace, old, place)
                    else:
                        undo.callback(_attempt, os.unlink, place)
                    if place in new:
                        os.makedirs(os.path.dirname(place), exist_ok=True)
                        _attempt(shutil.copymode, place, new[place])
                        os.replace(new[place], place)
                    else:
                        os.unlink(place)
            undo.pop_all()

    def _above(self, path: str) -> Iterable[str]:
        while len(path) > len(self.address):
            yield (path := os.path.dirname(path))


class _BucketFolder(Folder):
    """A prefix in a bucket."""

    def __init__(self, given: str) -> None:
        from refold.s3 import upload

        self._bucket, key = upload.opened(given)
        self._folder = key.strip("/")
        self._prefix = self._folder and f"{self._folder}/"
        self.given, self.address = given, f"s3://{self._bucket.name}/{self._folder}"

    def marks(self) -> dict[str, str]:
        objects = self._bucket.below(self._folder).objects
        return {one.key.removeprefix(self._prefix): one.tag or "" for one in objects}

    def digest(self, name: str) -> str | None:
        from refold.s3 import upload

        return upload.digest_at(self._bucket, self._prefix + name)

    def staging(self) -> Scratch:
        with cannot_write(self.given):
            return Scratch(tempfile.gettempdir(), STAGING_PREFIX)

    def change(self, new: Mapping[str, str], removed: Iterable[str]) -> dict[str, str]:
        from refold.s3 import upload

        tags = upload.upload(self._bucket, {self._prefix + name: new[name] for name in new})
        with ThreadPoolExecutor(SYNCS_AT_ONCE) as requests:
            list(requests.map(self._bucket.delete, (self._prefix + name for name in removed)))
        return {name: tags[self._prefix + name] or "" for name in new}


def _attempt(operation: Callable[..., object], *paths: str) -> None:
    with contextlib.suppress(OSError):
        operation(*paths)


def files_below(top: str) -> list[str]:
    """By their paths from there, less those that are being staged. No link is followed."""
    found = []
    for folder, inner, names in os.walk(top):
        inner[:] = [name for name in inner if not name.startswith(STAGING_PREFIX)]
        found += [os.path.join(folder, name)[len(top) + 1 :] for name in names]
    return found
