"""Workers that die, lose their disks, come, crawl or differ, and a client that is killed."""

import collections
import contextlib
import operator
import os
import re
import shutil
import signal
import time
import warnings
from unittest import mock

import distributed
import psutil
import pytest

import refold
from benchmarks.dask_cluster import HOST, Cluster
from edits import prose
from effort import long
from project import MAP_ONLY, SUM, counted
from refold.spark import SparkContext
from shell import eventually

TEXT = prose(1_500_000)
SPLITS = "--split-size", "130kB"

# Each task signs in, waits while its worker is held, and is slow enough to be worth a second copy.
MAPPER = """
echo $NODE_NAME >> {events}/started
while [ -e {events}/hold-$NODE_NAME ]; do sleep 0.05; done
sleep 0.05
exec awk '{{ for (i = 1; i <= NF; i++) print $i "\\t1" }}'
"""


@pytest.fixture
def start(tmp_path):
    clusters = []
    yield lambda workers: clusters.append(Cluster(tmp_path / "cluster", workers)) or clusters[-1]
    for cluster in clusters:
        cluster.stop()


class Job:
    """A word count on a cluster, whose workers can be held up in their tasks."""

    def __init__(self, shell, cluster):
        self.shell, self._started = shell, shell.events / "started"
        self._workers = cluster.workers
        shell.write("mapper.sh", MAPPER.format(events=shell.events))
        shell.write("in", TEXT)
        self.on = *SPLITS, "--cluster", cluster.address
        self.flags = "-mapper", "sh mapper.sh", "-combiner", SUM, "-reducer", SUM, *self.on

    def hold(self, *workers):
        for path in self.shell.events.glob("hold-*"):
            path.unlink()
        for worker in workers:
            (self.shell.events / f"hold-{worker}").touch()
        self._started.write_text("")

    def started(self):
        return collections.Counter(map(int, self._started.read_text().split()))

    def running(self):
        family = (psutil.Process(w.pid).children(recursive=True) for w in self._workers.values())
        lines = (one.as_dict(["cmdline"])["cmdline"] for some in family for one in some)
        with contextlib.suppress(psutil.NoSuchProcess):
            return any("mapper.sh" in (line or ()) for line in lines)
        return True

    def begin(self, *held):
        """A run from scratch, once these workers are stuck in it."""
        self.hold(*held)
        process = self.shell.start(*self.flags, "--refresh")
        eventually(lambda: self.started().keys() >= {*held})
        return process

    def finish(self, process):
        run = self.shell.finish(process)
        assert run.output == counted((self.shell / "in").read_bytes())
        return run.report

    def after_an_edit(self):
        self.shell.append("in", b"more\n")
        return self.finish(self.shell.start(*self.flags))


@long
def test_workers_come_and_go_and_the_cluster_restarts(shell, start):
    job = Job(shell, cluster := start(3))

    def computed():
        """Printing takes every split's result."""
        shell.append("in", b"more\n")
        run = shell.map("in", *job.on, "--", "sh", "mapper.sh")
        assert run.output == b"".join(w + b"\t1\n" for w in (shell / "in").read_bytes().split())
        return run.report.tasks_run

    assert computed() > 15
    cluster.add(3)
    cluster.await_workers()
    assert computed() <= 3
    # Each loss is mended, so all three first workers can go.
    for number in range(3):
        cluster.kill(number)
        assert computed() <= 3
    cluster.stop()
    cluster.start([3])
    assert computed() <= 3


def test_a_worker_is_killed_and_another_added_in_mid_run(shell, start):
    job = Job(shell, cluster := start(2))

    process = job.begin(0, 1)
    cluster.kill(1)
    cluster.add(2)
    eventually(lambda: job.started()[2])
    job.hold()

    assert job.finish(process).incremental


@long
def test_a_second_copy_of_a_task_passes_a_worker_that_never_gets_on(shell, cluster):
    job = Job(shell, cluster)

    assert job.finish(job.begin(0)).incremental
    eventually(lambda: not job.running())


