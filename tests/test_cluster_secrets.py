"""What a client keeps from a cluster whose traffic others could read."""

import contextlib
import socket
import socketserver
import textwrap
import threading

import pytest

from benchmarks.dask_cluster import HOST, Cluster
from effort import long
from internals import secrets

SECRETS = {"API_TOKEN": "hush-1", "DATABASE": "postgres://me:hush-2@db/x", "OTHER_KEY": "hush-3"}


class Tap(socketserver.ThreadingTCPServer):
    """A relay on loopback to the scheduler, which keeps all that clients send."""

    daemon_threads = True

    def __init__(self, cluster):
        super().__init__((HOST, 0), _Passing)
        self.cluster, self.heard = cluster, bytearray()
        # The system reads this as 127.0.0.1. To refold it is a name like any other machine's.
        self.address = f"tcp://127.1:{self.server_address[1]}"
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()


class _Passing(socketserver.BaseRequestHandler):
    """One connection through the tap."""

    def handle(self):
        port = int(self.server.cluster.address.rpartition(":")[2])
        with socket.create_connection((HOST, port)) as far:
            threading.Thread(target=_copy, args=[far, self.request, bytearray()]).start()
            _copy(self.request, far, self.server.heard)


def _copy(source, target, kept):
    with contextlib.suppress(OSError):
        target.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        while data := source.recv(1 << 16):
            kept += data
            target.sendall(data)
    with contextlib.suppress(OSError):
        target.shutdown(socket.SHUT_RDWR)


@pytest.fixture(scope="module")
def keyed_cluster(tmp_path_factory):
    cluster = Cluster(tmp_path_factory.mktemp("cluster"), 0)
    cluster.add(0, AWS_ACCESS_KEY_ID="own-id", AWS_SECRET_ACCESS_KEY="own-key")
    cluster.await_workers()
    yield cluster
    cluster.stop()


@pytest.fixture
def tap(keyed_cluster, shell):
    shell.write("in", "a\n")
    shell.environment |= SECRETS
    with Tap(keyed_cluster) as tap:
        yield tap
        tap.shutdown()


def environment_on(shell, address, *flags, **variables):
    run = shell.map("in", "--cluster", address, *flags, "--", "env", "-0", **variables)
    return dict(one.partition("=")[::2] for one in run.text.split("\0")), run.errors


def test_secrets_are_withheld_unless_the_user_names_them(shell, tap):
    keys = {"AWS_ACCESS_KEY_ID": "id", "AWS_SECRET_ACCESS_KEY": "hush", "AWS_SESSION_TOKEN": "hush"}

    seen, errors = environment_on(
        shell, tap.address, REFOLD_SEND_ENV="X,OTHER_*", A="plain", **keys
    )

    assert [seen[name] for name in (*SECRETS, "A")] == [
        *[secrets.PLACEHOLDER] * 2,
        "hush-3",
        "plain",
    ]
    assert [seen.get(name) for name in keys] == ["own-id", "own-key", None]
    assert all(name in errors for name in ("API_TOKEN", "DATABASE", *keys))
    assert "OTHER_KEY" not in errors
    assert tap.heard.count(b"hush") == tap.heard.count(b"hush-3") > 0


def test_on_loopback_nothing_is_withheld(shell, tap):
    seen, errors = environment_on(shell, tap.cluster.address)

    assert SECRETS.items() <= seen.items()
    assert "TLS" not in errors


def test_a_secret_goes_if_a_command_names_it(shell, tap):
    shell.write("job.sh", 'read line; echo "$line $DATABASE"')
    job = "-mapper", "sh job.sh", "-reducer", "printenv API_TOKEN", "-cmdenv", "OTHER_KEY=own"

    run = shell.stream(*job, "--cluster", tap.address)

    assert run.output == b"hush-1\t\n"
    assert b"hush-2" in tap.heard
    assert not any(name in warning for warning in run.report.warnings for name in SECRETS)


@long
def test_a_secret_goes_if_a_function_or_sparks_settings_name_it(shell, tap):
    script = """
        import os
        from pyspark import SparkConf, SparkContext
        context = SparkContext(conf=SparkConf().set("spark.executorEnv.own_key", "given"))
        lines = context.textFile("in")
        print(lines.map(lambda _: os.environ["own" + "_key".strip()]).collect())
        print(lines.map(lambda _: os.environ["API_TOKEN"]).collect())"""
    shell.write("job.py", textwrap.dedent(script))

    run = shell.refold("spark", "--cluster", tap.address, "job.py")

    assert run.text == "['given']\n['hush-1']\n"
    assert tap.heard.count(b"hush") == tap.heard.count(b"hush-1")


def test_what_was_computed_without_a_secret_is_not_reused_with_it(shell, tap):
    for _ in range(2):
        seen, errors = environment_on(shell, tap.address)
        assert (seen["API_TOKEN"], "API_TOKEN" in errors) == (secrets.PLACEHOLDER, True)

    assert environment_on(shell, tap.address, REFOLD_SEND_ENV="API_*")[0]["API_TOKEN"] == "hush-1"


def test_a_withheld_secret_that_an_imported_file_names_stops_the_run(shell, tap):
    shell.write("job.sh", ". ./inner.sh")
    shell.write("inner.sh", 'echo "$API_TOKEN"')

    run = shell.map("in", "--cluster", tap.address, "--", "sh", "job.sh", status=1)

    assert "inner.sh names API_TOKEN" in run.errors
    assert not run.output
