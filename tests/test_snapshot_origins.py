"""A repository that holds several folders, or one folder of several hosts."""

import socket

import pytest

from internals import DamagedRecordError, Repository, main
from refold import RefoldError


@pytest.fixture
def take(keeper, monkeypatch, capfd):
    monkeypatch.chdir(keeper.folder)

    def take(folder, *tags, host="here"):
        monkeypatch.setattr(socket, "gethostname", lambda: host)
        keeper.write(f"{folder}/a", f"{host} {folder}\n")
        flags = "--repo", str(keeper.repo), *(f"--tag={tag}" for tag in tags)
        assert main(["snapshot", "create", folder, *flags]) == 0
        return capfd.readouterr().out.strip()

    return take


def kept(keeper):
    return [one["id"] for one in keeper.json("snapshot", "list")]


def test_keep_last_counts_for_each_folder_and_host_and_names_what_goes(keeper, take):
    photos, elsewhere = take("photos"), take("logs", host="there")
    logs = [take("logs") for _ in range(3)]

    run = keeper.snapshot("forget", "--keep-last", "2")

    assert kept(keeper) == [photos, elsewhere, *logs[1:]]
    assert f"forgot {logs[0]} of here:{keeper / 'logs'}, " in run.errors
    keeper.snapshot("forget", "--keep-last", "3", "--together")
    assert kept(keeper) == [elsewhere, *logs[1:]]


def test_latest_and_a_tag_never_choose_between_folders(keeper, take):
    take("photos", "daily")
    photos, logs = take("photos", "daily", "v1@home"), take("logs", "daily", "own")
    elsewhere = take("logs", host="there")
    find = Repository(str(keeper.repo)).find
    meanings = {
        "latest@photos": photos,
        f"daily@{keeper / 'photos'}/": photos,
        "v1@home": photos,
        "own": logs,
        "daily@logs": logs,
        "latest@here:logs": logs,
        "latest@here:*": logs,
        "latest@*:logs": elsewhere,
        "latest@*": elsewhere,
    }

    assert {given: find(given).id for given in meanings} == meanings
    for given in ("latest", "daily", "latest@logs"):
        with pytest.raises(RefoldError, match=r"several folders: .*here:.*/logs"):
            find(given)
    for given in ("latest@", "latest@music", "own@photos"):
        with pytest.raises(RefoldError, match="has no snapshot"):
            find(given)
    job = "a", "--", "cat"
    assert "several folders" in keeper.map("--snapshot=latest", *job, status=1).errors
    assert keeper.map("--snapshot=latest@photos", *job).output == b"here photos\n"


def test_a_damaged_record_does_not_make_a_tag_mean_an_older_snapshot(keeper, take):
    take("logs", "daily")
    damaged = take("logs", "daily")
    next(keeper.repo.glob(f"snapshots/*-{damaged}")).write_text("{")

    for given in ("latest", "daily"):
        with pytest.raises(DamagedRecordError, match=damaged):
            Repository(str(keeper.repo)).find(given)
    newer = take("logs", "daily")
    assert Repository(str(keeper.repo)).find("daily").id == newer
