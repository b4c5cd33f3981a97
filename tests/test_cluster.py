"""Every front end on a real Dask scheduler with three workers, beside its local answer."""

import gzip
import os
import socket
import stat
import subprocess
import sys
from collections import namedtuple

import psutil
import pytest

import refold
from desk import TINY, assert_same, connect, from_scratch
from edits import prose
from effort import long, only, rounds
from front_ends import JOBS
from internals import MOST_EXTRA, _core
from project import SMALL_SPLITS, WORD_COUNT, counted
from refold.spark import SparkContext
from shell import eventually, numbered


def added(one, other):
    return one + other


@pytest.mark.parametrize("name", only(["stream", "fold", "spark", "sql"], "fold"))
def test_the_client_neither_reads_the_input_nor_holds_results(shell, cluster, monkeypatch, name):
    job, options = JOBS[name], {"cluster": cluster.address, "split_size": 100_000}
    corpus = job.corpus(shell / "in", 3, [500_000])
    monkeypatch.chdir(shell.folder)

    # It reads the probe's sample, once.
    for readers in (["scan_plain", "scan_compressed"], ["read_span"]):
        for reader in readers * (name != "sql"):
            monkeypatch.setattr(_core, reader, lambda *_: pytest.fail("the client has read input"))
        corpus.append(*next(iter(corpus.files.items())))
        answer, report = job.run(shell, "in/*", options)

        assert answer == job.expected(*corpus.texts())
        if most := {"stream": 1.5 * len(answer), "sql": 50_000}.get(name):
            assert report.fetched_bytes < most
    assert name == "sql" or not list(shell.cache.rglob("results/*/*"))


QUERIES = [
    "SELECT name, sum(v) FROM 'big.csv' JOIN 'names.jsonl' USING (k) GROUP BY name",
    "SELECT k, sum(v) FROM 'big.csv' WHERE v BETWEEN 900 AND $most GROUP BY k",
    "SELECT k, max(v) FROM 'big.parquet' GROUP BY k",
    "SELECT count(*), max(line) FROM read_lines('big.csv.gz')",
    """SET TimeZone = 'Asia/Tokyo'; CREATE MACRO hour_of(v) AS hour(to_timestamp(v * 60));
       SELECT hour_of(v), count(*) FROM 'big.csv' GROUP BY ALL""",
]


def test_each_kind_of_query_and_of_table(desk, cluster):
    rows = "FROM range(5000) t(v) SELECT v % 7 AS k, v"
    for name, options in [("csv", ""), ("csv.gz", ""), ("parquet", "(ROW_GROUP_SIZE 2048)")]:
        connect().execute(f"COPY ({rows}) TO 'big.{name}' {options}")
    desk.write("names.jsonl", "".join(f'{{"k": {k}, "name": "n{k % 3}"}}\n' for k in range(7)))

    for query in QUERIES[: rounds(2, None)]:
        params = {"most": 4000} if "$" in query else None
        assert desk.agrees(query, params, cluster=cluster.address, **TINY).report.fetched_bytes

    query = "SELECT sum(v) FROM 'big.csv' WHERE k > 2"
    ours = desk.sql(query, sample=0.5, seed=1, cluster=cluster.address, **TINY)
    desk.cache = desk.cache.with_name("other")
    assert ours.report.unseen_bytes
    assert_same(ours, desk.sql(query, sample=0.5, seed=1, **TINY))


def test_a_script_of_several_stages(desk, cluster):
    script = """CREATE TABLE s AS SELECT k, sum(v) AS v FROM 't.csv' GROUP BY k;
                CREATE TABLE j AS FROM 't.csv' t JOIN s USING (k) WHERE t.v < 50;
                SELECT k, median(v), max(v_1) FROM j GROUP BY k"""
    for count in (300, 310):
        desk.write("t.csv", "k,v\n" + "".join(f"{n % 7},{n % 90}\n" for n in range(count)))
        desk.agrees(script, cluster=cluster.address)


def test_inputs_in_s3_and_in_a_snapshot_there(keeper, desk, bucket, cluster):
    keeper.use(bucket)
    table = b"a,b\n" + b"".join(b"%d,%d\n" % (n % 5, n) for n in range(rounds(30_000, 150_000)))
    keeper.write("data/t.csv", table)
    keeper.create()
    bucket.put("t.csv.gz", gzip.compress(table, 1))
    bucket.put("t.csv", table)
    query = "SELECT a, sum(b) FROM '{}' GROUP BY a"
    stored = {"repo": f"{bucket.url}/repo", "snapshot": "latest"}

    for path, options in [
        ("t.csv", stored),
        *((f"{bucket.url}/t.csv{e}", {}) for e in rounds([], ["", ".gz"])),
    ]:
        run = desk.sql(query.format(path), cluster=cluster.address, refresh=True, **options)
        assert_same(run, from_scratch(query.format("data/t.csv")))
        assert run.report.incremental
        assert run.report.fetched_bytes


