"""Pickles a task for a worker, and learns where it should run. See `refold.serialize`."""

import functools
import io
import os
import pickle
import weakref
from collections.abc import Callable
from typing import Any, NamedTuple

from refold.cache.result import Result
from refold.cluster import server
from refold.cluster.counterparts import Counterparts, affinity_of, load_of
from refold.cluster.directory import ResultDirectory
from refold.serialize import Callback, Payload, Shared

# A smaller payload goes with each task that names it.
_INLINE = 32 << 10


class Packed(NamedTuple):
    """A pickled task, with hints on where it should run."""

    data: bytes
    # The bytes of input and of results that it reads.
    load: int
    # The sizes of the results that it reads whole, by their names.
    inputs: dict[bytes, int]
    home: bytes | None


class Packer:
    """The pickler of one run's tasks, which remembers what they share."""

    def __init__(self, directory: ResultDirectory) -> None:
        self.directory, self.counterparts = directory, Counterparts()
        self._shared: weakref.WeakKeyDictionary[Shared[Any], tuple[bytes, Payload]]
        self._shared = weakref.WeakKeyDictionary()
        self.callbacks: list[Callable[..., None]] = []
        self._numbers: dict[Callable[..., None], int] = {}
        self._stored: weakref.WeakKeyDictionary[Payload, Result] = weakref.WeakKeyDictionary()

    def pack(self, task: object) -> Packed:
        (pickler := _TaskPickler(file := io.BytesIO(), self)).dump(task)
        return Packed(file.getvalue(), pickler.load, pickler.inputs, pickler.home)

    def number(self, function: Callable[..., None]) -> int:
        if function not in self._numbers:
            self._numbers[function] = len(self.callbacks)
            self.callbacks.append(function)
        return self._numbers[function]

    def shared(self, value: Shared[Any]) -> tuple[bytes, Payload]:
        """Its name, and its function pickled."""
        if value not in self._shared:
            self._shared[value] = os.urandom(8), Payload(self.pack(value.function).data)
        return self._shared[value]

    def stored(self, payload: Payload) -> Result:
        if payload not in self._stored:
            if isinstance(payload.data, bytes):
                with open(path := self.directory.new_path(), "wb") as file:
                    file.write(payload.data)
            else:
                path = os.fspath(payload.data)
            self._stored[payload] = Result.of(path, {})
        return self._stored[payload]


class _TaskPickler(pickle.Pickler):
    """A pickler that puts a recipe in the place of each of the client's resources."""

    def __init__(self, file: io.BytesIO, packer: Packer) -> None:
        super().__init__(file, protocol=5)
        self._packer = packer
        self.load = 0
        self.inputs: dict[bytes, int] = {}
        self.home: bytes | None = None

    def reducer_override(self, value: Any) -> Any:
        packer = self._packer
        if isinstance(value, Result):
            want = packer.directory.offered(value)
            if want.spans is None:
                self.inputs[want.name] = want.size
            self.load += sum(end - start for start, end in want.spans or [(0, want.size)])
            return server.result, (want, value.notes)
        if isinstance(value, Payload):
            size = len(value.data) if isinstance(value.data, bytes) else os.path.getsize(value.data)
            if size <= _INLINE:
                return Payload, (value.read(),)
            return server.payload, (packer.directory.offered(packer.stored(value)),)
        if isinstance(value, Shared):
            return server.shared, packer.shared(value)
        if isinstance(value, Callback):
            return functools.partial, (server.call_back, packer.number(value.function))
        self.home = self.home or affinity_of(value)
        self.load += load_of(value)
        return packer.counterparts.recipe(value) or NotImplemented
