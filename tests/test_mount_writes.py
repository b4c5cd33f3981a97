"""`refold snapshot mount --write`, beside a plain folder."""

import contextlib
import errno
import os
import shutil
import signal
import sqlite3
import subprocess
import time

import pytest

from editor import Editor
from edits import prose
from effort import long, rounds, some
from folders import FORMATS, noise, repeated, size_of, state
from shell import eventually


@pytest.fixture
def editor(keeper, require):
    require("fusermount3")
    require("/dev/fuse", os.access("/dev/fuse", os.W_OK))
    editor = Editor(keeper)
    yield editor
    editor.close()


def left_over(keeper):
    return [*keeper.data.glob("mounts/*"), *keeper.repo.glob("holds/*")]


@pytest.mark.parametrize("seed", some(range(10), 1))
def test_random_operations_give_what_a_plain_folder_gives(keeper, editor, seed):
    editor = Editor(keeper, seed)
    (editor.plain / "large").write_bytes(prose(2_500_000))
    first, before = keeper.create(), state(editor.plain)
    for _ in range(rounds(1, 3)):
        editor.mount()
        editor.edit(60)
        editor.kill()
        editor.mount()
        editor.edit(60)
        run = editor.save()
        assert "resuming" in run.errors

    # Cut whole, the same bytes have the same chunks and the same totals.
    assert keeper.snapshot("diff", run.text.strip(), keeper.create()).text == ""
    *_, edited, created = keeper.json("snapshot", "list")
    assert [edited[k] for k in ("host", "folder", "files", "size")] == [
        created[k] for k in ("host", "folder", "files", "size")
    ]
    assert keeper.restored(first) == before
    assert left_over(keeper) == []
    keeper.snapshot("verify")


def test_git_and_sqlite_work_in_it(keeper, editor, require):
    require("git")
    keeper.create()
    editor.mount("latest", "--tag", "worked")
    git = "git -c user.name=A -c user.email=a@example.org"
    work = f"""cd edit && git init -qb main && git add . && {git} commit -qm one &&
        git mv digits numbers && echo more >> long.txt && {git} commit -qam two && git gc -q"""
    assert keeper.sh(work).errors == ""
    for mode in ("delete", "wal"):
        database = sqlite3.connect(editor.at / f"{mode}.db", isolation_level=None)
        database.executescript(f"PRAGMA journal_mode={mode}; CREATE TABLE t(n)")
        database.executemany("INSERT INTO t VALUES (?)", [[n] for n in range(20)])
        database.close()
    expected = state(editor.at)
    editor.unmount()

    with keeper.restoring("worked") as copy:
        assert state(copy) == expected
        done = keeper.sh(f"cd '{copy}' && git fsck && git log --format=%s && git status -s")
        assert (done.output, done.errors) == (b"two\none\n?? delete.db\n?? wal.db\n", "")
        for mode in ("delete", "wal"):
            database = sqlite3.connect(copy / f"{mode}.db")
            assert database.execute("SELECT sum(n) FROM t").fetchall() == [(190,)]
            database.close()


def test_a_write_through_one_name_reaches_those_that_were_never_looked_at(keeper, editor):
    keeper.create()
    editor.mount()
    for top in (editor.plain, editor.at):
        with open(top / "digits", "ab") as file:
            file.write(b"more")

    editor.require_stored(editor.unmount().text.strip())


def test_what_was_synced_outlasts_a_kill_and_a_forget(keeper, editor):
    first = keeper.create()
    editor.mount()
    for top in (editor.plain, editor.at):
        (top / "new").write_bytes(noise(1_500_000))
    eventually(lambda: size_of(keeper.repo) > 1_500_000)
    with editor.logging("long.txt"):
        time.sleep(0.1)
        editor.kill()
        assert f"the data of {first} stays" in keeper.snapshot("forget", first).errors
        assert size_of(keeper.repo) < 500_000

    editor.save()
    assert left_over(keeper) == []


