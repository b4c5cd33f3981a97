"""What the driver and its tasks share: broadcasts, accumulators and files."""

import json
import os
from typing import Any, Generic, Self, TypeVar

from refold.errors import RefoldError
from refold.functions.shipment import Shipment

T = TypeVar("T")

_FILES = "SPARK_ADDED_FILES"
# By number, the accumulators of the task that this process is running.
_IN_TASK: dict[int, "Accumulator[Any]"] = {}


class Broadcast(Generic[T]):
    """A value that is fingerprinted once, and that each worker loads once."""

    def __init__(self, shipment: Shipment) -> None:
        self._shipment = shipment

    def __reduce__(self) -> tuple[Any, ...]:
        return Broadcast, (self._shipment,)

    def __getattr__(self, name: str) -> T:
        """After its first use `value` is a plain attribute, which tasks read for every record."""
        if name != "value":
            raise AttributeError(f"'Broadcast' object has no attribute {name!r}")
        self.value: T = self._shipment.kept()
        return self.value

    def unpersist(self, blocking: bool = False) -> None:
        """It is kept for as long as a dataset needs it."""

    destroy = unpersist


class AccumulatorParam(Generic[T]):
    """The rule by which an accumulator adds."""

    def zero(self, value: T) -> T:
        raise NotImplementedError

    def addInPlace(self, value1: T, value2: T) -> T:
        raise NotImplementedError


class Adding(AccumulatorParam[Any]):
    """The rule for numbers."""

    def zero(self, value: Any) -> Any:
        return type(value)()

    def addInPlace(self, value1: Any, value2: Any) -> Any:
        value1 += value2
        return value1


class Accumulator(Generic[T]):
    """A sum that tasks add to.

    What a task adds is stored with its result, so a task that is reused counts too.
    """

    def __init__(self, aid: int, value: T, accum_param: AccumulatorParam[T]) -> None:
        self.aid, self._value, self.accum_param = aid, value, accum_param

    def __reduce__(self) -> tuple[Any, ...]:
        return _in_task, (self.aid, self.accum_param.zero(self._value), self.accum_param)

    @property
    def value(self) -> T:
        self._require_driver()
        return self._value

    @value.setter
    def value(self, value: T) -> None:
        self._require_driver()
        self._value = value

    def _require_driver(self) -> None:
        if _IN_TASK.get(self.aid) is self:
            raise RuntimeError("a task can only add to an accumulator, and cannot use its value")

    def add(self, term: Any) -> None:
        self._value = self.accum_param.addInPlace(self._value, term)

    def __iadd__(self, term: Any) -> Self:
        self.add(term)
        return self

    def __str__(self) -> str:
        return str(self._value)

    def __repr__(self) -> str:
        return f"Accumulator<id={self.aid}, value={self._value}>"


def _in_task(aid: int, zero: T, param: AccumulatorParam[T]) -> Accumulator[T]:
    return _IN_TASK.setdefault(aid, Accumulator(aid, zero, param))


def begin_task() -> None:
    _IN_TASK.clear()


def added_in_task() -> dict[int, object]:
    return {aid: accumulator._value for aid, accumulator in _IN_TASK.items()}


class SparkFiles:
    """The files that a script has added.

    Added files stay where they are. Workers learn of them through the environment.
    """

    @staticmethod
    def get(filename: str) -> str:
        top, slash, rest = filename.partition("/")
        if (path := added_files().get(top)) is None:
            raise RefoldError(f"no file named {top} was added with addFile")
        return os.path.abspath(path + slash + rest)


def add_file(path: str) -> None:
    name = os.path.basename(os.path.normpath(path))
    os.environ[_FILES] = json.dumps(added_files() | {name: os.path.abspath(path)})


def added_files() -> dict[str, str]:
    return dict(json.loads(os.environ.get(_FILES, "{}")))
