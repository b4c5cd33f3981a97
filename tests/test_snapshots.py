"""`refold snapshot` on a repository in a folder."""

import os
import re
import shutil
import time

import pytest

import football
from edits import Corpus, prose
from effort import long, rounds, some
from folders import FORMATS, linked, noise, sample, size_of, state, varied


def test_a_restored_folder_is_the_stored_one(keeper):
    varied(keeper / "data")
    with open(keeper / "data/large", "wb") as large:
        large.write(noise(1 << 20))
        large.seek(20 << 20)
        large.write(b"after a hole")
    first = keeper.create()

    assert keeper.restored(first) == state(keeper / "data")
    assert keeper.repo.stat().st_mode & 0o077 == 0
    assert "1 snapshot, all intact" in keeper.snapshot("verify").errors


def test_the_first_format_stays_readable_and_writable(keeper):
    shutil.copytree(FORMATS / "repository-1", keeper.repo)

    for version in (1, 2):
        assert keeper.restored(f"v{version}") == state(sample(keeper / "data", version))
    before = size_of(keeper.repo)
    keeper.create()
    assert size_of(keeper.repo) - before < 2000
    keeper.snapshot("forget", "v1")
    keeper.snapshot("verify")
    assert (keeper.repo / "refold-repository").read_text() == '{"format": 1}\n'

    linked(keeper / "data")
    assert keeper.restored(keeper.create()) == state(keeper / "data")
    assert (keeper.repo / "refold-repository").read_text() == '{"format": 2}\n'


def test_the_second_format_stays_readable(keeper):
    shutil.copytree(FORMATS / "repository-2", keeper.repo)

    assert keeper.restored("linked") == state(linked(sample(keeper / "data", 1)))
    keeper.snapshot("verify")


def test_hard_links_and_attributes_follow_their_changes(keeper):
    data = linked(sample(keeper / "data", 1))
    os.link(data / "long.txt", keeper / "outside")
    first = keeper.create()
    os.setxattr(data / "nothing", "user.new", b"")
    (data / "digits").unlink()

    assert keeper.restored(keeper.create()) == state(data)
    assert keeper.snapshot("diff", first, "latest").text == "removed digits\nxattrs  nothing\n"
    for _ in range(2):
        keeper.snapshot("restore", first, "copy", "--overwrite")
        assert (keeper / "copy/digits").samefile(keeper / "copy/empty/same digits")


def test_a_later_format_is_refused(keeper):
    shutil.copytree(FORMATS / "repository-1", keeper.repo)
    (keeper.repo / "refold-repository").write_text('{"format": 3}')

    assert "has format 3" in keeper.snapshot("forget", "v1", status=1).errors


@pytest.mark.parametrize("seed", some(range(2), 1))
def test_after_random_edits_every_version_restores_and_cost_little(keeper, seed):
    corpus = Corpus(keeper / "data", seed, [900_000, 300_000, 2000])
    versions = {keeper.create(): state(corpus.folder)}
    for _ in range(rounds(6, 12)):
        before, (kind, new) = size_of(keeper.repo), corpus.edit()
        versions[keeper.create()] = state(corpus.folder)

        if not any(name.endswith(".gz") for name in corpus.files):
            moved = kind in ("rename", "copy")
            assert size_of(keeper.repo) - before < 5000 + (0 if moved else new), kind
    for forgotten in [[], [*versions][:-1:2]]:
        keeper.snapshot("forget", *forgotten or ["--unused"])
        for one in [one for one in versions if one not in forgotten][::2]:
            assert keeper.restored(one) == versions[one]
    keeper.snapshot("verify")


def test_real_revisions_cost_under_a_tenth_of_what_restic_takes(keeper, require):
    (keeper / "data").mkdir()
    results = football.first_revision(keeper / "data", require)
    keeper.create()
    before = size_of(keeper.repo)
    for revision in range(1, 1 + (revisions := rounds(12, 40))):
        football.patch(results, revision)
        keeper.create()

    assert size_of(keeper.repo) - before < 570_000 * revisions / 40
    assert len([*(keeper.repo / "indexes").iterdir()]) <= 8
    # The latest rests on deltas against what only forgotten ones had.
    keeper.snapshot("forget", "--keep-last", "1")
    assert keeper.restored("latest") == state(keeper / "data")


