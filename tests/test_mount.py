"""`refold snapshot mount`, through the kernel's FUSE."""

import errno
import os
import random
import signal
import subprocess

import pytest

from folders import noise, state, varied
from shell import eventually


@pytest.fixture
def mount(keeper, require):
    require("fusermount3")
    require("/dev/fuse", os.access("/dev/fuse", os.W_OK))
    folder = keeper / "past"

    def mount():
        process = keeper.begin("snapshot", "mount", folder)
        eventually(lambda: os.path.ismount(folder) or process.poll() is not None)
        assert process.poll() is None, process.stderr.read()
        return process

    yield mount
    subprocess.run(["fusermount3", "-quz", folder])


def test_each_snapshot_is_a_read_only_folder(keeper, mount):
    before = state(varied(keeper / "data"))
    first = keeper.create()
    process = mount()
    assert state(keeper / "past/latest") == before

    keeper.write("data/a/noise", "other")
    second = keeper.create()
    assert state(keeper / "past" / second) == state(keeper / "data")
    assert sorted(os.listdir(keeper / "past")) == sorted([first, second, "latest"])
    assert os.readlink(keeper / "past/latest") == second
    with pytest.raises(OSError, match="Read-only"):
        keeper.write("past/latest/new", "x")

    with open(keeper / "past/latest/long.txt"):
        process.send_signal(signal.SIGINT)
        keeper.end(process)
    assert os.listdir(keeper / "past") == []


def test_there_is_no_latest_among_several_folders(keeper, mount):
    keeper.write("data/a", "one")
    keeper.write("other/a", "two")
    ids = keeper.create(), keeper.snapshot("create", "other").text.strip()
    process = mount()

    assert sorted(os.listdir(keeper / "past")) == sorted(ids)
    process.send_signal(signal.SIGINT)
    assert "several folders" in keeper.end(process).errors


def test_reads_in_s3_fetch_what_they_need_and_only_once(keeper, mount, bucket):
    keeper.use(bucket)
    data = keeper.write("data/large", noise(24 << 20)).read_bytes()
    ids = keeper.create(), keeper.create()
    mount()
    rng = random.Random(0)
    bucket.relay.fetched()

    with open(keeper / "past" / ids[0] / "large", "rb", buffering=0) as file:
        for at in [rng.randrange(len(data)) for _ in range(6)]:
            assert os.pread(file.fileno(), 5000, at) == data[at : at + 5000]
        assert bucket.relay.fetched() < 6 << 20
        assert file.read() == data
    assert len(bucket.relay.log) < 40
    bucket.relay.fetched()
    assert (keeper / "past" / ids[1] / "large").read_bytes() == data
    assert bucket.relay.fetched() < 100_000


def test_a_read_follows_a_sweep_and_fails_on_damage(keeper, mount):
    keeper.write("data/a", noise(900_000))
    keeper.write("data/b", noise(900_000, 1))
    keeper.write("data/c", noise(900_000, 2))
    first = keeper.create()
    (keeper / "data/c").unlink()
    keeper.create()
    process = mount()

    keeper.snapshot("forget", first)
    assert (keeper / "past/latest/a").read_bytes() == noise(900_000)
    for pack in (keeper.repo / "packs").iterdir():
        pack.write_bytes(bytes(pack.stat().st_size))
    with pytest.raises(OSError, match=os.strerror(errno.EIO)):
        (keeper / "past/latest/b").read_bytes()

    subprocess.run(["fusermount3", "-u", keeper / "past"], check=True)
    assert "/b: it is damaged or missing" in keeper.end(process).errors
