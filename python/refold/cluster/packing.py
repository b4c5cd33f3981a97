"""Pickles a task for a worker, and learns on the way where it should run. See `refold.travel`."""

import functools
import io
import os
import pickle
import weakref
from collections.abc import Callable
from typing import Any, NamedTuple

from refold.cache.result import Result
from refold.cluster import site
from refold.cluster.holdings import Holdings
from refold.travel import Callback, Cargo, Shared

# Smaller cargo goes with each task that names it.
_INLINE = 32 << 10


class Packed(NamedTuple):
    data: bytes
    # The bytes of input and of results that it reads.
    load: int
    # The sizes of the results that it reads whole, by their names.
    inputs: dict[bytes, int]
    home: bytes | None


class Packer:
    def __init__(self, holdings: Holdings) -> None:
        self.holdings = holdings
        self.callbacks: list[Callable[..., None]] = []
        self._numbers: dict[Callable[..., None], int] = {}
        self._stored: weakref.WeakKeyDictionary[Cargo, Result] = weakref.WeakKeyDictionary()

    def pack(self, task: object) -> Packed:
        (pickler := _Pickler(file := io.BytesIO(), self)).dump(task)
        return Packed(file.getvalue(), pickler.load, pickler.inputs, pickler.home)

    def number(self, function: Callable[..., None]) -> int:
        if function not in self._numbers:
            self._numbers[function] = len(self.callbacks)
            self.callbacks.append(function)
        return self._numbers[function]

    def stored(self, cargo: Cargo) -> Result:
        if cargo not in self._stored:
            if isinstance(cargo.data, bytes):
                with open(path := self.holdings.new_path(), "wb") as file:
                    file.write(cargo.data)
            else:
                path = os.fspath(cargo.data)
            self._stored[cargo] = Result.of(path, {})
        return self._stored[cargo]


class _Pickler(pickle.Pickler):
    def __init__(self, file: io.BytesIO, packer: Packer) -> None:
        super().__init__(file, protocol=5)
        self._packer = packer
        self.load = 0
        self.inputs: dict[bytes, int] = {}
        self.home: bytes | None = None

    def reducer_override(self, value: Any) -> Any:
        packer = self._packer
        if isinstance(value, Result):
            want = packer.holdings.offered(value)
            if want.spans is None:
                self.inputs[want.name] = want.size
            self.load += sum(end - start for start, end in want.spans or [(0, want.size)])
            return site.result, (want, value.notes)
        if isinstance(value, Cargo):
            size = len(value.data) if isinstance(value.data, bytes) else os.path.getsize(value.data)
            if size <= _INLINE:
                return Cargo, (value.read(),)
            return site.cargo, (packer.holdings.offered(packer.stored(value)),)
        if isinstance(value, Shared):
            value.cargo = value.cargo or Cargo(packer.pack(value.value).data)
            return site.shared, (value.token, value.cargo)
        if isinstance(value, Callback):
            return functools.partial, (site.call_back, packer.number(value.function))
        if hasattr(type(value), "on_worker"):
            self.home = self.home or getattr(value, "home", None)
            self.load += getattr(value, "weight", 0)
            return value.on_worker()
        return NotImplemented
