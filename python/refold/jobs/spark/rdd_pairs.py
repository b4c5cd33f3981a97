"""An RDD's transformations of keys and values."""

import functools
from collections.abc import Sequence
from typing import Self

from refold.jobs.spark.base import Function, RddBase, partition_count
from refold.jobs.spark.parts import shipped
from refold.jobs.spark.shuffles import ByKey, Gathering, Ordered
from refold.jobs.spark.worker import flows, steps
from refold.jobs.spark.worker.keys import portable_hash


class PairMethods(RddBase):
    """The methods of an RDD of keys and values."""

    def mapValues(self, f: Function) -> Self:
        return self._then(steps.values_mapped, f)

    def flatMapValues(self, f: Function) -> Self:
        return self._then(steps.values_flat_mapped, f)

    def _shuffled(
        self,
        others: Sequence[RddBase],
        gathering: Gathering,
        count: int | None,
        function: Function,
        may_part: bool = True,
    ) -> Self:
        parents = [self._dataset(), *(one._dataset() for one in others)]
        count = partition_count(count) or self._owner._partitions_wanted()
        if function is not portable_hash or not may_part:
            count = count or parents[0].fixed or self._owner.defaultParallelism
        return self._over(ByKey(parents, gathering, count, function, may_part))

    def partitionBy(
        self, numPartitions: int | None, partitionFunc: Function = portable_hash
    ) -> Self:
        return self._shuffled([], Gathering(flows.AsSent), numPartitions, partitionFunc, False)

    def combineByKey(
        self,
        createCombiner: Function | None,
        mergeValue: Function,
        mergeCombiners: Function,
        numPartitions: int | None = None,
        partitionFunc: Function = portable_hash,
    ) -> Self:
        gathering = Gathering(flows.Combined, (shipped(mergeCombiners),))
        combined = self._then(steps.combined, createCombiner, mergeValue)
        return combined._shuffled([], gathering, numPartitions, partitionFunc)

    def reduceByKey(
        self,
        func: Function,
        numPartitions: int | None = None,
        partitionFunc: Function = portable_hash,
    ) -> Self:
        return self.combineByKey(None, func, func, numPartitions, partitionFunc)

    def aggregateByKey(
        self,
        zeroValue: object,
        seqFunc: Function,
        combFunc: Function,
        numPartitions: int | None = None,
        partitionFunc: Function = portable_hash,
    ) -> Self:
        first = functools.partial(steps.from_zero, zeroValue, seqFunc)
        return self.combineByKey(first, seqFunc, combFunc, numPartitions, partitionFunc)

    def foldByKey(
        self,
        zeroValue: object,
        func: Function,
        numPartitions: int | None = None,
        partitionFunc: Function = portable_hash,
    ) -> Self:
        return self.aggregateByKey(zeroValue, func, func, numPartitions, partitionFunc)

    def _grouped(
        self, others: Sequence[RddBase], count: int | None, function: Function = portable_hash
    ) -> Self:
        return self._shuffled(others, Gathering(flows.Grouped), count, function)

    def groupByKey(
        self, numPartitions: int | None = None, partitionFunc: Function = portable_hash
    ) -> Self:
        return self._grouped([], numPartitions, partitionFunc)._then(steps.groups)

    def cogroup(self, other: RddBase, numPartitions: int | None = None) -> Self:
        return self._grouped([other], numPartitions)._then(steps.cogroups)

    def groupWith(self, other: RddBase, *others: RddBase) -> Self:
        return self._grouped([other, *others], None)._then(steps.cogroups)

    def join(self, other: RddBase, numPartitions: int | None = None) -> Self:
        return self._grouped([other], numPartitions)._then(steps.joined, False, False)

    def leftOuterJoin(self, other: RddBase, numPartitions: int | None = None) -> Self:
        return self._grouped([other], numPartitions)._then(steps.joined, True, False)

    def rightOuterJoin(self, other: RddBase, numPartitions: int | None = None) -> Self:
        return self._grouped([other], numPartitions)._then(steps.joined, False, True)

    def fullOuterJoin(self, other: RddBase, numPartitions: int | None = None) -> Self:
        return self._grouped([other], numPartitions)._then(steps.joined, True, True)

    def subtractByKey(self, other: RddBase, numPartitions: int | None = None) -> Self:
        return self._grouped([other], numPartitions)._then(steps.only_on_left)

    def sortByKey(
        self,
        ascending: bool = True,
        numPartitions: int | None = None,
        keyfunc: Function = steps.same,
    ) -> Self:
        count = partition_count(numPartitions) or self._owner._partitions_wanted()
        return self._over(Ordered(self._dataset(), keyfunc, bool(ascending), count))

    def repartitionAndSortWithinPartitions(
        self,
        numPartitions: int | None = None,
        partitionFunc: Function = portable_hash,
        ascending: bool = True,
        keyfunc: Function = steps.same,
    ) -> Self:
        gathering = Gathering(flows.Sorted, (shipped((keyfunc, bool(ascending))),))
        return self._shuffled([], gathering, numPartitions, partitionFunc, False)
