"""The probe of `refold spark`."""

import collections
import pickle
import socket
import sys
import time
from types import SimpleNamespace

import pytest

from probing import SPLIT
from refold.jobs.spark.worker import probed
from refold.probe.sample import LONGEST_RECORD
from refold.spark import SparkContext

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the sandbox needs Linux")


def test_spark_computes_again_what_follows_the_clock_or_a_server(here, server):
    port = server.port

    def price(_):
        with socket.create_connection(("127.0.0.1", port)) as link:
            return link.recv(1)

    def run():
        with SparkContext() as sc:
            numbers = sc.parallelize([1], 1)
            years = numbers.map(lambda _: time.gmtime().tm_year).collect()
            return numbers.map(price).collect(), years, sc.report.tasks_run

    year = time.gmtime().tm_year
    assert (run(), server.calls) == (([b"1"], [year], 2), 1)
    server.price = b"2"
    assert (run(), server.calls) == (([b"2"], [year], 2), 2)


def test_spark_does_not_reuse_the_clock_behind_a_rare_filter(here):
    def run():
        with SparkContext(split_size=SPLIT) as sc:
            rare = sc.textFile("d.csv").filter(lambda line: "rare" in line)
            return rare.map(lambda _: time.time()).collect()

    assert max(run()) < min(run())


def test_spark_gives_a_function_with_state_its_whole_partition(here):
    seen = collections.Counter()

    def is_first(line):
        seen[kind := line.split(",")[1]] += 1
        return seen[kind] == 1

    with SparkContext(split_size=SPLIT) as sc:
        assert sc.textFile("d.csv").coalesce(1).filter(is_first).count() == 12


@pytest.mark.parametrize(
    ("lengths", "sampled"),
    [([1, 17 << 20], [1]), ([17 << 20, 2], [2]), ([17 << 20, 18 << 20], [17 << 20])],
)
def test_a_very_long_record_is_sampled_only_if_there_is_no_other(lengths, sampled):
    flow = SimpleNamespace(records=lambda: ("x" * length for length in lengths))

    records = probed.first(flow, 10, LONGEST_RECORD, False)

    assert [len(pickle.loads(one)) for one in records] == sampled
