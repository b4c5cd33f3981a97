"""Keeps a sweep apart from writers, with nothing but files.

Each writes its claim and then looks for the others', so of two that clash at least one sees the
other. Any number may write at once; a sweep is alone.

A claim that seems abandoned is deleted, and that may be a mistake. So its owner never writes it a
second time, and confirms that it is still there before each step that could do harm.
"""

import contextlib
import enum
import functools
import os
import random
import re
import socket
import threading
import time
from collections.abc import Callable, Iterator

from refold import _core
from refold.errors import RefoldError
from refold.snapshots.store import Store, StoreWrapper

_FOLDER = "running"
_NAME = re.compile(r"(write|sweep)-([0-9a-f]{16})-(\d{1,9})-[0-9a-f]{16}")
_BEAT = ".alive"
_BEAT_SECONDS = 60
_ABANDONED_SECONDS = 600


class Purpose(enum.Enum):
    """What a claim is for."""

    WRITE = "write"
    SWEEP = "sweep"


class BusyError(RefoldError):
    """A repository that another process is using in a way that excludes this one."""

    def __init__(self) -> None:
        super().__init__("another command is writing to the repository")


class ClaimLostError(RefoldError):
    """A claim that has lapsed, or that another process has removed."""

    def __init__(self) -> None:
        super().__init__("this command stood still for so long that another took it for dead")


class Claim(StoreWrapper):
    """The store, for as long as the claim holds."""

    def __init__(self, store: Store, purpose: Purpose) -> None:
        super().__init__(store)
        self._purpose = purpose
        self._name = f"{purpose.value}-{_machine()}-{os.getpid()}-{os.urandom(8).hex()}"
        self._path = f"{_FOLDER}/{self._name}"
        self._is_over = threading.Event()
        self._beating = threading.Thread(target=self._beat, daemon=True)

    def take(self) -> bool:
        self._beating.start()
        self._store.write(self._path, b"")
        times = {one.name: one.time for one in self._store.list(_FOLDER)}
        now, is_free = times.get(self._name, 0), self._name in times
        for name in times.keys() - {self._name}:
            if not (match := _NAME.fullmatch(claim := name.removesuffix(_BEAT))):
                continue
            last = max(times.get(claim, 0), times.get(claim + _BEAT, 0))
            if now - last > _ABANDONED_SECONDS or _has_died(match[2], int(match[3])):
                self._store.delete(f"{_FOLDER}/{name}")
            elif name == claim and Purpose.SWEEP in (self._purpose, Purpose(match[1])):
                is_free = False
        return is_free

    def confirm(self) -> None:
        if all(file.name != self._name for file in self._store.list(_FOLDER)):
            raise ClaimLostError

    def write(self, path: str, data: bytes) -> None:
        self.confirm()
        super().write(path, data)
        try:
            self.confirm()
        except ClaimLostError:
            # An index that came too late may retire packs that are in use again, and a sweep may
            # have listed the records without this one.
            if not path.startswith("packs/"):
                self._store.delete(path)
            raise

    def delete(self, path: str) -> None:
        self.confirm()
        super().delete(path)

    def close(self) -> None:
        self._is_over.set()
        # One that stays behind is found to be abandoned.
        with contextlib.suppress(RefoldError):
            self._store.delete(self._path)
        self._beating.join()

    def _beat(self) -> None:
        has_beaten = False
        while not self._is_over.wait(_BEAT_SECONDS):
            has_beaten = True
            with contextlib.suppress(RefoldError):
                self._store.write(self._path + _BEAT, b"")
        if has_beaten:
            with contextlib.suppress(RefoldError):
                self._store.delete(self._path + _BEAT)


@contextlib.contextmanager
def claimed(store: Store, purpose: Purpose, goes_on: Callable[[float], bool]) -> Iterator[Claim]:
    """While others are in the way, `goes_on` gets the seconds waited, and says whether to wait."""
    started = time.monotonic()
    while True:
        with contextlib.closing(Claim(store, purpose)) as claim:
            if claim.take():
                yield claim
                return
        waited = time.monotonic() - started
        if not goes_on(waited):
            raise BusyError
        time.sleep(random.uniform(0.5, 1.5) * min(0.05 + waited / 4, 5))


def writing(store: Store, warn: Callable[[str], None]) -> contextlib.AbstractContextManager[Claim]:
    """A writer's claim, for which it waits as long as a sweep takes."""
    warn_once = functools.cache(warn)

    def goes_on(waited: float) -> bool:
        if waited > 2:
            warn_once("waiting for another command, which is freeing space in the repository")
        return True

    return claimed(store, Purpose.WRITE, goes_on)


def _machine() -> str:
    """Equal for two processes only if they have the same process numbers."""
    marks = [os.fsencode(socket.gethostname())]
    with contextlib.suppress(OSError), open("/proc/sys/kernel/random/boot_id", "rb") as boot:
        marks += boot.read(), os.readlink(b"/proc/self/ns/pid")
    return _core.digest(*marks)[:8].hex()


def _has_died(machine: str, process: int) -> bool:
    try:
        if machine == _machine():
            os.kill(process, 0)
    except OSError as error:
        return isinstance(error, ProcessLookupError)
    return False
