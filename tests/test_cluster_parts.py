"""The parts of the cluster's executor that can be tested without a cluster."""

import os

import pytest

from refold.cluster import secrets
from refold.cluster.connection import is_private
from refold.cluster.directory import ranked
from refold.cluster.messages import WorkerInfo
from refold.cluster.packing import Packed
from refold.cluster.queue import Queue, QueuedTask
from refold.cluster.worker_store import WorkerFolderLock
from refold.run.deadline import workers_needed


def test_a_task_that_avoids_a_worker_holds_up_no_other_and_runs_if_that_is_the_last():
    queue = Queue(pack=lambda _: True, prefer=lambda _: None)
    again, other = QueuedTask(print, False, True), QueuedTask(print, False, True)
    again.packed = other.packed = Packed(b"", 0, {}, None)
    again.avoids = "a"
    queue.add(other)
    queue.add_first([again])

    assert [queue.batch_for("a", 1, True) for _ in range(2)] == [[other], []]
    queue.stop_avoiding()
    assert queue.batch_for("a", 1, True) == [again]


def test_the_bound_on_workers():
    assert [workers_needed(100, 10, seconds) for seconds in (200, 100, 99, 20, 10)] == [
        *(1, 1, 2, 9, None)
    ]


def test_a_new_worker_becomes_the_home_of_its_share_alone():
    members = {name: WorkerInfo(name, name, name.encode(), 1, {}) for name in "abcd"}
    three = {name: members[name] for name in "abc"}
    homes = [(ranked(b"%d" % n, three)[0], ranked(b"%d" % n, members)[0]) for n in range(4000)]

    moved = [after for before, after in homes if before != after]
    assert set(moved) == {"d"}
    assert 900 < len(moved) < 1100


def test_a_full_store_drops_dead_results_first_and_clear_empties_it(shell):
    store = WorkerFolderLock(shell.cache).store
    names = [bytes([number]) * 32 for number in range(4)]
    for age, name in enumerate(names):
        os.utime(path := shell.write(name.hex(), os.urandom(40_960)), (age, age))
        store.add(str(path), name, is_costly=age % 2)

    store.prune({names[0]}, 100_000)

    assert {name for name, _, _ in store.listed()} == {names[0], names[3]}
    assert shell.json("cache", "clear")["freed"] >= 2 * 40_960
    assert not [*store.listed()]


@pytest.mark.parametrize(
    ("addresses", "are_private"),
    [
        ("tcp://127.0.0.1:1 tcp://[::1]:1 ws://localhost:1 tls://10.0.0.1:1 unix:///tmp/a:1", True),
        ("tcp://10.0.0.1:1 tcp://0.0.0.0:1 tcp://[::]:1 tcp://:1 tcp://127.0.0.1.test:1", False),
    ],
)
def test_which_addresses_are_private(addresses, are_private):
    assert {*map(is_private, addresses.split())} == {are_private}


def test_what_looks_secret():
    names = "AWS_SECRET_ACCESS_KEY OPENAI_API_KEY HF_TOKEN PGPASSWORD MYSQL_PWD db_pass APIKEY2"
    values = "redis://:a@b", "https://token@b/c", "Server=a;Password=b", "https://a/b?sig=c"
    plain = {"PWD": "/", "SSH_AUTH_SOCK": "/", "API_KEY": "", "MAX_TOKENS": "9", "KEYMAP": "us"}
    plain |= {"GIT_AUTHOR_NAME": "a", "PATH": "/a:/b", "URL": "http://a:80/b", "GIT": "ssh://a@b"}

    assert all(secrets.looks_secret(name, "/x") for name in names.split())
    assert all(secrets.looks_secret("A", value) for value in values)
    assert not any(secrets.looks_secret(*pair) for pair in plain.items())
