"""The driver's end of one worker: its calls, and the files that it has used."""

import io
import os
import pickle
import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

from refold import _core
from refold.cache.stamp import Stamp
from refold.functions import origin, worker
from refold.functions.parcel import Parcel
from refold.identity.accesses import IMPORTED
from refold.machine import search_path
from refold.process.access import Access
from refold.process.launcher import Launcher
from refold.process.resident import SYSTEM_FOLDERS, Resident

_START = (
    "import sys; sys.path[:] = sys.argv[1:]; from refold.functions.worker import serve; serve()"
)


class DiedError(Exception):
    """The death of a worker. The message says how it ended."""


class _CallPickler(pickle.Pickler):
    """A pickler of one call, which gathers the parcels that the process may ask for."""

    def __init__(self, file: io.BytesIO) -> None:
        super().__init__(file, protocol=5)
        self.parcels: dict[bytes, Parcel] = {}

    def reducer_override(self, value: object) -> Any:
        if isinstance(value, Parcel):
            self._add([value])
        return NotImplemented

    def _add(self, parcels: Iterable[Parcel]) -> None:
        for parcel in parcels:
            if parcel.name not in self.parcels:
                self.parcels[parcel.name] = parcel
                self._add(parcel.needs)


class Process(Resident):
    """One Python process of a pool. Its accesses below the folder `own` do not count."""

    def __init__(
        self, launcher: Launcher, environment: Mapping[str, str], stderr: int, own: str
    ) -> None:
        path = search_path()
        argv = [sys.executable, "-P", "-c", _START, *path]
        super().__init__(launcher, argv, environment, None, stderr)
        self._own = os.path.join(own, "")
        self._searched = set(map(os.path.realpath, path))
        # The folders that Python listed as it started. None until it has.
        self._listed_at_start: set[str] | None = None
        self._sources: set[str] = set()

    def call(
        self,
        task: Callable[..., object],
        arguments: Sequence[object],
        more: Callable[[bytes], bytes],
    ) -> tuple[bool, Any]:
        """Whether it ended well, and its value or its failure. `more` gives unlisted parcels."""
        (request := _CallPickler(file := io.BytesIO())).dump((task, arguments))
        message = file.getvalue()
        while True:
            kind, value, sources = self._exchange(message)
            if kind == worker.FULL:
                raise value
            if kind != worker.FETCH:
                self._take_accesses(sources)
                return kind == worker.DONE, value
            message = request.parcels[value].read() if value in request.parcels else more(value)

    def _exchange(self, message: bytes) -> Any:
        try:
            if self._listed_at_start is None:
                self._await_start()
            worker.send(message, self._requests)
            return pickle.load(self._replies)
        except (EOFError, BrokenPipeError, pickle.UnpicklingError):
            ending = self._ending()
            self._take_accesses(())
            raise DiedError(ending) from None

    def _await_start(self) -> None:
        if worker.READY[1:] not in self._replies:
            raise EOFError
        seen = self.recent() or ()
        self._listed_at_start = {access.path for access in seen if access.uses & _core.LISTED}

    def _take_accesses(self, sources: Sequence[str]) -> None:
        seen = self.recent()
        if not self._started.tracer:
            seen = [Access(p, _core.READ, Stamp.if_any(p)) for p in {*sources} - self._sources]
        self._sources.update(sources)
        counted = (self._as_meant(one) for one in seen or () if not one.path.startswith(self._own))
        self.add_to_log(None if seen is None else counted)

    def _as_meant(self, access: Access) -> Access:
        path, uses, _ = access
        if path in (self._listed_at_start or ()):
            uses &= ~_core.LISTED
        if path in self._searched:
            uses &= ~_core.SEARCHED
        return access._replace(uses=uses | IMPORTED * (path in self._sources))

    def has_used_data(self) -> bool:
        """Whether it has used a socket, or a file that is neither code nor part of the system."""
        opened = _core.READ | _core.WRITTEN | _core.CONNECTED
        return self.log is None or any(
            uses & opened and not uses & IMPORTED and not _is_of_the_system(path)
            for path, uses, _ in self.log
            if not os.path.isdir(path)
        )


def _is_of_the_system(path: str) -> bool:
    return origin.is_installed(path) or path.startswith(
        (*SYSTEM_FOLDERS, sys.base_prefix + "/lib/")
    )