@long
def test_a_worker_is_slow_or_wiped_or_killed_or_added_in_mid_run(shell, start):
    job = Job(shell, cluster := start(3))

    # It never gets on, so only a second copy can end the run.
    job.finish(job.begin(0))
    eventually(lambda: not job.running())

    process = job.begin(0, 1, 2)
    job.hold(1, 2)
    eventually(lambda: job.started()[0] > 8)
    for number in range(3):
        shutil.rmtree(cluster.cache_of(number), ignore_errors=True)
    job.hold()
    job.finish(process)

    process = job.begin(0, 1, 2)
    cluster.kill(1)
    cluster.add(3)
    eventually(lambda: job.started()[3])
    job.hold()
    job.finish(process)

    for path in cluster.folder.glob("cache-*/v1/workers/0/*ce/*/*"):
        path.write_bytes(path.read_bytes()[::-1])
    assert job.after_an_edit().tasks_run > 15


@long
def test_a_frozen_worker_is_left_behind_and_a_frozen_scheduler_can_be_left(shell, start):
    job = Job(shell, cluster := start(2))
    process = job.begin(0, 1)
    cluster.workers[0].send_signal(signal.SIGSTOP)
    job.hold()
    job.finish(process)

    process = job.begin(1)
    cluster.scheduler.send_signal(signal.SIGSTOP)
    time.sleep(0.5)
    process.send_signal(signal.SIGINT)
    assert "interrupted" in process.stderr.readline()
    process.kill()
    process.communicate()
    cluster.scheduler.send_signal(signal.SIGCONT)
    job.hold()


@long
def test_a_killed_client_leaves_no_task_running_and_its_run_resumes(shell, cluster):
    job = Job(shell, cluster)
    job.hold(1, 2)
    process = shell.start(*job.flags)
    eventually(lambda: job.started()[0] > 10 and job.started()[1])
    job.hold(0, 1, 2)
    process.kill()
    process.communicate()
    eventually(lambda: not job.running())
    job.hold()
    assert job.finish(shell.start(*job.flags)).tasks_reused > 3


