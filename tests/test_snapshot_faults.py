"""Crashes, other writers, and damage to a repository."""

import itertools
import json
import os
import shutil
import signal
import sys
import time

import pytest

from effort import rounds, some
from folders import noise, size_of, state
from internals import main, upkeep

# Runs refold, which gets a signal just before its nth rename or removal whose path has some text.
_STRIKE = """
import itertools, runpy, signal, sys
_, sent, nth, text, *sys.argv = sys.argv
count = itertools.count(1)
def strike(event, arguments):
    if event in ("os.rename", "os.remove") and text in str(arguments) and next(count) == int(nth):
        signal.raise_signal(int(sent))
sys.addaudithook(strike)
runpy.run_path(sys.argv[0], run_name="__main__")
"""


def struck(sent, nth, text=""):
    return sys.executable, "-c", _STRIKE, str(int(sent)), str(nth), text


def paused(keeper, *arguments, at):
    process = keeper.begin("snapshot", *arguments, under=struck(signal.SIGSTOP, 1, at))
    os.waitid(os.P_PID, process.pid, os.WSTOPPED)
    return process


def resume(keeper, process, status=0):
    process.send_signal(signal.SIGCONT)
    return keeper.end(process, status)


def age_claims(keeper, kind):
    for claim in (keeper.repo / "running").glob(f"{kind}-*"):
        os.utime(claim, (0, time.time() - 700))


def two_versions(keeper):
    """The first shares its pack with the second, and has more in it."""
    keeper.write("data/stays", noise(200_000))
    keeper.write("data/goes", noise(200_000, 1))
    first = keeper.create()
    keeper.write("data/goes", noise(200_000, 2))
    return first, keeper.create()


def killed_at_each_step(keeper, *arguments):
    """Gives the repository as each kill leaves it. The quick tests take every third step."""
    shutil.copytree(keeper.repo, keeper / "before")
    for nth in itertools.count(rounds(2, 1), rounds(3, 1)):
        shutil.rmtree(keeper.repo)
        shutil.copytree(keeper / "before", keeper.repo)
        process = keeper.begin("snapshot", *arguments, under=struck(signal.SIGKILL, nth))
        if process.wait() == 0:
            assert nth > 5
            return
        assert process.returncode == -signal.SIGKILL
        yield


def test_kill_throughout_create(keeper):
    _, earlier = two_versions(keeper)
    before = state(keeper / "data")
    keeper.write("data/two packs", noise(22 << 20, 3))
    now = state(keeper / "data")

    for _ in killed_at_each_step(keeper, "create", "data"):
        assert keeper.restored("latest") in (before, now)
        assert keeper.restored(keeper.create()) == now
        assert size_of(keeper.repo / "packs") < 23 << 20
        keeper.snapshot("forget", earlier)
        keeper.snapshot("verify")
        assert size_of(keeper.repo) < 23 << 20


def test_kill_throughout_forget(keeper):
    first, second = two_versions(keeper)
    kept = state(keeper / "data")
    keeper.write("data/back", noise(200_000, 1))

    for _ in killed_at_each_step(keeper, "forget", first):
        assert keeper.restored(second) == kept
        # It needs what the killed one was about to delete.
        keeper.create()
        keeper.snapshot("forget", "--keep-last", "1")
        keeper.snapshot("verify")
        assert size_of(keeper.repo) < 620_000


def test_writers_at_once_make_one_repository(keeper):
    for number in range(3):
        keeper.write(f"data{number}/shared", noise(2_000_000))
        keeper.write(f"data{number}/own", noise(100_000, number + 1))

    writers = [keeper.begin("snapshot", "create", f"data{number}") for number in range(3)]
    ids = [keeper.end(writer).text.strip() for writer in writers]
    keeper.snapshot("forget", "--unused")

    assert [*map(keeper.restored, ids)] == [state(keeper / f"data{n}") for n in range(3)]
    assert size_of(keeper.repo) < 2_450_000


def test_forget_frees_nothing_that_a_running_create_relies_on(keeper, monkeypatch, capfd):
    both = two_versions(keeper)
    writer = paused(keeper, "create", "data", at="snapshots/")

    monkeypatch.setattr(upkeep, "_LONGEST_WAIT", 0.1)
    assert main(["snapshot", "forget", *both, "--repo", str(keeper.repo)]) == 0
    assert "freed no space" in capfd.readouterr().err

    assert keeper.restored(resume(keeper, writer).text.strip()) == state(keeper / "data")
    assert "freed 200 kB" in keeper.snapshot("forget", "--unused").errors


def test_a_writer_that_was_taken_for_dead_starts_again(keeper):
    both = two_versions(keeper)
    writer = paused(keeper, "create", "data", at="snapshots/")
    age_claims(keeper, "write")
    keeper.snapshot("forget", *both)
    assert size_of(keeper.repo) < 1000

    resume(keeper, writer)

    [only] = keeper.json("snapshot", "list")
    assert keeper.restored(only["id"]) == state(keeper / "data")