def test_only_changed_files_are_read_even_if_their_times_are_put_back(keeper):
    keeper.write("data/same", noise(500_000))
    edited = keeper.write("data/edited", b"a" * 2000)
    time.sleep(0.05)
    keeper.create()
    before = edited.stat()
    edited.write_bytes(b"b" * 2000)
    os.utime(edited, ns=(before.st_atime_ns, before.st_mtime_ns))

    assert "read 2.0 kB" in keeper.snapshot("create", "data").errors
    assert keeper.restored("latest") == state(keeper / "data")
    assert "read 502 kB, added 0 B" in keeper.snapshot("create", "data", "--refresh").errors


def test_list_and_the_ways_to_name_a_snapshot(keeper):
    keeper.write("data/a", "1")
    first = keeper.create("--tag", "nightly", "--tag", "first")
    keeper.write("data/b", "22")
    second = keeper.create("--tag", "nightly")

    listed = keeper.json("snapshot", "list")
    assert [(one["id"], one["tags"], one["files"], one["size"]) for one in listed] == [
        (first, ["first", "nightly"], 1, 1),
        (second, ["nightly"], 2, 3),
    ]
    assert keeper.snapshot("list").text.splitlines()[2].startswith(second)
    for old, new in [(first[:4].upper(), "latest"), ("first", "nightly")]:
        assert keeper.snapshot("diff", old, new).text == "added   b\n"
    assert "has no snapshot weekly" in keeper.snapshot("diff", "weekly", first, status=1).errors


def test_diff_names_what_differs_and_ignores_times(keeper):
    for name in ("same", "edited", "gone/a", "mode", "kind"):
        keeper.write(f"data/{name}", name)
    first = keeper.create()
    keeper.write("data/same", "same")
    keeper.write("data/edited", "EDITED")
    shutil.rmtree(keeper / "data/gone")
    (keeper / "data/mode").chmod(0o700)
    (keeper / "data/kind").unlink()
    keeper.write("data/kind/x\n", "")

    assert keeper.snapshot("diff", first, keeper.create()).text.splitlines() == [
        "changed edited",
        "removed gone/",
        "removed gone/a",
        "removed kind",
        "added   kind/",
        "added   kind/x\\n",
        "mode    mode",
    ]


@pytest.mark.parametrize(
    ("pattern", "left_out"),
    [
        ("*.tmp", {"a.tmp", "x/b.tmp"}),
        ("/a.tmp", {"a.tmp"}),
        ("./x/*.tmp", {"x/b.tmp"}),
        ("cache", {"cache", "x/cache/c"}),
        ("cache/", {"x/cache/c"}),
        ("x/**/c", {"x/cache/c"}),
    ],
)
def test_exclude(keeper, pattern, left_out):
    names = {"a.tmp", "x/b.tmp", "cache", "x/cache/c"}
    for name in names:
        keeper.write(f"data/{name}", name)

    restored = keeper.restored(keeper.create("--exclude", pattern))

    assert {
        content.decode() for _, _, content, *_ in restored.values() if content
    } == names - left_out


def test_the_repository_itself_and_pipes_are_left_out(keeper):
    keeper.write("a", "a")
    os.mkfifo(keeper / "pipe")

    run = keeper.snapshot("create", ".", "--repo", "kept/here")

    assert "left out: pipe" in run.errors
    keeper.snapshot("restore", "latest", "../out", "--repo", "kept/here")
    assert set(state(keeper / "../out")) == {b".", b"./a", b"./kept"}


def test_an_unreadable_file_fails_the_snapshot(keeper, without_privilege):
    keeper.write("data/secret", "x").chmod(0)

    run = keeper.snapshot("create", "data", status=1, under=without_privilege)

    assert "cannot read data/secret: Permission denied" in run.errors
    assert keeper.json("snapshot", "list") == []


def test_a_full_disk_is_named(keeper, small_disk):
    keeper.write("data/a", noise(2_000_000))

    run = keeper.snapshot("create", "data", status=1, under=small_disk(keeper.repo, "1m"))

    assert "No space left on device" in run.errors


