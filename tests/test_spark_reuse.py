"""What `refold.spark` computes again, and what it does not."""

import gzip
import random
from collections import Counter, defaultdict
from operator import add
from pathlib import Path

import pytest

from edits import Corpus, prose
from effort import long, rounds
from refold import RefoldError
from refold.spark import SparkContext

LIMIT = 150_000


@pytest.fixture
def spark(desk):
    """Calls a function of a new context. Gives its value, and the report."""

    def spark(script, **options):
        with SparkContext(**{"cache_dir": desk.cache, "split_size": LIMIT} | options) as sc:
            return script(sc), sc.report

    return spark


def counts(sc):
    return sc.textFile("in").flatMap(str.split).map(lambda word: (word, 1)).reduceByKey(add)


def lines_of(texts):
    return [line for text in texts for line in text.decode().splitlines()]


def counted(lines):
    return Counter(word for line in lines for word in line.split())


def three_stages(sc):
    lengths = sc.parallelize([(f"w{n:x}", n % 7) for n in range(3000)], 2)
    classes = counts(sc).join(lengths).map(lambda pair: pair[1][::-1]).groupByKey()
    return classes.mapValues(sum).sortByKey(False).collect()


@long
def test_what_depends_on_position_after_random_edits(desk, spark):
    def script(sc):
        lines = sc.textFile("in")
        firsts = lines.mapPartitionsWithIndex(lambda at, rest: [(at, next(rest, None))])
        numbered = lines.zipWithIndex().filter(lambda pair: pair[1] % 997 == 0)
        return numbered.collect(), firsts.collect(), lines.sample(False, 0.01, 5).collect()

    corpus = Corpus(desk / "in", 4, [900_000, 500_000, 300])
    for round in range(5):
        value, _ = spark(script)
        lines = lines_of(corpus.texts())
        assert value[0] == [(line, at) for at, line in enumerate(lines) if at % 997 == 0]
        assert [at for at, _ in value[1]] == list(range(len(value[1])))
        assert value == spark(script, cache_dir=desk / f"scratch{round}")[0]
        corpus.edit()


def keyed(count, seed=0):
    rng = random.Random(seed)
    return [f"k{rng.randrange(10**6)} {rng.getrandbits(64):x}\n" for _ in range(count)]


def pairs(sc, name):
    return sc.textFile(name).map(lambda line: tuple(line.split()))


@long
def test_one_new_record_reaches_one_partition_of_a_join(desk, spark):
    def script(sc):
        return pairs(sc, "left").join(pairs(sc, "right")).count()

    desk.write("left", "".join(left := keyed(100_000)))
    desk.write("right", "".join(right := keyed(50_000, seed=1)))
    before, first = spark(script)
    tasks = []
    for number in range(1, 6):
        left.insert(number * 17_000, right[number])
        desk.write("left", "".join(left))
        after, report = spark(script)
        assert after == before + number
        tasks.append(report.tasks_run)

    assert first.tasks_run > 60
    # An edit that moves the end of a split changes every bucket, and splits here are tiny.
    assert min(tasks) == 2


def test_a_partition_that_comes_out_as_before_stops_the_change(desk, spark):
    def script(sc):
        longest = pairs(sc, "in").mapValues(len).reduceByKey(max)
        return longest.map(lambda pair: pair[::-1]).groupByKey().mapValues(len).collectAsMap()

    desk.write("in/a", "".join(lines := keyed(100_000)))
    before, _ = spark(script)
    desk.write("in/b", f"{lines[0].split()[0]} x\n")
    after, report = spark(script)

    assert after == before
    # The new file, and its key's partition. The third stage is not reached.
    assert (report.stages, report.tasks_run) == (3, 2)


@long
def test_a_partition_that_grows_splits_alone(desk, spark):
    def script(sc):
        groups = pairs(sc, "in").groupByKey()
        return groups.getNumPartitions(), groups.mapValues(len).lookup("hot")

    desk.write("in/a", "".join(keyed(20_000)))
    assert spark(script)[0] == (8, [])
    desk.write("in/b", "".join(f"hot {n:030}\n" for n in range(3000)))
    (partitions, found), report = spark(script)

    assert found == [3000]
    assert 8 < partitions <= 8 + 5
    assert report.tasks_run <= 3 + partitions - 7


