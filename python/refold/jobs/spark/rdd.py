"""PySpark's RDD. Here are the transformations of records and of partitions."""

import itertools
import operator
import random
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Generic, TypeVar

from refold.jobs.spark import datasets
from refold.jobs.spark.base import Function, partition_count
from refold.jobs.spark.rdd_actions import ActionMethods
from refold.jobs.spark.rdd_pairs import PairMethods
from refold.jobs.spark.worker import keys, steps

T_co = TypeVar("T_co", covariant=True)

# A script's own `random.seed` does not reach it, and it takes nothing from the script's numbers.
_CHANCE = random.SystemRandom()


class RDD(PairMethods, ActionMethods, Generic[T_co]):
    """A dataset, as a script sees it.

    Each method does what PySpark's does. `docs/spark.md` gives the differences.
    """

    def map(self, f: Function, preservesPartitioning: bool = False) -> "RDD[Any]":
        return self._then(steps.mapped, f)

    def flatMap(self, f: Function, preservesPartitioning: bool = False) -> "RDD[Any]":
        return self._then(steps.flat_mapped, f)

    def filter(self, f: Function) -> "RDD[T_co]":
        return self._then(steps.filtered, f)

    def keyBy(self, f: Function) -> "RDD[Any]":
        return self._then(steps.keyed, f)

    def mapPartitions(self, f: Function, preservesPartitioning: bool = False) -> "RDD[Any]":
        return self._then(steps.whole, f, is_whole=True)

    def mapPartitionsWithIndex(
        self, f: Function, preservesPartitioning: bool = False
    ) -> "RDD[Any]":
        return self._then(f, is_whole=True, uses_position=True)

    def glom(self) -> "RDD[list[T_co]]":
        return _retyped(self._then(steps.summary, list, is_whole=True))

    def pipe(
        self, command: str, env: Mapping[str, str] | None = None, checkCode: bool = False
    ) -> "RDD[str]":
        return _retyped(self._then(steps.piped, command, env or {}, checkCode, is_whole=True))

    def sample(
        self, withReplacement: bool, fraction: float, seed: int | None = None
    ) -> "RDD[T_co]":
        if not fraction >= 0:
            raise ValueError("Fraction must be nonnegative.")
        return self._then(steps.sampled, fraction, withReplacement, _seed(seed), uses_position=True)

    def sampleByKey(
        self, withReplacement: bool, fractions: Mapping[Any, float], seed: int | None = None
    ) -> "RDD[T_co]":
        if not all(fraction >= 0 for fraction in fractions.values()):
            raise ValueError("Fraction must be nonnegative.")
        return self._then(
            steps.sampled, fractions, withReplacement, _seed(seed), uses_position=True
        )

    def randomSplit(self, weights: Sequence[float], seed: int | None = None) -> "list[RDD[T_co]]":
        if min(weights) < 0 or not sum(weights) > 0:
            raise ValueError("Weights must be nonnegative, and their sum positive.")
        sums, seed = [*itertools.accumulate(weights, initial=0.0)], _seed(seed)
        return [
            self._then(steps.drawn_between, low, high, seed, uses_position=True)
            for low, high in itertools.pairwise(one / sums[-1] for one in sums)
        ]

    def takeSample(self, withReplacement: bool, num: int, seed: int | None = None) -> list[T_co]:
        if num < 0:
            raise ValueError("Sample size cannot be negative.")
        if not num:
            return []
        # Stored, since the records are counted first and must then be the same.
        fixed = self._over(datasets.Cached(self._dataset())) if self._dataset().is_random else self
        everything, chance = range(fixed.count()), random.Random(_seed(seed))
        if withReplacement and everything:
            chosen = chance.choices(everything, k=num)
        else:
            chosen = chance.sample(everything, min(num, len(everything)))
        found = fixed.zipWithIndex()._then(steps.at_positions, frozenset(chosen)).collectAsMap()
        return [found[position] for position in chosen]

    def zipWithIndex(self) -> "RDD[tuple[T_co, int]]":
        return _retyped(self._over(datasets.Numbered(self._dataset(), interleaves=False)))

    def zipWithUniqueId(self) -> "RDD[tuple[T_co, int]]":
        return _retyped(self._over(datasets.Numbered(self._dataset(), interleaves=True)))

    def zip(self, other: "RDD[Any]") -> "RDD[Any]":
        return self._over(datasets.Zipped(self._dataset(), other._dataset()))

    def cartesian(self, other: "RDD[Any]") -> "RDD[Any]":
        return self._over(datasets.Product(self._dataset(), other._dataset()))

    def union(self, other: "RDD[Any]") -> "RDD[Any]":
        return union_of([self, other])

    __add__ = union

    def repartition(self, numPartitions: int) -> "RDD[T_co]":
        return self.coalesce(numPartitions, shuffle=True)

    def coalesce(self, numPartitions: int, shuffle: bool = False) -> "RDD[T_co]":
        kind = datasets.Repartitioned if shuffle else datasets.Coalesced
        return self._over(kind(self._dataset(), partition_count(numPartitions) or 1))

    def groupBy(
        self,
        f: Function,
        numPartitions: int | None = None,
        partitionFunc: Function = keys.portable_hash,
    ) -> "RDD[Any]":
        return self.keyBy(f).groupByKey(numPartitions, partitionFunc)

    def sortBy(
        self, keyfunc: Function, ascending: bool = True, numPartitions: int | None = None
    ) -> "RDD[T_co]":
        return self.keyBy(keyfunc).sortByKey(ascending, numPartitions).values()

    def distinct(self, numPartitions: int | None = None) -> "RDD[T_co]":
        return self._as_keys().reduceByKey(steps.nothing, numPartitions).keys()

    def countApproxDistinct(self, relativeSD: float = 0.05) -> int:
        """It is exact."""
        return self.distinct().count()

    def intersection(self, other: "RDD[Any]") -> "RDD[T_co]":
        return self._as_keys()._grouped([other._as_keys()], None)._then(steps.on_both_sides)

    def subtract(self, other: "RDD[Any]", numPartitions: int | None = None) -> "RDD[T_co]":
        return self._as_keys().subtractByKey(other._as_keys(), numPartitions).keys()

    def _as_keys(self) -> "RDD[Any]":
        return self._then(steps.as_keys)

    def keys(self) -> "RDD[Any]":
        return self.map(operator.itemgetter(0))

    def values(self) -> "RDD[Any]":
        return self.map(operator.itemgetter(1))


def union_of(rdds: Sequence[RDD[Any]]) -> RDD[Any]:
    """Unions of unions are one, so that a loop of them does not nest."""
    given = [rdd._dataset() for rdd in rdds]
    parents: Iterable[datasets.Dataset] = (
        parent
        for one in given
        for parent in (one.parents if type(one) is datasets.Union else [one])
    )
    return rdds[0]._over(datasets.Union(*parents))


def _seed(seed: int | None) -> int:
    return _CHANCE.getrandbits(64) if seed is None else int(seed)


def _retyped(rdd: RDD[Any]) -> RDD[Any]:
    """For a step that gives records of another type."""
    return rdd