def test_forget_makes_room_on_a_full_disk(keeper, small_disk):
    keeper.write("a/a", noise(300_000))
    keeper.write("b/b", noise(300_000, 1))
    fill = 'cat /dev/zero > "$REFOLD_REPO/filler"'
    script = f'"$0" snapshot create a; "$0" snapshot create b; {fill}; exec "$0" "$@"'
    under = *small_disk(keeper.repo, "1m"), "sh", "-c", script

    assert "freed 301 kB" in keeper.snapshot("forget", "latest@b", under=under).errors


def test_a_folder_with_other_things_does_not_become_a_repository(keeper):
    keeper.write("data/a", "a")
    keeper.write("documents/letter", "b")

    run = keeper.snapshot("create", "data", "--repo", "documents", status=1)

    assert "is no repository, and holds letter" in run.errors
    assert os.listdir(keeper / "documents") == ["letter"]
    assert "there is no repository" in keeper.snapshot("list", status=1).errors


def test_restore_takes_one_path_and_overwrites_only_when_told(keeper):
    varied(keeper / "data")
    keeper.create()
    mine = keeper.write("out/a/noise", "mine")

    assert "out/a/noise" in keeper.snapshot("restore", "latest", "out", status=1).errors
    assert set(state(keeper / "out")) == {b".", b"./a", b"./a/noise"}
    (keeper / "out").chmod(0o1777)
    keeper.snapshot("restore", "latest", "out", "--path", "a/b/", "--overwrite")
    assert (keeper / "out").stat().st_mode & 0o7777 == 0o1777
    assert state(keeper / "out/a/b") == state(keeper / "data/a/b")
    assert mine.read_text() == "mine"
    for path in ("../data", "a/up/a", "none"):
        run = keeper.snapshot("restore", "latest", "out", "--path", path, status=1)
        assert f"has no {path}" in run.errors
    keeper.snapshot("restore", "latest", "out", "--overwrite")
    assert state(keeper / "out") == state(keeper / "data")


def test_restore_writes_through_no_link(keeper):
    keeper.write("data/folder/a", "stored")
    keeper.write("data/file", "stored")
    keeper.create()
    keeper.write("outside/a", "mine")
    before = state(keeper / "outside")
    (keeper / "out").mkdir()
    (keeper / "out/folder").symlink_to("../outside")
    (keeper / "out/file").symlink_to("../outside/a")

    keeper.snapshot("restore", "latest", "out", status=1)
    keeper.snapshot("restore", "latest", "out", "--overwrite")

    assert state(keeper / "outside") == before
    assert state(keeper / "out") == state(keeper / "data")


def test_forget_frees_what_only_the_forgotten_had(keeper):
    keeper.write("data/stays", prose(200_000))
    ids = []
    for number in range(4):
        keeper.write("data/changes", noise(500_000, number))
        ids.append(keeper.create("--tag", "odd" if number % 2 else "even"))

    dry = keeper.snapshot("forget", "--keep-last", "1", "--tag", "odd", "--dry-run")
    assert re.fullmatch(f"would forget {ids[1]} of .*/data, .*\n", dry.text)
    keeper.snapshot("forget", ids[0], "none", status=1)
    for wrong in ([], ["--keep-last", "0"], [ids[0], "--keep-last", "1"]):
        keeper.snapshot("forget", *wrong, status=2)
    assert len(keeper.json("snapshot", "list")) == 4

    assert "forgot 3 snapshots, freed 1.5 MB" in keeper.snapshot("forget", "--keep-last=1").errors
    assert size_of(keeper.repo) < 650_000
    assert keeper.restored(ids[3]) == state(keeper / "data")


@long
def test_a_summary_only_spares_reading_the_index(keeper):
    for number in range(7500):
        keeper.write(f"data/{number % 3}/{number}", str(number))
    first = keeper.create()
    keeper.write("data/0/0", "other")
    [summary] = (keeper.repo / "summaries").iterdir()
    index = keeper.repo / "indexes" / summary.name

    for damaged in (index, summary):
        whole = damaged.read_bytes()
        damaged.write_bytes(bytes(len(whole)))
        keeper.snapshot("restore", first, "copy", "--path", "2/5", "--overwrite")
        assert (keeper / "copy/2/5").read_text() == "5"
        damaged.write_bytes(whole)
    shutil.rmtree(keeper / "data/1")
    keeper.create()
    keeper.snapshot("forget", first)
    assert not summary.exists()
