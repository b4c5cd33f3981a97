"""Values with which a task stays plain data, so that an executor can run it in another process.

A task is pickled for that. refold's own resources, such as the scratch folder, an input's pieces, a
launcher or an identity, are replaced by those of the other process. A front end wraps its own.

A value in a task may have an `affinity`: bytes that it shares with what is best run beside it.
It may have a `load`: the bytes of input that it stands for. Both are properties.
"""

import os
from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any, Generic, NamedTuple, TypeVar

T = TypeVar("T")


class PerProcess(Generic[T]):
    """An object that cannot leave its process, such as a connection.

    Another process enters `make(*arguments)` in its place, once for each `key`, until the run ends.
    """

    def __init__(
        self,
        value: T,
        key: bytes,
        make: Callable[..., AbstractContextManager[T]],
        *arguments: object,
    ) -> None:
        self.value, self.key, self.make, self.arguments = value, key, make, arguments


class Shared(Generic[T]):
    """A function that many tasks call. It is pickled once, and each process keeps one copy."""

    def __init__(self, function: Callable[..., T]) -> None:
        self.function = function

    def __call__(self, *arguments: object) -> T:
        return self.function(*arguments)


class Payload:
    """Bytes that are sent only once if they are many, and only to a process that reads them."""

    def __init__(self, data: bytes | os.PathLike[str]) -> None:
        self.data = data

    def read(self) -> bytes:
        if isinstance(self.data, bytes):
            return self.data
        with open(self.data, "rb") as file:
            return file.read()


class ShippedPath(str):
    """The path of a file or folder that goes along. Where it is lacking, the path of a copy."""


class Callback:
    """A function that stays in this process. Calls from another are made before its task ends."""

    def __init__(self, function: Callable[..., None]) -> None:
        self.function = function

    def __call__(self, *arguments: object) -> None:
        self.function(*arguments)


class PickledError(NamedTuple):
    """An exception that is unpickled without its `__init__`, which may not take its `args`."""

    error: Exception

    def __reduce__(self) -> tuple[Any, ...]:
        return _without_init, (type(self.error), self.error.args), vars(self.error)


def _without_init(kind: type[Exception], args: tuple[object, ...]) -> Exception:
    return kind.__new__(kind, *args)
