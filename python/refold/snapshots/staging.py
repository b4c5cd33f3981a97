"""The folders in which writable mounts keep their changes until those are in a snapshot.

They lie in the data folder, since they may be the only copy. A mount locks its own, so one that is
not locked was left by a mount that has failed or was killed.
"""

import contextlib
import fcntl
import json
import os
import shutil
import time
from collections.abc import Iterator
from typing import NamedTuple

from refold import machine
from refold.errors import RefoldError
from refold.snapshots import holds
from refold.snapshots.repository import Snapshot, SnapshotRecord
from refold.snapshots.store import FolderStore

_ABOUT = "mount.json"
_FORMAT = 1
_MAKING_SECONDS = 60


class About(NamedTuple):
    """What a staging folder's changes rest on."""

    repository: str
    # The snapshot, as the user named it.
    given: str
    snapshot: Snapshot


class Staging:
    """A staging folder, locked until it is closed. Its name is also that of its hold."""

    def __init__(self, name: str) -> None:
        self.name, self.path = name, os.path.join(_parent(), name)
        self._lock = os.open(os.path.join(self.path, ".lock"), os.O_RDWR | os.O_CREAT, 0o600)
        try:
            fcntl.flock(self._lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except OSError:
            self.close()
            raise

    @classmethod
    def new(cls, about: About) -> "Staging":
        name = os.urandom(16).hex()
        with machine.data_folder_errors():
            os.makedirs(_parent(), 0o700, exist_ok=True)
            os.mkdir(os.path.join(_parent(), name), 0o700)
            staging = cls(name)
        fields = {
            "format": _FORMAT,
            "repository": about.repository,
            "given": about.given,
            "name": about.snapshot.name,
            "record": about.snapshot.record._asdict(),
        }
        FolderStore(staging.path).write(_ABOUT, json.dumps(fields).encode())
        # The new folders' own names must be durable too.
        for folder in (_parent(), machine.data_folder()):
            FolderStore(folder).sync()
        return staging

    def about(self) -> About:
        with open(os.path.join(self.path, _ABOUT), "rb") as file:
            try:
                fields = json.load(file)
                snapshot = Snapshot.of(fields["name"], SnapshotRecord(**fields["record"]))
                if fields["format"] == _FORMAT:
                    return About(fields["repository"], fields["given"], snapshot)
            except (ValueError, TypeError, KeyError):
                pass
        raise RefoldError(f"{file.name} is damaged, or from a later refold")

    def remove(self) -> None:
        with machine.data_folder_errors():
            FolderStore(self.path).delete(_ABOUT)
            shutil.rmtree(self.path)

    def close(self) -> None:
        os.close(self._lock)


@contextlib.contextmanager
def abandoned() -> Iterator[list[tuple[Staging, About]]]:
    """Those that no mount is using, the oldest first. Those left in the list are closed."""
    found = []
    try:
        with machine.data_folder_errors():
            for name in os.listdir(_parent()) if os.path.exists(_parent()) else ():
                with contextlib.suppress(BlockingIOError, FileNotFoundError, NotADirectoryError):
                    found += _taken_over(name)
            found.sort(key=lambda one: os.path.getmtime(os.path.join(one[0].path, _ABOUT)))
        yield found
    finally:
        for staging, _ in found:
            staging.close()


def _taken_over(name: str) -> list[tuple[Staging, About]]:
    path = os.path.join(_parent(), name)
    if os.path.exists(os.path.join(path, _ABOUT)):
        staging = Staging(name)
        return [(staging, staging.about())]
    # It is just being made, or its removal was cut short.
    if holds.NAME.fullmatch(name) and time.time() - os.path.getmtime(path) > _MAKING_SECONDS:
        with contextlib.closing(Staging(name)):
            shutil.rmtree(path)
    return []


def _parent() -> str:
    return os.path.join(machine.data_folder(), "mounts")