@long
def test_a_large_file_is_stored_while_it_grows(keeper, editor):
    keeper.create()
    editor.mount()
    for top in (editor.at, editor.plain):
        with open(top / "large", "wb") as file:
            file.writelines(noise(1 << 20, seed) for seed in range(70))
            eventually(lambda: size_of(keeper.repo) > 64 << 20)
            os.pwrite(file.fileno(), b"a header", 0)
            file.write(b"the end")

    assert keeper.snapshot("diff", editor.save().text.strip(), keeper.create()).text == ""


@long
def test_forget_takes_nothing_from_a_live_mount(keeper, editor):
    first = keeper.create()
    editor.mount()

    assert "freed no space" in keeper.snapshot("forget", first).errors
    assert "freed no space" in keeper.snapshot("forget", "--abandoned").errors
    editor.save()


def test_a_mount_that_was_taken_for_dead_stores_its_changes_again(keeper, editor):
    keeper.create()
    editor.mount()
    for top in (editor.plain, editor.at):
        (top / "new").write_bytes(noise(1_500_000))
    eventually(lambda: len(os.listdir(keeper.repo / "indexes")) == 2)
    time.sleep(0.05)
    shutil.rmtree(keeper.repo / "running")
    assert "freed 1.5 MB" in keeper.snapshot("forget", "latest").errors

    assert "stores its changes again" in editor.save().errors


@long
def test_changes_that_were_left_are_named_and_can_be_given_up(keeper, editor):
    first = keeper.create()
    editor.mount(first)
    (editor.at / "lost").write_bytes(b"x")
    editor.kill()
    editor.mount(keeper.create())
    assert f"--write {first} resumes it" in editor.save().errors

    (editor.plain / "digits").write_bytes(b"other")
    keeper.create()
    keeper.snapshot("forget", "--keep-last", "1")
    keeper.snapshot("forget", "--abandoned")
    editor.mount()
    assert f"the changes to {first} cannot be saved" in editor.save().errors
    assert "stays" not in keeper.snapshot("forget", "--unused").errors


@long
def test_no_snapshot_is_made_of_data_that_was_freed(keeper, editor):
    first = keeper.create()
    editor.mount()
    (editor.at / "new").write_bytes(b"x")
    shutil.rmtree(keeper.repo / "running")
    keeper.snapshot("forget", first)
    keeper.snapshot("forget", "--abandoned")

    assert "cannot be saved" in editor.unmount(status=1).errors
    assert keeper.json("snapshot", "list") == []


def test_other_bytes_at_a_path_have_another_stamp_in_the_next_mount(keeper, editor):
    def stamp(path):
        status = os.stat(editor.at / path)
        return status.st_size, status.st_ino, status.st_mtime_ns, status.st_ctime_ns

    for name in "ab":
        os.utime(keeper.write(f"data/{name}/t", name), (0, 0))
    first = keeper.create()
    editor.mount(first)
    before = stamp("a/t")
    editor.unmount()
    editor.mount(first)
    os.rename(editor.at / "a", editor.at / "old")
    os.rename(editor.at / "b", editor.at / "a")
    assert stamp("a/t") != before

    (editor.at / "new").write_bytes(b"1")
    before, descriptor = stamp("new"), os.open(editor.at / "new", os.O_WRONLY)
    time.sleep(0.02)
    os.write(descriptor, b"2")
    editor.kill()
    with contextlib.suppress(OSError):
        os.close(descriptor)
    editor.mount(first)
    assert (editor.at / "new").read_bytes() == b"2"
    assert stamp("new")[2] > before[2]


@long
def test_a_detached_mount_leaves_its_successor_alone(keeper, editor):
    keeper.create()
    editor.mount()
    detached, held = editor.process, os.open(editor.at, os.O_RDONLY)
    editor.close()
    editor.mount()
    detached.terminate()
    keeper.end(detached)
    os.close(held)

    editor.save()


@long
def test_a_damaged_journal_is_refused_and_a_torn_one_is_not(keeper, editor):
    keeper.create()
    editor.mount()
    with open(editor.at / "new", "wb") as file:
        os.fsync(file.fileno())
    editor.kill()
    (editor.plain / "new").touch()
    [journal] = keeper.data.glob("mounts/*/journal")
    whole = journal.read_bytes()

    journal.write_bytes(whole[:100] + bytes([whole[100] ^ 1]) + whole[101:])
    refused = keeper.snapshot("mount", "edit", "--write", "latest", status=1)
    assert "journal is damaged" in refused.errors
    journal.write_bytes(whole + whole[16:40])
    editor.mount()
    editor.save()