def test_groups_joins_and_sorts_that_spill(desk, spark):
    rng = random.Random(0)
    records = [
        (rng.choice(["hot", f"k{rng.randrange(3000)}"]), f"{n:040}")
        for n in range(rounds(16_000, 40_000))
    ]
    desk.write("in", "".join(f"{key} {value}\n" for key, value in records))
    groups = defaultdict(list)
    for key, value in records:
        groups[key].append(value)

    def script(sc):
        grouped = pairs(sc, "in").groupByKey()
        assert grouped.mapValues(list).collectAsMap() == groups
        assert grouped.mapValues(lambda one: type(one.data) is list).lookup("hot") == [False]
        assert list(grouped.lookup("hot")[0]) == groups["hot"]
        assert pairs(sc, "in").reduceByKey(max).collectAsMap() == dict(records)
        joined = pairs(sc, "in").join(sc.parallelize([("hot", 1), ("hot", 2), ("k7", 3)]))
        assert joined.count() == 2 * len(groups["hot"]) + len(groups["k7"])
        assert pairs(sc, "in").sortByKey().collect() == sorted(records)

    spark(script, split_size=1000)


def test_an_edit_to_a_later_stage_keeps_the_earlier_ones(desk, spark):
    desk.write("in", prose(400_000))
    for least in (10, 100):
        value, report = spark(lambda sc, n=least: counts(sc).filter(lambda p: p[1] > n).count())
    assert value == sum(n > 100 for n in counted(lines_of([prose(400_000)])).values())
    assert report.computed_bytes == 0 < report.tasks_run
    assert "the variable n changed" in " ".join(report.reasons)


def test_a_broadcast_and_a_file_that_a_task_opens_count(desk, spark):
    def script(sc, word):
        wanted = sc.broadcast({word})
        found = sc.textFile("in").flatMap(str.split).filter(lambda one: one in wanted.value)
        return found.map(lambda _: int(Path("weight").read_text())).sum()

    desk.write("in", "a b b\n")
    for word, weight, expected in [("a", 1, 1), ("b", 1, 2), ("b", 5, 10), ("a", 5, 5)]:
        desk.write("weight", str(weight))
        assert spark(lambda sc, word=word: script(sc, word))[0] == expected


def test_foreach_is_never_skipped_and_reused_tasks_still_add_to_accumulators(desk, spark):
    def visit(line):
        with open("visited", "a") as file:
            file.write(line)

    def script(sc):
        seen = sc.accumulator(0)
        sc.textFile("in").map(lambda line: seen.add(1) or (line, 1)).reduceByKey(add).count()
        computed = sc.report.tasks_run
        sc.textFile("in").foreach(visit)
        return seen.value, computed > 0

    desk.write("in", "a\nb\n")
    assert [spark(script)[0] for _ in range(2)] == [(2, True), (2, False)]
    assert (desk / "visited").read_text() == "abab"


def test_random_numbers_without_a_seed_are_new_in_each_run_and_each_partition(spark):
    def script(sc):
        return sc.parallelize([0] * 4, 4).map(lambda _: random.random()).collect()

    (first, _), (second, report) = spark(script), spark(script)
    assert len({*first, *second}) == 8
    assert not report.incremental


def test_each_action_sees_the_files_as_they_are(desk, spark):
    def script(sc):
        lines = sc.textFile("in")
        for text in ("a\n", "b\n", "a\nc\n"):
            desk.write("in", text)
            assert lines.collect() == text.split()

    spark(script)


@long
def test_check_finds_a_function_that_is_not_associative(desk, spark):
    desk.write("in", prose(rounds(400_000, 1_000_000)))
    spark(rounds(lambda sc: counts(sc).count(), three_stages), check=True)
    with pytest.raises(RefoldError, match="difference"):
        spark(lambda sc: sc.textFile("in").map(len).reduce(lambda a, b: a - b), check=True)


def test_check_reads_a_file_both_unpacked_and_as_it_is(desk, spark):
    desk.write("t.gz", packed := gzip.compress(b"a\nb\n"))

    def both(sc):
        sizes = sc.binaryFiles("t.gz").map(lambda pair: len(pair[1]))
        return sizes.union(sc.textFile("t.gz")).collect()

    assert spark(both, check=True)[0] == [len(packed), "a", "b"]
