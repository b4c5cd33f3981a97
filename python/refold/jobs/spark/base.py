"""What an RDD is: a dataset, and the steps that have been chained onto it since.

As in PySpark, steps are frozen with their variables when an action, a shuffle or `cache` needs
them, and not when they are chained.
"""

import functools
from collections.abc import Callable, Iterable, Sequence
from typing import TYPE_CHECKING, Any, NoReturn, Protocol, Self

from refold.errors import RefoldError
from refold.jobs.spark.action import Application
from refold.jobs.spark.datasets import Cached, Dataset, Piped, Step
from refold.jobs.spark.unsupported import no_data_frames, no_method

Function = Callable[..., Any]


class Owner(Protocol):
    """What an RDD needs of its `SparkContext`."""

    defaultParallelism: int

    def _application(self) -> Application: ...

    def _partitions_wanted(self) -> int | None: ...


class RddBase:
    """The part of an RDD that its transformations and its actions share."""

    def __init__(self, context: Owner, source: Dataset, steps: Sequence[Step] = ()) -> None:
        self._owner = context
        self.context: Any = context
        self.ctx = self.context
        self._source, self._steps = source, steps
        self._frozen: Dataset | None = None if steps else source
        self._name: str | None = None
        self.is_cached = False

    def _dataset(self, is_probed: bool = True) -> Dataset:
        self._frozen = self._frozen or Piped(self._source, self._steps, is_probed)
        return self._frozen

    def _over(self, source: Dataset, steps: Sequence[Step] = ()) -> Self:
        return type(self)(self._owner, source, steps)

    def _then(
        self,
        apply: Callable[..., Iterable[Any]],
        *settings: object,
        is_whole: bool = False,
        uses_position: bool = False,
    ) -> Self:
        step = Step(functools.partial(apply, *settings), is_whole, uses_position)
        return self._over(self._source, (*self._steps, step))

    def persist(self, storageLevel: object = None) -> Self:
        """It is stored in the cache, whatever the level."""
        if not self.is_cached:
            self._source = self._frozen = Cached(self._dataset())
            self._steps, self.is_cached = (), True
        return self

    def cache(self) -> Self:
        return self.persist()

    def unpersist(self, blocking: bool = False) -> Self:
        if self.is_cached:
            self._source = self._frozen = self._source.parents[0]
            self.is_cached = False
        return self

    def checkpoint(self) -> None:
        self.persist()

    localCheckpoint = checkpoint

    def name(self) -> str | None:
        return self._name

    def setName(self, name: str) -> Self:
        self._name = name
        return self

    def toDebugString(self) -> bytes:
        """The datasets that it is made of, along the first parent of each."""
        lineage = [self._source]
        while lineage[-1].parents:
            lineage.append(lineage[-1].parents[0])
        return "\n".join(type(one).__name__ for one in lineage).encode()

    def toDF(self, *_: object, **__: object) -> NoReturn:
        raise no_data_frames("rdd.toDF")

    def __reduce__(self) -> NoReturn:
        raise RefoldError("it is an RDD, which only the driver can use. Join or broadcast instead")

    if not TYPE_CHECKING:

        def __getattr__(self, name: str) -> NoReturn:
            raise no_method("RDD", name)


def partition_count(count: int | None) -> int | None:
    if count is not None and count < 1:
        raise ValueError(f"the number of partitions must be positive, not {count}")
    return count and int(count)