def test_ctrl_c_saves_an_open_file_and_create_stays_out_of_the_mount(keeper, editor):
    keeper.create()
    editor.at = editor.plain / "edit"
    editor.mount()
    run = keeper.snapshot("create", "data")
    assert "mounts of snapshots are left out: edit" in run.errors
    assert keeper.snapshot("diff", keeper.json("snapshot", "list")[0]["id"], "latest").text == ""

    descriptor = os.open(editor.at / "long.txt", os.O_WRONLY)
    os.write(descriptor, b"changed")
    editor.process.send_signal(signal.SIGINT)
    assert "still open for writing" in keeper.end(editor.process).errors
    with pytest.raises(OSError, match=os.strerror(errno.ENOTCONN)):
        os.close(descriptor)
    with keeper.restoring("latest") as copy:
        assert (copy / "long.txt").read_bytes().startswith(b"changed")


def test_in_s3_an_edit_fetches_little_and_outlasts_an_outage(keeper, editor, bucket):
    keeper.use(bucket)
    (editor.plain / "large").write_bytes(noise(12 << 20))
    keeper.create()
    before, _ = sum(bucket.sizes("repo").values()), bucket.relay.fetched()
    editor.mount()
    for top in (editor.plain, editor.at):
        with open(top / "large", "r+b") as file:
            os.pwrite(file.fileno(), b"a corrected row", 7_000_000)
    bucket.relay.before = lambda _: 403
    assert "The changes are kept" in editor.unmount(status=1).errors

    bucket.relay.before = lambda _: None
    editor.mount()
    edited = editor.unmount().text.strip()
    assert bucket.relay.fetched() < 1_000_000
    assert sum(bucket.sizes("repo").values()) - before < 5000
    editor.require_stored(edited)


@long
@pytest.mark.timeout(600)
def test_of_a_huge_file_neither_the_whole_index_nor_the_whole_list_is_fetched(
    keeper, editor, bucket
):
    keeper.use(bucket)
    with open(editor.plain / "huge", "wb") as file:
        file.writelines(noise(1 << 20, seed) for seed in range(1500))
    keeper.create()
    for at, size in [(700_000_000, None), (1500 << 20, None), (0, 900_000_001)]:
        bucket.relay.fetched()
        editor.mount()
        for top in (editor.plain, editor.at):
            with open(top / "huge", "r+b") as file:
                os.pwrite(file.fileno(), b"a row\n", at)
                file.truncate(size) if size else None
        edited = editor.unmount().text.strip()
        assert bucket.relay.fetched() < (1_000_000 if size is None else 2_000_000)
        assert keeper.snapshot("diff", edited, keeper.create()).text == ""
    keeper.snapshot("restore", edited, "copy")
    subprocess.run(["cmp", keeper / "copy/huge", editor.plain / "huge"], check=True)


def test_a_list_with_pages_is_read_and_spliced(keeper, editor):
    shutil.copytree(FORMATS / "repository-2", keeper.repo)
    editor.mount("paged")
    expected = bytearray(repeated())
    with open(editor.at / "repeated", "r+b", buffering=0) as file:
        for at in (120_000_000, 5, 131_000_000):
            assert os.pread(file.fileno(), 40_000, at) == expected[at : at + 40_000]
            expected[at : at + 90_000] = new = noise(90_000, at)
            os.pwrite(file.fileno(), new, at)
    edited = editor.unmount().text.strip()

    keeper.write("whole/repeated", bytes(expected))
    whole = keeper.snapshot("create", "whole").text.strip()
    assert "changed" not in keeper.snapshot("diff", edited, whole).text
    editor.mount(edited)
    with open(editor.at / "repeated", "rb") as file:
        assert os.pread(file.fileno(), 99_000, 130_999_000) == expected[130_999_000:131_098_000]
    editor.unmount()