@long
def test_results_that_are_lost_while_they_are_being_used(shell, desk, cluster):
    job = Job(shell, cluster)

    def wipe():
        for number in cluster.workers:
            shutil.rmtree(cluster.cache_of(number), ignore_errors=True)

    # The start is printed, and the rest is reused behind a split that has to wait.
    command = "map", "in", *job.on, "--", "sh", "mapper.sh"
    shell.refold(*command)
    middle = TEXT.index(b"\n", len(TEXT) // 2)
    shell.write("in", text := TEXT[:middle] + b" more" + TEXT[middle:])
    job.hold(0, 1, 2)
    process = shell.begin(*command)
    printed = b""
    while len(printed) < len(TEXT) // 2:
        printed += os.read(process.stdout.fileno(), 1 << 20)
    wipe()
    job.hold()
    assert printed + shell.end(process).output == b"".join(w + b"\t1\n" for w in text.split())

    with SparkContext(cluster=cluster.address, cache_dir=shell.cache) as context:
        tally = context.accumulator(0)
        pairs = context.range(1000, numSlices=4).map(lambda n: tally.add(1) or (n % 7, n))
        sums = pairs.reduceByKey(lambda a, b: a + b)
        assert sums.count() == 7
        wipe()
        assert sums.values().sum() == sum(range(1000))
        assert tally.value == 1000


@long
def test_a_worker_that_shares_nothing(keeper, start, small_disk, tmp_path):
    keeper.write("data/in", "a b\n")
    keeper.write("mapper.py", "import sys, helper\nprint(helper.WORD + sys.stdin.read(), end='')")
    keeper.write("script.py", SPARK_SCRIPT)
    keeper.write("mapper.sh", f"cat {tmp_path}/own/words")
    keeper.create()
    (tmp_path / "own").mkdir()
    (tmp_path / "own/words").write_text("ours\n")
    hiding = f"mount -t tmpfs none {tmp_path}/own && echo theirs > {tmp_path}/own/words"
    cluster = start(0)
    # Its folder of projects is empty.
    within = tmp_path / "own/project"
    shutil.move(keeper.folder, within)
    keeper.folder = within
    under = "unshare", "--map-root-user", "--mount", "sh", "-c", f'{hiding} && exec "$@"', "sh"
    cluster.add(7, under=under)
    cluster.await_workers()
    on = "--cluster", cluster.address
    flags = *on, "--snapshot", "latest", "-reducer", "NONE"
    python = "-mapper", "python3 mapper.py"

    for word in ("x", "y"):
        keeper.write("helper.py", f"WORD = {word!r} # {'long' * 10_000}")
        run = keeper.stream("-files", "mapper.py,helper.py", *python, *flags)
        assert run.output == f"{word}a b\t\n".encode()
        assert keeper.refold("spark", *on, "--snapshot=latest", "script.py").text == f"{word}a b\n"

    errors = keeper.failure("-files", "mapper.py", *python, *flags)
    assert "the worker 7 (" in errors
    assert "has no helper.py" in errors
    errors = keeper.failure("-file", "mapper.sh", "-mapper", "sh mapper.sh", *flags)
    assert f"has other contents in {tmp_path}/own/words" in errors
    for path in ("data/in", tmp_path / "own/words"):
        assert "does not see the same" in keeper.map(path, *on, "--", "cat", status=1).errors


@long
def test_a_worker_with_another_duckdb_is_named(shell, start, tmp_path):
    shell.write("in.csv", "a\n1\n")
    cluster = start(0)
    other = tmp_path / "other/duckdb-9.9.dist-info/METADATA"
    other.parent.mkdir(parents=True)
    other.write_text("Metadata-Version: 2.1\nName: duckdb\nVersion: 9.9\n")
    cluster.add(8, PYTHONPATH=str(tmp_path / "other"))
    cluster.await_workers()
    errors = shell.refold("sql", "--cluster", cluster.address, "FROM 'in.csv'", status=1).errors
    assert "the worker 8 (" in errors
    assert "has DuckDB 9.9" in errors


@long
def test_a_worker_with_a_full_disk_is_named(project, small_disk):
    project.write("in", "a\n")

    under = small_disk(project.cache, "56k")
    errors = project.failure(*MAP_ONLY, "--cluster=local:1", under=under)

    assert re.search(r"the worker .* failed: cannot use .*workers", errors)
    assert "Traceback" not in errors


SPARK_SCRIPT = """
from pyspark import SparkContext
context = SparkContext()
context.addPyFile("helper.py")
def led(line):
    import helper
    return helper.WORD + line
print(*context.textFile("in").map(led).collect())
"""


def sleeping(data):
    time.sleep(len(data) / 150_000)
    return len(data)


@long
def test_a_deadline_sizes_an_adaptive_cluster(desk, monkeypatch):
    monkeypatch.setenv("REFOLD_CACHE_DIR", str(desk.cache))
    options = {"split_size": 1, "no_trace": True, "refresh": True}
    desk.write("in", prose(600_000))
    loopback = {"threads_per_worker": 1, "host": HOST, "dashboard_address": f"{HOST}:0"}
    with mock.patch.dict(os.environ), distributed.LocalCluster(n_workers=1, **loopback) as cluster:
        cluster.adapt(minimum=1, maximum=3, interval="200ms", target_duration="1000s")
        refold.fold("in", sleeping, operator.add, cluster=cluster, deadline="1h", **options)
        assert len(cluster.workers) == 1
        with warnings.catch_warnings(action="ignore"):
            refold.fold("in", sleeping, operator.add, cluster=cluster, deadline=2, **options)
        assert len(cluster.workers) > 1


def test_a_deadline_that_cannot_be_met_gets_a_warning(desk):
    options = {"split_size": 1, "no_trace": True, "cache_dir": desk.cache}
    desk.write("in", prose(300_000))
    with pytest.warns(UserWarning, match="cannot be met"):
        refold.fold("in", sleeping, operator.add, jobs=1, deadline="1s", **options)
