"""Answers under a `--key`, and `refold keys`."""

import json
import shutil
import struct
import zlib

import pytest

from shell import UPPER, numbered

KEYED = ("in", "--key", "labels/v1")
TEXT = numbered(50) + b'\xff\xfe \\ "\r\n'


@pytest.fixture
def command(shell):
    """It has run under the key."""
    shell.write("in", TEXT)
    command = shell.script()
    assert shell.map(*KEYED, *command).output == TEXT.upper()
    assert len(shell.billed()) == 51
    return command


def test_answers_outlast_the_code_the_environment_and_the_cache(shell, command):
    shell.script("raise SystemExit('not to be run')")
    shell.refold("cache", "clear")
    shutil.rmtree(shell.cache)

    run = shell.map(*KEYED, *command, API_TOKEN="new", REFOLD_CACHE_SIZE="1kB")

    assert run.output == TEXT.upper()
    assert "paid.py changed since the key labels/v1 was first used" in run.errors
    shell.script()
    assert "changed" not in shell.map(*KEYED, *command).errors


def test_another_name_or_other_arguments_compute_again(shell, command):
    other = shell.map(*KEYED, "--dry-run", *command, "--large")

    assert other.report.would_send_lines == 51
    assert "which do not serve here" in other.errors
    assert shell.map("in", "--key", "v2", *command).report.sent_lines == 51


def test_the_first_keyed_run_adopts_answers_of_the_same_code_only(shell):
    shell.write("in", TEXT)
    shell.map("in", "--each-line", *(command := shell.script()))
    shell.billed()

    assert shell.map(*KEYED, "--dry-run", *command).report.would_send_lines == 0
    assert shell.json("keys", "list") == []
    other = shell.map(*KEYED, "--max-new", "0", *command, MODEL="large", status=3)
    assert "none are adopted: the environment changed: MODEL" in other.errors
    assert "adopted 51 answers" in shell.map(*KEYED, *command).errors
    assert shell.map("in", "--key", "v2", "--dry-run", *command).report.would_send_lines == 51
    shutil.rmtree(shell.cache)
    assert shell.map(*KEYED, *command).output == TEXT.upper()
    assert shell.billed() == []


@pytest.mark.parametrize("flag", ["--check", "--refresh"])
def test_paying_again_needs_yes(shell, command, flag):
    assert "--yes" in shell.map(*KEYED, flag, *command, status=2).errors
    assert shell.billed() == []

    assert shell.map(*KEYED, flag, "--yes", *command).output == TEXT.upper()
    assert len(shell.billed()) == 51


def test_refresh_replaces_answers_and_check_does_not(shell, command):
    shell.script(UPPER.replace("upper", "title"))

    shell.map(*KEYED, "--check", "--yes", *command, status=1)
    assert shell.map(*KEYED, *command).output == TEXT.upper()
    shell.map(*KEYED, "--refresh", "--yes", *command)

    run = shell.map(*KEYED, *command)
    assert run.output == TEXT.title()
    assert "changed" not in run.errors


def test_nothing_is_started_if_answers_cannot_be_saved(shell, command, without_privilege):
    for path in shell.data.rglob("*"):
        path.chmod(0o500)
    loads = shell.loads()

    assert shell.map(*KEYED, *command, under=without_privilege).output == TEXT.upper()
    shell.append("in", b"new\n")
    failed = shell.map(*KEYED, *command, under=without_privilege, status=1)

    assert "cannot save answers" in failed.errors
    assert shell.loads() == loads


def test_the_command_is_stopped_when_the_disk_fills(shell, small_disk):
    shell.write("in", numbered(3000))
    command = shell.script("for line in paid(): time.sleep(0.001); out.write(b'x' * 999 + line)")

    failed = shell.map(*KEYED, *command, under=small_disk(shell.data, "100k"), status=1)

    assert "cannot save answers" in failed.errors
    assert len(shell.billed()) < 300


def test_list_export_remove_import(shell, command):
    [listed] = shell.json("keys", "list")
    assert (listed["key"], listed["answers"]) == ("labels/v1", 51)
    assert "labels/v1" in shell.refold("keys", "list").text
    shell.refold("keys", "export", "labels/v1", "-o", "kept.jsonl")
    shell.refold("keys", "remove", "labels/v1")
    assert "there is no key" in shell.refold("keys", "export", "labels/v1", status=1).errors

    assert "imported 51 answers" in shell.refold("keys", "import", "kept.jsonl").text
    assert "imported 0 answers" in shell.refold("keys", "import", "kept.jsonl").text
    shell.refold("keys", "import", "--key", "copy", stdin=(shell / "kept.jsonl").read_bytes())

    for key in ("labels/v1", "copy"):
        assert shell.map("in", "--key", key, *command).output == TEXT.upper()
    assert shell.billed() == []


START = '{"refold_answers": 1, "key": "k", "command": ["cat"], "header": null}\n'
PAIR = '{"input": "a", "output": "b"}\n'


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (PAIR, "line 1: it is not the line that"),
        (START.replace("1", "2"), "a newer refold"),
        (START + PAIR + START + PAIR[:9], "line 4: it is not JSON"),
        (START + PAIR + '{"input": null, "output": "c"}', "line 3: this output has no input"),
        (START + '{"input": "a", "output": "b\\nc"}', "more than one line"),
        ("", "is empty"),
    ],
)
def test_a_faulty_file_imports_nothing(shell, text, message):
    assert message in shell.refold("keys", "import", stdin=text.encode(), status=1).errors
    assert shell.map("--key", "k", "--", "cat", stdin=b"a\n").output == b"a\n"


def entry(question, answer):
    body = struct.pack("<BII", 0xFF, len(question), len(answer)) + question + answer
    return body + struct.pack("<I", zlib.crc32(body))


def test_version_1_opens(shell):
    """The folder is made as docs/formats.md says. This test must pass in every release."""
    folder = shell.data / "keys" / "d636b4c712304816845da82a61e243cb"
    folder.mkdir(parents=True)
    about = {"format": 1, "key": "k", "command": ["cat"], "header": None}
    (folder / "about.json").write_text(json.dumps(about))
    head, damaged = b"refold answers 1\n", entry(b"c", b"3").replace(b"c3", b"c4")
    settled = [
        entry(b"a", b"old"),
        damaged,
        entry(b"a", b"1"),
        entry(b"b", b"old"),
        entry(b"e", b"5")[:-2],
    ]
    (folder / "answers").write_bytes(head + b"".join(settled))
    (folder / "pending-1").write_bytes(head + entry(b"b", b"2") + entry(b"d", b"4")[:5])

    for sent in (3, 0):
        run = shell.map("--key", "k", "--", "cat", stdin=b"a\nb\nc\nd\ne\n")

        assert (run.output, run.report.sent_lines) == (b"1\n2\nc\nd\ne\n", sent)
        assert "damaged" in run.errors
    (folder / "answers").write_bytes(b"refold answers 2\n")
    assert "newer refold" in shell.map("--key", "k", "--", "cat", stdin=b"a\n", status=1).errors
