"""A PySpark script that calls every method, and prints what each gave as JSON.

    spark_methods.py FOLDER [NTH]

The tests run it on real PySpark and under `refold spark`. Where Spark promises no order, it sorts.
With NTH it takes only every nth case.
"""

import bz2
import gzip
import json
import os
import sys
from collections import namedtuple
from dataclasses import dataclass
from operator import add
from pathlib import Path

import numpy
from pyspark import AccumulatorParam, Row, SparkConf, SparkContext, SparkFiles, StorageLevel
from pyspark.sql import SparkSession, SQLContext

os.chdir(sys.argv[1])
conf = SparkConf().setMaster("local[2]").setAppName("methods").set("spark.ui.enabled", "false")
sc = SparkContext(conf=conf)
sc.setLogLevel("OFF")
log4j = sc._jvm.org.apache.log4j
log4j.LogManager.getLogger("org").setLevel(log4j.Level.OFF)
SQLContext(sc)
sc.setCheckpointDir("checkpoints")

Point = namedtuple("Point", "x y")


@dataclass
class Sale:
    shop: str
    amount: int


class Joining(AccumulatorParam):
    def zero(self, value):
        return set()

    def addInPlace(self, value1, value2):  # noqa: N802
        return value1 | value2


numbers = sc.parallelize([(n * 37) % 101 for n in range(250)], 3)
few = sc.parallelize(range(10), 4)
pairs = sc.parallelize([("abcde"[n * n % 5], n) for n in range(12)] + [(None, 1), ("z", None)], 3)
sums = pairs.filter(lambda pair: None not in pair)
others = sc.parallelize([("a", "x"), ("a", "y"), ("b", "x"), ("q", "x"), (None, "n")], 2)
nothing = sc.parallelize([], 2)
lines = sc.textFile("prose.txt")
words = lines.flatMap(str.split)


def unordered(rdd):
    return sorted(map(repr, rdd.collect()))


def grouped(rdd):
    return unordered(rdd.mapValues(lambda values: (len(values), sorted(values, key=repr))))


def cogrouped(rdd):
    return unordered(rdd.mapValues(lambda sides: [sorted(one, key=repr) for one in sides]))


def by_partition(rdd):
    return [sorted(map(repr, partition)) for partition in rdd.glom().collect()]


def rounded(*figures):
    return [round(float(figure), 8) for figure in figures]


def error(action):
    try:
        return action()
    except Exception as raised:
        return type(raised).__name__, str(raised)


def saved(rdd, name, codec=None, decode=bytes):
    rdd.saveAsTextFile(name, codec and f"org.apache.hadoop.io.compress.{codec}")
    parts = sorted(Path(name).glob("part-*"))
    return {part.name: decode(part.read_bytes()) for part in parts}, Path(name, "_SUCCESS").exists()


def accumulated(start, term, *param, action="foreach"):
    total = sc.accumulator(start, *param)
    if action == "foreach":
        numbers.foreach(lambda n: total.add(term(n)))
    elif action == "foreachPartition":
        numbers.foreachPartition(lambda records: total.add(term(list(records))))
    else:
        counted = numbers.map(lambda n: total.add(term(n)) or (n % 3, n))
        counted = {"cache": counted.cache, "shuffle": counted.groupByKey}.get(
            action, counted.keys
        )()
        counted.count()
        counted.collect()
    return sorted(total.value) if param else total.value


def broadcast():
    names = sc.broadcast({n: f"n{n}" for n in range(10)})
    mapped = few.map(lambda n: names.value[n]).collect()
    names.unpersist()
    return mapped, names.value[3]


def added_files():
    Path("scale.txt").write_text("7")
    Path("lib").mkdir()
    Path("lib/shifting.py").write_text("def shift(n): return n + 100")
    sc.addFile("scale.txt")
    sc.addPyFile("lib/shifting.py")
    import shifting

    scaled = few.map(lambda n: n * int(Path(SparkFiles.get("scale.txt")).read_text()))
    return scaled.map(shifting.shift).collect()


def late_binding():
    scale = 2
    scaled = few.map(lambda n: n * scale)
    scaled.getNumPartitions()
    scale = 3
    first = scaled.collect()
    scale = 4
    return first, scaled.collect(), scaled.map(abs).collect()