def test_create_waits_for_a_sweep_and_a_sweep_taken_for_dead_deletes_nothing(keeper):
    first, _ = two_versions(keeper)
    keeper.write("data/back", noise(200_000, 1))
    sweeper = paused(keeper, "forget", first, at="packs/")
    writer = keeper.begin("snapshot", "create", "data")
    time.sleep(0.5)
    assert writer.poll() is None

    age_claims(keeper, "sweep")
    written = keeper.end(writer).text.strip()

    assert "took it for dead" in resume(keeper, sweeper, status=1).errors
    assert keeper.restored(written) == state(keeper / "data")


def test_a_sweep_that_wakes_too_late_takes_its_index_back(keeper):
    keeper.write("data/a", noise(200_000))
    sweeper = paused(keeper, "forget", keeper.create(), at="indexes/")
    age_claims(keeper, "sweep")
    written = keeper.create()

    resume(keeper, sweeper, status=1)

    assert keeper.restored(written) == state(keeper / "data")


def packs(keeper):
    return sorted((keeper.repo / "packs").iterdir(), key=os.path.getsize)


def flip(path, at):
    data = bytearray(path.read_bytes())
    data[at] ^= 4
    path.write_bytes(data)


@pytest.mark.parametrize(
    ("harm", "fault"),
    some(
        [
            (lambda pack: flip(pack, 1000), "damaged"),
            (lambda pack: os.truncate(pack, 1000), "damaged"),
            (os.unlink, "missing"),
        ],
        1,
    ),
    ids=["flipped", "cut short", "missing"],
)
def test_verify_names_the_files_and_restore_writes_no_wrong_bytes(keeper, harm, fault):
    keeper.write("data/harmed", noise(600_000))
    first = keeper.create()
    _, pack = packs(keeper)
    (keeper / "data/harmed").rename(keeper / "data/moved")
    keeper.write("data/fine", noise(100_000, 1))
    second = keeper.create()
    harm(pack)

    found = json.loads(keeper.snapshot("verify", "--json", status=1).output)
    assert found[fault] == [f"packs/{pack.name}"]
    assert found["lost"] == {first: ["harmed"], second: ["moved"]}
    assert "out/moved" in keeper.snapshot("restore", second, "out", status=1).errors
    assert os.listdir(keeper / "out") == ["fine"]
    run = keeper.refold("map", "--snapshot", second, "moved", "--", "cat", status=1)
    assert "moved is damaged or missing" in run.errors

    keeper.snapshot("verify", "--repair", status=1)
    keeper.create()
    assert keeper.restored(second) == state(keeper / "data")
    keeper.snapshot("forget", first)
    keeper.snapshot("verify")


def test_forget_deletes_nothing_while_a_pack_is_away(keeper):
    first, second = two_versions(keeper)
    pack = packs(keeper)[-1]
    away = pack.rename(keeper / "away")

    assert "has damage" in keeper.snapshot("forget", first, status=1).errors

    away.rename(pack)
    assert keeper.restored(second) == state(keeper / "data")


@pytest.mark.parametrize("which", [-1, -2])
def test_forget_keeps_the_intact_one_of_two_copies(keeper, which):
    keeper.write("data/a", noise(600_000))
    writer = paused(keeper, "create", "data", at="packs/")
    keeper.create()
    resume(keeper, writer)
    flip(sorted(packs(keeper)[-2:])[which], 300_000)

    keeper.begin("snapshot", "forget", "--unused").wait()

    assert keeper.restored("latest") == state(keeper / "data")


def test_create_does_not_rely_on_damage_that_it_has_seen(keeper):
    keeper.write("data/folder/a", noise(100_000))
    time.sleep(0.05)
    keeper.create()
    flip(packs(keeper)[0], 50)

    assert "has damage" in keeper.snapshot("create", "data").errors

    assert keeper.restored("latest") == state(keeper / "data")


def test_forget_spares_a_copy_that_lacks_records(keeper):
    two_versions(keeper)
    before, records = packs(keeper), sorted((keeper.repo / "snapshots").iterdir())
    records[0].rename(records[0].with_suffix(".copy"))
    assert "renamed" in keeper.snapshot("forget", "--keep-last", "5", status=1).errors

    shutil.rmtree(keeper.repo / "snapshots")
    keeper.snapshot("forget", "--keep-last", "5")

    assert packs(keeper) == before


def test_indexes_are_not_needed(keeper):
    _, second = two_versions(keeper)
    one, other = (keeper.repo / "indexes").iterdir()
    flip(one, 50)
    other.unlink()

    assert keeper.restored(second) == state(keeper / "data")
    assert f"damaged indexes/{one.name}" in keeper.snapshot("verify", status=1).text
    keeper.snapshot("verify", "--repair")
    keeper.snapshot("verify")


def test_a_damaged_record_keeps_its_data_until_it_is_forgotten(keeper):
    first, second = two_versions(keeper)
    flip(*(keeper.repo / "snapshots").glob(f"*{second}"), 200)
    size = size_of(keeper.repo)

    assert second in keeper.snapshot("restore", "latest", "out", status=1).errors
    assert f"lost    {second} ./" in keeper.snapshot("verify", status=1).text
    keeper.snapshot("forget", "--unused", status=1)
    assert size_of(keeper.repo) == size
    keeper.snapshot("forget", second)
    assert [one["id"] for one in keeper.json("snapshot", "list")] == [first]