@long
def test_each_line_is_paid_for_once_and_a_pipe_reaches_the_workers(shell, cluster):
    flags, command = ("--cluster", cluster.address), shell.script()
    for count in (3000, 3010):
        shell.write("in", numbered(count))
        run = shell.map("in", "--key", "k", *flags, *command)
        assert run.output == numbered(count).upper()
        assert 0 <= len(shell.billed()) - (3000 if count == 3000 else 10) <= MOST_EXTRA

    skipping = shell.script("for line in paid(): b'7' in line or out.write(line)", "skips.py")
    assert "and gave" in shell.map("in", "--each-line", *flags, *skipping, status=1).errors

    text = prose(rounds(250_000, 700_000))
    run = shell.map("-", *flags, *SMALL_SPLITS, "--check", "--", "tr", "a-z", "A-Z", stdin=text)
    assert run.output == text.upper()


def test_python_functions_with_their_classes_and_their_failures(desk, cluster):
    options = {"cluster": cluster.client, "cache_dir": desk.cache}
    Seen = namedtuple("Seen", "item worker")
    large = os.urandom(100_000)

    def seen(batch):
        return [Seen(item + large[0], os.environ["NODE_NAME"]) for item in batch]

    answers = refold.map(range(300), seen, batch_size=10, **options).value
    assert [answer.item - large[0] for answer in answers] == [*range(300)]
    assert {type(answer) for answer in answers} == {Seen}
    assert len({answer.worker for answer in answers}) > 1
    assert refold.map(range(301), seen, **options).report.sent_lines == 1

    class OwnError(Exception):
        pass

    def fail(data):
        raise OwnError(len(data))

    desk.write("in", "a\n")
    with pytest.raises(OwnError, match="in, line 1"):
        refold.fold("in", fail, added, **options)


def test_the_pairs_of_a_spark_join_go_from_worker_to_worker(desk, cluster):
    with SparkContext(cluster=cluster.address, cache_dir=desk.cache) as context:
        sides = [context.range(0, 4000, step, 4) for step in (1, 2)]
        left, right = (one.map(lambda n: (n, str(n) * 300)).cache() for one in sides)
        total, scale = context.accumulator(0), context.broadcast([2] * 50_000)
        left.join(right).foreach(lambda pair: total.add(pair[0] * scale.value[0]))

        assert total.value == 2 * sum(range(0, 4000, 2))
        assert context.report.moved_bytes > 1_000_000
        assert context.report.fetched_bytes < 100_000


@long
def test_what_was_computed_here_serves_on_the_cluster(project, cluster):
    text = prose(1_500_000)
    project.write("in", text)
    flags = *WORD_COUNT, *SMALL_SPLITS, "-numReduceTasks", "2"
    project.stream(*flags)
    project.append("in", b"more\n")

    run = project.stream(*flags, "--cluster", cluster.address, "--check")

    assert sorted(run.output.splitlines()) == sorted(counted(text, b"more").splitlines())
    assert run.report.tasks_reused > 5


def test_a_failure_names_the_worker_and_an_edited_script_counts(shell, cluster):
    shell.write("in", "a\n")
    flags = "in", "--cluster", cluster.address, "--", "sh", "job.sh"
    for answer in ("1", "2"):
        shell.write("job.sh", f"echo {answer}; echo said >&2")
        run = shell.map(*flags)
        assert run.text == f"{answer}\n"
        assert "said" in run.errors
    shell.write("job.sh", "exit 3")
    assert "status 3 on in, line 1" in (errors := shell.map(*flags, status=1).errors)
    assert "on the worker" in errors


def test_local_workers_listen_on_private_sockets_only_and_end_with_the_client(shell):
    shell.write("in", "a\n")
    started = shell.events / "started"
    # A socket's path in this folder would be too long.
    (temporary := shell.events / ("long" * 30)).mkdir()
    command = "sh", "-c", f">{started}; sleep 99"
    client = shell.begin("map", "in", "--cluster=local:2", "--", *command, TMPDIR=str(temporary))
    eventually(started.exists)
    family = psutil.Process(client.pid).children(recursive=True)
    sockets = [one for process in family for one in process.net_connections("all")]
    paths = {one.laddr for one in sockets if one.family == socket.AF_UNIX and one.laddr}
    modes = {stat.S_IMODE(os.stat(os.path.dirname(path)).st_mode) for path in paths}
    client.kill()

    assert {one.family for one in sockets} == {socket.AF_UNIX}
    assert (len(paths), modes) == (3, {0o700})
    eventually(lambda: all(not p.is_running() or p.status() == "zombie" for p in family))


def test_a_wrong_address_and_a_missing_extra(shell):
    shell.write("in", "a\n")
    assert "from 1 to" in shell.map("in", "--cluster=local:x", "--", "cat", status=2).errors
    assert "cannot connect" in shell.map("in", "--cluster=no://x", "--", "cat", status=1).errors
    script = "import sys, refold; sys.modules['distributed'] = None; refold.sql('', cluster='x')"
    run = subprocess.run([sys.executable, "-c", script], env=shell.environment, capture_output=True)
    assert b"pip install 'refold[cluster]'" in run.stderr