def persisted():
    rdd = few.map(abs).setName("kept").persist(StorageLevel.DISK_ONLY)
    during = rdd.name(), rdd.is_cached, rdd.sum(), rdd.unpersist().is_cached, rdd.sum()
    first, second = few.map(str).cache(), few.map(float)
    first.checkpoint()
    second.localCheckpoint()
    return during, first.collect(), second.collect()


def sample_properties(replaces):
    population = sc.range(20_000, numSlices=3)
    sample = population.sample(replaces, 0.25, seed=1)
    taken = sample.collect()
    return {
        "about a quarter": 4700 < len(taken) < 5300,
        "spread out": 9600 < sum(taken) / len(taken) < 10_400,
        "in order": taken == sorted(taken),
        "repeats": len(set(taken)) < len(taken),
        "seeded": taken == population.sample(replaces, 0.25, seed=1).collect(),
        "by its seed": taken != population.sample(replaces, 0.25, seed=2).collect(),
    }


def sample_by_key():
    sample = sc.range(8000).keyBy(lambda n: n % 2).sampleByKey(False, {0: 0.5, 1: 0.1}, 3)
    counts = sample.countByKey()
    return 1850 < counts[0] < 2150, 320 < counts[1] < 480


def random_split():
    small, large = (one.collect() for one in sc.range(4000).randomSplit([1, 3], seed=5))
    return 880 < len(small) < 1120, sorted(small + large) == list(range(4000))


def take_sample():
    taken = sc.range(100).takeSample(False, 60, seed=4)
    return {
        "distinct": len(set(taken) & set(range(100))),
        "shuffled": taken != sorted(taken),
        "seeded": taken == sc.range(100).takeSample(False, 60, seed=4),
        "all": sorted(few.takeSample(False, 50)),
        "replaced": len(few.takeSample(True, 50)),
        "none": (few.takeSample(True, 0), nothing.takeSample(True, 3)),
    }


def figures(stats):
    spread = stats.variance(), stats.sampleVariance(), stats.stdev(), stats.sampleStdev()
    as_dicts = [sorted(stats.asDict(sample).items()) for sample in (False, True)]
    named = [(name, *rounded(value)) for one in as_dicts for name, value in one]
    return (
        stats.count(),
        rounded(stats.mean(), stats.sum(), stats.min(), stats.max(), *spread),
        named,
    )


def rows():
    row = sc.parallelize([Row(name="a", count=2, inner=Row(x=1))]).map(lambda row: row).first()
    return row, row.name, row["count"], row[0], "name" in row, row.asDict(True), Row("a", "b")(1, 2)


def session_text():
    spark = SparkSession.builder.appName("other").config("spark.x", "1").getOrCreate()
    text = spark.read.text("small/a.txt").rdd
    return spark.sparkContext is sc, text.collect(), text.map(lambda row: row.value).collect()


def whole_files():
    found = sc.wholeTextFiles("small").collect()
    return sorted((name.replace(os.getcwd(), "HERE"), text) for name, text in found)


def without_header():
    def rest(index, records):
        return list(records)[1:] if index == 0 else records

    return hash(tuple(lines.mapPartitionsWithIndex(rest).collect()))


