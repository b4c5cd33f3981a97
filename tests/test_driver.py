"""The life cycle that every front end shares, shown on one that does as each test says."""

import errno

import pytest

from refold import RefoldError
from refold.cache import evict
from refold.cache.entry import EntryKind
from refold.cache.keys import key_of
from refold.errors import InputChangedError
from refold.options import Options
from refold.report.progress import PythonWarnings
from refold.report.report import Report
from refold.run.action import FrontEnd, Replayable
from refold.run.driver import drive
from refold.run.record import Footprint

KEPT = EntryKind("kept")


class Scripted(FrontEnd):
    """Its request is a list for the calls that it gets, and a function from a run to an answer."""

    @staticmethod
    def name(request):
        return key_of("scripted")

    def forecast(self):
        self.request[0].append("forecast")

    def compute(self):
        self.request[0].append("check" if self.run.is_check else "compute")
        return self.request[1](self.run)

    def publish(self, answer):
        self.request[0].append("publish")


@pytest.fixture
def calls():
    return []


@pytest.fixture
def driven(tmp_path, calls):
    def driven(answer, **flags):
        options = Options(str(tmp_path / "cache"), **flags)
        return drive(Scripted, (calls, answer), options, Report(PythonWarnings()))

    return driven


@pytest.mark.parametrize(
    ("flags", "answer", "expected"),
    [
        ({}, 7, ["compute", "publish"]),
        ({"check": True}, 7, ["compute", "check", "publish"]),
        ({"dry_run": True}, None, ["forecast"]),
        ({"dry_run": True, "check": True}, None, ["forecast"]),
    ],
)
def test_each_mode_asks_for_its_own_steps(driven, calls, flags, answer, expected):
    assert driven(lambda run: 7, **flags) == answer
    assert calls == expected


def test_an_answer_that_fails_its_check_is_not_published(driven, calls):
    with pytest.raises(RefoldError, match="--check found a difference"):
        driven(lambda run: run.is_check, check=True)

    assert calls == ["compute", "check"]


@pytest.mark.parametrize("has_printed", [False, True])
def test_a_changed_input_starts_the_run_again_unless_it_has_printed(driven, calls, has_printed):
    def answer(run):
        if has_printed:
            run.retry.forbid("it has printed")
        if len(calls) == 1:
            raise InputChangedError("a.txt")

    if has_printed:
        with pytest.raises(RefoldError, match=r"a\.txt"):
            driven(answer)
    else:
        driven(answer)

    assert calls == (["compute"] if has_printed else ["compute", "compute", "publish"])


def test_a_failure_of_the_users_file_is_not_blamed_on_the_cache(driven, calls):
    def answer(run):
        raise OSError(errno.EIO, "Input/output error", "theirs.csv")

    with pytest.raises(RefoldError, match=r"^theirs\.csv: Input/output error$"):
        driven(answer)

    assert calls == ["compute"]


def test_a_failure_in_the_cache_moves_the_run_to_a_temporary_one(driven, calls, tmp_path):
    def answer(run):
        if len(calls) == 1:
            raise OSError(errno.EIO, "Input/output error", run.cache.scratch.new_path())
        return run.cache.folder

    with pytest.warns(UserWarning, match="cannot use the cache"):
        assert not driven(answer).startswith(str(tmp_path))


def test_what_a_failed_run_had_finished_stays_live(driven, tmp_path):
    def answer(run):
        run.notes.remember("begun", True)
        run.cache.entry(KEPT).save("paid for")
        raise RefoldError("it fails at its end")

    with pytest.raises(RefoldError):
        driven(answer)

    assert driven(lambda run: evict.prune(run.cache, 10**9) and run.cache.entry(KEPT).load())


class Writing(Scripted, Replayable):
    """Its output is the path in its request. Someone else changes that as the run closes."""

    def compute(self):
        self.request[0].append("compute")
        self.request[1].write_text("ours")
        self.run.closing.callback(self.request[1].write_text, "someone else's")

    def signature(self):
        return "the same"

    def footprint(self, notes):
        return Footprint([], [str(self.request[1])])

    footprint_of = footprint

    def replay(self, notes, results):
        self.request[0].append("replay")


def test_a_run_record_vouches_only_for_what_the_run_wrote(tmp_path, calls):
    for _ in range(2):
        options = Options(str(tmp_path / "cache"))
        drive(Writing, (calls, tmp_path / "out"), options, Report(PythonWarnings()))

    assert calls.count("compute") == 2


def test_a_cache_that_fills_after_printing_ends_the_run(driven, calls):
    def answer(run):
        with run.writing(None) as sink:
            sink.write(b"printed\n")
        raise OSError(errno.ENOSPC, "No space left on device")

    with pytest.raises(RefoldError, match="Make room"):
        driven(answer)

    assert calls == ["compute"]
