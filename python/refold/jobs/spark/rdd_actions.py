"""An RDD's actions."""

import copy
import functools
import heapq
import itertools
import math
import operator
import os
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

from refold.errors import RefoldError
from refold.jobs.spark import actions
from refold.jobs.spark.base import Function, RddBase
from refold.jobs.spark.files import local_path
from refold.jobs.spark.worker import flows, steps
from refold.jobs.spark.worker.records import StatCounter

_ENDINGS = {None: "", "GzipCodec": ".gz", "BZip2Codec": ".bz2"}


class ActionMethods(RddBase):
    """The methods of an RDD that give a value."""

    def getNumPartitions(self) -> int:
        # Steps do not change the partitions, and must not be frozen by the question.
        return self._owner._application().do(actions.count_partitions, self._source)

    def collect(self) -> list[Any]:
        return self._owner._application().do_checked(actions.collect, self._dataset())

    def collectAsMap(self) -> dict[Any, Any]:
        return dict(self.collect())

    def toLocalIterator(self, prefetchPartitions: bool = False) -> Iterator[Any]:
        return iter(
            flows.Chain(self._owner._application().do(actions.stored, self._dataset())).records()
        )

    def take(self, num: int) -> list[Any]:
        if num < 1:
            return []
        few = self._then(steps.first_few, num)._dataset()
        return self._owner._application().do_checked(functools.partial(actions.take, num), few)

    def first(self) -> Any:
        if not (records := self.take(1)):
            raise ValueError("RDD is empty")
        return records[0]

    def isEmpty(self) -> bool:
        return not self.take(1)

    def lookup(self, key: object) -> list[Any]:
        return self._then(steps.with_key, key).collect()

    def foreach(self, f: Function) -> None:
        visiting = self._then(steps.mapped, f)
        self._owner._application().do(actions.foreach, visiting._dataset(is_probed=False))

    def foreachPartition(self, f: Function) -> None:
        visiting = self._then(steps.whole_visited, f, is_whole=True)
        self._owner._application().do(actions.foreach, visiting._dataset(is_probed=False))

    def saveAsTextFile(
        self, path: str | os.PathLike[str], compressionCodecClass: str | None = None
    ) -> None:
        codec = compressionCodecClass.rpartition(".")[2] if compressionCodecClass else None
        if codec not in _ENDINGS:
            raise RefoldError(f"refold has no {codec}. It writes with GzipCodec and BZip2Codec.")
        dataset = self._then(steps.whole, steps.same)._dataset()
        self._owner._application().save(dataset, local_path(path), _ENDINGS[codec])

    def _merged(self, merge: Function, step: Function, *settings: object) -> list[Any]:
        """The `step` gives a summary of each part, or none."""
        summaries = self._then(step, *settings)._dataset()
        return self._owner._application().do_checked(
            functools.partial(actions.reduce, merge), summaries
        )

    def _summary(self, summarise: Function, merge: Function) -> Any:
        merged = self._merged(merge, steps.summary, summarise)
        return merged[0] if merged else summarise(iter(()))

    def reduce(self, f: Function) -> Any:
        if not (merged := self._merged(f, steps.reduced, f)):
            raise ValueError("Can not reduce() empty RDD")
        return merged[0]

    def treeReduce(self, f: Function, depth: int = 2) -> Any:
        return self.reduce(f)

    def aggregate(self, zeroValue: object, seqOp: Function, combOp: Function) -> Any:
        merged = self._merged(combOp, steps.aggregated, zeroValue, seqOp)
        return functools.reduce(combOp, merged, copy.deepcopy(zeroValue))

    def treeAggregate(
        self, zeroValue: object, seqOp: Function, combOp: Function, depth: int = 2
    ) -> Any:
        return (self._merged(combOp, steps.aggregated, zeroValue, seqOp) or [zeroValue])[0]

    def fold(self, zeroValue: object, op: Function) -> Any:
        return self.aggregate(zeroValue, op, op)

    def count(self) -> int:
        return int(self._summary(steps.count, operator.add))

    def sum(self) -> Any:
        return self._summary(sum, operator.add)

    def max(self, key: Function | None = None) -> Any:
        return self.reduce(functools.partial(max, key=key))

    def min(self, key: Function | None = None) -> Any:
        return self.reduce(functools.partial(min, key=key))

    def top(self, num: int, key: Function | None = None) -> list[Any]:
        return self._best(functools.partial(heapq.nlargest, num, key=key))

    def takeOrdered(self, num: int, key: Function | None = None) -> list[Any]:
        if num < 0:
            raise ValueError("top N cannot be negative.")
        return self._best(functools.partial(heapq.nsmallest, num, key=key))

    def _best(self, choose: Function) -> list[Any]:
        return list(self._summary(choose, functools.partial(steps.merge_best, choose)))

    def countByValue(self) -> dict[Any, int]:
        return defaultdict(
            int, self._summary(Counter, functools.partial(steps.merge_totals, operator.add))
        )

    def countByKey(self) -> dict[Any, int]:
        return self._then(steps.mapped, operator.itemgetter(0)).countByValue()

    def reduceByKeyLocally(self, func: Function) -> dict[Any, Any]:
        totals, merge = (
            functools.partial(f, func) for f in (steps.totals_by_key, steps.merge_totals)
        )
        return dict(self._summary(totals, merge))

    def stats(self) -> StatCounter:
        stats: StatCounter = self._summary(StatCounter, StatCounter.mergeStats)
        return stats

    def mean(self) -> Any:
        return self.stats().mean()

    def variance(self) -> Any:
        return self.stats().variance()

    def stdev(self) -> Any:
        return self.stats().stdev()

    def sampleVariance(self) -> Any:
        return self.stats().sampleVariance()

    def sampleStdev(self) -> Any:
        return self.stats().sampleStdev()

    def histogram(self, buckets: int | Sequence[Any]) -> tuple[Sequence[Any], list[int]]:
        present = self._then(steps.filtered, steps.is_present)
        if isinstance(buckets, int):
            if buckets < 1:
                raise ValueError("number of buckets must be >= 1")
            if present.isEmpty():
                raise ValueError("can not generate buckets from empty RDD")
            buckets = _even_edges(present.min(), present.max(), buckets)
        elif len(buckets) < 2 or not all(a < b for a, b in itertools.pairwise(buckets)):
            raise ValueError("buckets must be two or more values, each above the one before")
        counts = present._summary(functools.partial(steps.in_buckets, buckets), operator.add)
        return buckets, [counts[at] for at in range(len(buckets) - 1)]


def _even_edges(least: Any, most: Any, count: int) -> list[Any]:
    if least == most or count == 1:
        return [least, most]
    if not math.isfinite(width := (most - least) / count):
        raise ValueError("can not generate buckets with infinite value")
    width = int(width) if int(width) * count == most - least else width
    return [*(least + at * width for at in range(count)), most]