CASES = {
    "context": lambda: (sc.master, sc.appName, sc.defaultParallelism, sc.defaultMinPartitions),
    "getConf": lambda: (sc.getConf().get("spark.ui.enabled"), SparkContext.getOrCreate() is sc),
    "parallelize": lambda: [numbers.glom().collect(), few.glom().collect(), nothing.collect()],
    "parallelize a generator": lambda: sc.parallelize((n for n in range(7)), 3).glom().collect(),
    "parallelize many": lambda: sc.parallelize(list(range(9000)), 4).glom().map(len).collect(),
    "range": lambda: sc.range(3, 20, 4, 2).glom().collect(),
    "emptyRDD": lambda: (sc.emptyRDD().count(), (sc.emptyRDD() + few).getNumPartitions()),
    "emptyRDD joined": lambda: unordered(sc.emptyRDD().rightOuterJoin(others)),
    "textFile": lambda: hash(tuple(lines.collect())),
    "textFile of odd lines": lambda: sc.textFile("odd.txt").collect(),
    "textFile as bytes": lambda: sc.textFile("small/a.txt", use_unicode=False).collect(),
    "textFile of a folder": lambda: unordered(sc.textFile("small")),
    "textFile of several": lambda: unordered(sc.textFile("small/{a,b}.txt,odd.txt")),
    "textFile of gzip": lambda: sc.textFile("small/c.txt.gz", 4).glom().collect(),
    "wholeTextFiles": whole_files,
    "binaryFiles": lambda: sc.binaryFiles("odd.txt").values().collect(),
    "textFile in one partition": lambda: sc.textFile("odd.txt", 1).distinct().getNumPartitions(),
    "countApproxDistinct": lambda: few.countApproxDistinct(0.01),
    "toDebugString": lambda: type(words.distinct().toDebugString()),
    "read.text": session_text,
    "broadcast": broadcast,
    "addFile": added_files,
    "accumulator": lambda: [accumulated(5, abs), accumulated(0.5, float)],
    "accumulator with a param": lambda: accumulated(set(), lambda n: {n % 7}, Joining()),
    "foreachPartition": lambda: accumulated(0, lambda n: len(n) ** 2, action="foreachPartition"),
    "accumulator in map": lambda: [accumulated(0, abs, action=a) for a in ("", "cache", "shuffle")],
    "late binding": late_binding,
    "persist": persisted,
    "map": lambda: few.map(lambda n: Point(n, Sale("s", n))).collect(),
    "flatMap": lambda: few.flatMap(range).filter(lambda n: n % 2).collect(),
    "keyBy": lambda: [few.keyBy(str).collect(), pairs.keys().collect(), pairs.values().collect()],
    "mapPartitions": lambda: few.mapPartitions(lambda records: [sum(records)]).collect(),
    "mapPartitionsWithIndex": lambda: few.mapPartitionsWithIndex(lambda i, r: [(i, *r)]).collect(),
    "a header dropped by index": without_header,
    "pipe": lambda: few.pipe("tr 0-9 a-j", {"PATH": os.environ["PATH"]}).collect(),
    "union": lambda: [few.union(numbers).collect(), sc.union([few, few]).glom().collect()],
    "distinct": lambda: [unordered(numbers.distinct()), by_partition(numbers.distinct(4))],
    "intersection": lambda: unordered(numbers.intersection(few)),
    "subtract": lambda: unordered(numbers.subtract(sc.range(90))),
    "cartesian": lambda: unordered(few.cartesian(others)),
    "zip": lambda: few.zip(few.map(str)).collect(),
    "zipWithIndex": lambda: hash(
        tuple(lines.filter(lambda line: "7" in line).zipWithIndex().collect())
    ),
    "zipWithUniqueId": lambda: few.zipWithUniqueId().collect(),
    "coalesce": lambda: [few.coalesce(n).glom().collect() for n in (1, 2, 9)],
    "repartition": lambda: (few.repartition(7).getNumPartitions(), unordered(few.repartition(2))),
    "groupBy": lambda: grouped(numbers.groupBy(lambda n: (n % 2, n % 3 or None))),
    "sortBy": lambda: numbers.zipWithIndex().sortBy(lambda pair: (-pair[0], pair[1])).collect(),
    "sortBy on a file": lambda: hash(tuple(lines.sortBy(str.upper, False).collect())),
    "sortByKey": lambda: (
        sums.sortByKey(False, 1, keyfunc=lambda key: ord(key) % 3 + ord(key) / 999).keys().collect()
    ),
    "partitionBy": lambda: [
        by_partition(pairs.partitionBy(3)),
        few.keyBy(abs).partitionBy(2, lambda n: n // 5).glom().collect(),
    ],
    "repartitionAndSortWithinPartitions": lambda: (
        numbers.keyBy(abs)
        .repartitionAndSortWithinPartitions(2, lambda n: n % 2, False)
        .glom()
        .collect()
    ),
    "mapValues": lambda: sums.mapValues(range).flatMapValues(list).collect(),
    "reduceByKey": lambda: hash(tuple(unordered(words.map(lambda w: (w, 1)).reduceByKey(add)))),
    "reduceByKey into partitions": lambda: by_partition(sums.reduceByKey(add, 3)),
    "keys that are equal": lambda: sorted(
        sc.parallelize([1, 1.0, True, 2, 2.0], 5)
        .map(lambda n: (n, 1))
        .reduceByKey(add)
        .values()
        .collect()
    ),
    "arrays as values": lambda: unordered(
        few.map(lambda n: (n % 2, numpy.ones(2) * n)).reduceByKey(add)
    ),
    "aggregateByKey": lambda: unordered(
        sums.aggregateByKey([], lambda a, n: a.append(n) or a, add).mapValues(sorted)
    ),
    "foldByKey": lambda: unordered(sums.foldByKey(0, add)),
    "combineByKey": lambda: unordered(
        sums.combineByKey(
            lambda n: (n, 1),
            lambda c, n: (c[0] + n, c[1] + 1),
            lambda a, b: (a[0] + b[0], a[1] + b[1]),
        )
    ),
    "groupByKey": lambda: grouped(pairs.groupByKey()),
    "groups collected": lambda: sorted((k, sorted(v)) for k, v in sums.groupByKey(2).collect()),
    "cogroup": lambda: cogrouped(pairs.cogroup(others)),
    "groupWith": lambda: cogrouped(pairs.groupWith(others, sums)),
    "join": lambda: unordered(pairs.join(others)),
    "join of longer records": lambda: unordered(few.map(lambda n: ("a", n, 0)).join(others)),
    "leftOuterJoin": lambda: unordered(pairs.leftOuterJoin(others)),
    "rightOuterJoin": lambda: unordered(pairs.rightOuterJoin(others, 2)),
    "fullOuterJoin": lambda: unordered(pairs.fullOuterJoin(others)),
    "subtractByKey": lambda: unordered(pairs.subtractByKey(others)),
    "sample": lambda: [sample_properties(False), sample_properties(True)],
    "sampleByKey": sample_by_key,
    "randomSplit": random_split,
    "takeSample": take_sample,
    "count": lambda: (words.count(), nothing.count(), nothing.isEmpty(), few.isEmpty()),
    "take": lambda: [lines.take(3), numbers.take(200), few.take(99), few.take(0), lines.first()],
    "top": lambda: [numbers.top(4), numbers.takeOrdered(3, key=lambda n: -n), nothing.top(2)],
    "toLocalIterator": lambda: list(few.toLocalIterator()),
    "collectAsMap": lambda: [pairs.collectAsMap(), pairs.lookup("b"), pairs.lookup("none")],
    "reduce": lambda: [few.map(str).reduce(add), numbers.treeReduce(max), numbers.sum()],
    "fold": lambda: [numbers.fold(0, add), few.fold(100, add), nothing.fold(1, add)],
    "aggregate": lambda: [
        few.aggregate([], lambda a, n: a.append(n) or a, add),
        numbers.treeAggregate(0, max, max),
    ],
    "max": lambda: [numbers.max(), numbers.min(), numbers.max(str), few.min(key=lambda n: -n)],
    "countByValue": lambda: [
        sorted(numbers.countByValue().items()),
        sorted(sums.countByKey().items()),
    ],
    "reduceByKeyLocally": lambda: sorted(sums.reduceByKeyLocally(add).items()),
    "stats": lambda: [figures(numbers.stats()), sc.parallelize([1, 2]).stats()],
    "mean": lambda: rounded(
        few.mean(), few.variance(), few.stdev(), few.sampleVariance(), few.sampleStdev()
    ),
    "histogram": lambda: [
        numbers.histogram(4),
        few.histogram(2),
        few.histogram([0, 2, 5, 9]),
        sums.keys().histogram(("a", "b", "e")),
    ],
    "Row": rows,
    "saveAsTextFile": lambda: saved(pairs.union(sc.parallelize(["é", b"raw"], 3)), "plain"),
    "saveAsTextFile in one part": lambda: hash(repr(saved(lines.coalesce(1), "one"))),
    "saveAsTextFile with gzip": lambda: saved(few, "gz", "GzipCodec", gzip.decompress),
    "saveAsTextFile with bzip2": lambda: saved(few, "bz", "BZip2Codec", bz2.decompress),
    "empty ones refused": lambda: [error(lambda: nothing.reduce(add)), error(nothing.first)],
    "bad samples refused": lambda: [
        error(lambda: few.sample(True, -1)),
        error(lambda: few.takeSample(True, -1)),
    ],
}

chosen = [*CASES.items()][:: int(sys.argv[2]) if sys.argv[2:] else 1]
print(json.dumps({name: repr(case()) for name, case in chosen}, indent=1))
sc.stop()
