"""`refold map --each-line`: never pay twice, and never store a wrong answer."""

import functools
import json
import random
import re
import signal
import time
from pathlib import Path

import pytest

from edits import Corpus
from effort import every, only, rounds, some
from football import first_revision, patch
from internals import MOST_EXTRA
from shell import UPPER, eventually, numbered

EACH = ("in", "--each-line")
SLOW = "for line in paid(): time.sleep(0.02); out.write(line.upper())"


def lines(text):
    return sorted(text.splitlines())


@pytest.mark.parametrize("seed", some([1, 2], 1))
def test_random_edits(shell, seed):
    corpus, command, seen = (
        Corpus(shell / "in", seed, [300_000, 40_000, 300, 0]),
        shell.script(),
        set(),
    )
    for _ in range(rounds(5, 12)):
        run = shell.map(*EACH, *command)

        now = [line for text in corpus.texts() for line in text.splitlines()]
        assert run.output.splitlines() == [line.upper() for line in now]
        assert shell.billed() == sorted(set(now) - seen)
        assert (run.report.input_lines, run.report.sent_lines) == (len(now), len(set(now) - seen))
        seen.update(now)
        corpus.edit()


def test_the_command_sees_exactly_the_new_lines_of_real_revisions(shell, require):
    results, command, seen = first_revision(shell.folder, require), shell.script(), set()
    for revision in range(rounds(4, 41)):
        if revision:
            patch(results, revision)
        run = shell.map("results.csv", "--each-line", *command)

        text = results.read_bytes()
        assert run.output == text.upper()
        assert shell.billed() == sorted(set(text.splitlines()) - seen)
        seen.update(text.splitlines())


def test_shuffled_filtered_and_doubled_input_starts_no_process(shell):
    shell.write("in", text := numbered(30_000))
    shell.map(*EACH, "-j", "3", *(command := shell.script()))
    assert 2 <= (loads := shell.loads()) <= 4
    other = b"".join(random.Random(0).choices(text.splitlines(keepends=True), k=50_000))

    assert shell.map("--each-line", *command, stdin=other).output == other.upper()
    assert shell.loads() == loads


@pytest.mark.parametrize(
    "body",
    every(
        2,
        [
            "out.writelines([line.upper() for line in paid()])",
            "with open(1, 'wb', 1 << 20) as out: out.writelines(line.upper() for line in paid())",
            """
        import itertools
        given = paid()
        while batch := list(itertools.islice(given, 64)): out.write(b"".join(batch).upper())
        """,
            "out.write(b'\\n'.join(line.upper()[:-1] for line in paid()))",
        ],
    ),
    ids=["reads all first", "buffers", "batches", "no last line end"],
)
def test_a_command_may_hold_back_its_output(shell, body):
    text = numbered(40_000) + b"x" * 3_000_000 + b"\n\xff\r\n"

    assert shell.map("--each-line", *shell.script(body), stdin=text).output == text.upper()
    billed = shell.billed()
    assert {*billed} == {*lines(text)}
    assert len(billed) <= len(lines(text)) + MOST_EXTRA


def test_a_live_pipe_gets_each_answer_at_once(shell):
    process = shell.begin("map", "--each-line", *shell.script())
    for word in (b"a\n", b"b\n", b"a\n", b"c\n"):
        process.stdin.write(word)
        process.stdin.flush()

        assert process.stdout.readline() == word.upper()
    shell.end(process)
    assert (shell.billed(), shell.loads()) == ([b"a", b"b", b"c"], 2)


@pytest.mark.parametrize("at", only([0, 1, 150, 299], 0, 150))
@pytest.mark.parametrize("how", ["raise SystemExit(7)", "os.kill(os.getpid(), 9)"])
def test_a_crash_loses_only_the_line_in_flight_and_names_it(shell, at, how):
    shell.write("in", text := numbered(300))
    command = shell.script(f"""
        for line in paid():
            if line == b"line {at}\\n" and happens("outage"): {how}
            out.write(line.upper())
    """)
    (shell.events / "outage").touch()

    failed = shell.map(*EACH, "-j", "1", *command, status=1)
    shell.billed()
    (shell.events / "outage").unlink()

    assert f"on in, line {at + 1}: 'line {at}'" in failed.errors
    assert failed.output == numbered(at).upper()
    assert shell.map(*EACH, *command).output == text.upper()
    assert shell.billed() == lines(numbered(300 - at, at))


@pytest.mark.parametrize("how", only([signal.SIGINT, signal.SIGKILL], signal.SIGKILL))
def test_a_run_that_is_stopped_keeps_what_had_arrived(shell, how):
    shell.write("in", text := numbered(80))
    process = shell.begin("map", *EACH, "-j", "2", *(command := shell.script(SLOW)))
    for _ in range(30):
        process.stdout.readline()
    process.send_signal(how)
    process.wait()

    assert shell.map(*EACH, *command).output == text.upper()
    billed = shell.billed()
    assert set(billed) >= set(lines(text))
    # A command can outlive refold by a moment, and then reads a line that has only been begun.
    assert len([line for line in billed if line != b"l"]) <= 80 + 2


def test_two_runs_at_once_pay_once(shell):
    shell.write("in", text := numbered(60))
    command = shell.script(SLOW)
    for key in ((), ("--key", "k", "--only-env", "LANG")):
        processes = [shell.begin("map", *EACH, *key, *command) for _ in range(2)]

        assert [shell.end(process).output for process in processes] == [text.upper()] * 2
        assert shell.billed() == lines(text)


def test_one_command_twice_in_a_pipeline_does_not_wait_for_itself(shell):
    once = "refold map --each-line --key k -- tr a-z n-za-m"

    assert shell.sh(f"(echo abc; sleep 1; echo def) | {once} | {once}").output == b"abc\ndef\n"


def withdrawn(run):
    [path] = re.findall(r"saved in (\S+)", run.errors)
    return [json.loads(line) for line in Path(path).read_text().splitlines()[1:]]


@pytest.mark.parametrize("body", [f"print('Loading model...')\n{UPPER}", f"{UPPER}\nprint('Done')"])
def test_a_stray_line_is_found_on_the_first_line(shell, body):
    shell.write("in", numbered(1000))

    failed = shell.map(*EACH, "--key", "k", *shell.script(body), status=1)

    assert "got one line and gave 2 lines" in failed.errors
    assert (failed.output, shell.billed()) == (b"", [b"line 0"])
    assert "LINE 0" in [pair["output"] for pair in withdrawn(failed)]
    assert shell.map(*EACH, "--key", "k", *shell.script()).output == numbered(1000).upper()


def faulty(shell, fault):
    """It has the fault at line 20 until the event `fault` is gone, and takes its time."""
    (shell.events / "fault").touch()
    shell.write("in", numbered(60))
    return shell.script(f"""
        for line in paid():
            time.sleep(0.02)
            if line == b"line 20\\n" and happens("fault"): {fault}
            out.write(line.upper())
    """)


@pytest.mark.parametrize("fault", some(["print('retrying')", "continue"], 1))
def test_a_wrong_count_is_found_soon_and_withdraws_that_processs_answers(shell, fault):
    command = faulty(shell, fault)

    failed = shell.map(*EACH, "-j", "1", "-o", "out", *command, status=1)
    (shell.events / "fault").unlink()

    assert len(shell.billed()) < 30
    assert "The count was right up to in, line 20" in failed.errors
    assert {"input": "line 19", "output": "LINE 19"} in withdrawn(failed)
    assert not (shell / "out").exists()
    assert shell.map(*EACH, *command).output == numbered(60).upper()
    assert shell.billed() == lines(numbered(59, 1))


def test_answers_after_a_skipped_line_do_not_outlive_a_crash(shell):
    command = faulty(shell, "out.write(next(paid()).upper()); next(paid()); os.abort()")

    failed = shell.map(*EACH, "-j", "1", *command, status=1)
    shell.billed()
    (shell.events / "fault").unlink()

    assert {"input": "line 20", "output": "LINE 21"} in withdrawn(failed)
    assert shell.map(*EACH, *command).output == numbered(60).upper()
    assert shell.billed() == lines(numbered(40, 20))


@pytest.mark.parametrize(
    ("given", "lost"),
    some(
        [("[[line] for line in list(paid())]", 3), ("iter(lambda: [*islice(lines, 8)], [])", 5)], 1
    ),
    ids=["reads all first", "batches"],
)
def test_a_crash_after_the_end_of_the_input_loses_no_answer_either(shell, given, lost):
    shell.write("in", text := numbered(30))
    command = shell.script(f"""
        from itertools import islice
        lines = paid()
        for batch in {given}:
            time.sleep(0.02 * len(batch))
            if b"line 27\\n" in batch and happens("outage"): sys.exit("429")
            out.write(b"".join(batch).upper())
    """)
    (shell.events / "outage").touch()

    failed = shell.map(*EACH, "-j", "1", *command, status=1)
    shell.billed()
    (shell.events / "outage").unlink()

    assert f"'line {30 - lost}'" in failed.errors
    assert shell.map(*EACH, *command).output == text.upper()
    assert len(shell.billed()) == lost


def test_a_command_that_buffers_answers_a_live_pipe_and_other_runs_share_that(shell):
    for number, command in enumerate([("--", "sed", "s/line/LINE/"), shell.script()]):
        process = shell.begin("map", "--key", f"k{number}", "-j", "1", *command)
        process.stdin.write(numbered(5))
        process.stdin.flush()

        assert process.stdout.read(35) == numbered(5).upper()
        asked = functools.partial(shell.map, "--key", f"k{number}", "--dry-run", *command)
        eventually(lambda asked=asked: asked(stdin=numbered(5)).report.would_send_lines <= 1)
        assert shell.end(process, stdin=b"line 9\n").output == b"LINE 9\n"


@pytest.mark.parametrize("mode", [(), ("--each-line",)])
def test_a_server_that_the_command_leaves_running_is_not_waited_for(shell, mode):
    run = shell.map(*mode, "--", "sh", "-c", "sleep 999 >/dev/null & cat", stdin=b"a\nb\n")

    assert run.output == b"a\nb\n"


def test_jq_skips_a_bad_line_and_that_shifts_no_stored_answer(shell, require):
    require("jq")
    jq = ("--each-line", "-j", "1", "--", "jq", ". + 1")

    shell.map(*jq, stdin=b'1\n2\n"x"\n3\n4\n', status=1)

    assert shell.map(*jq, stdin=b"4\n3\n2\n1\n").output == b"5\n4\n3\n2\n"


def test_a_complaint_on_standard_output_is_not_kept_as_an_answer(shell):
    shell.write("in", text := numbered(8))
    command = shell.script("""
        for line in paid():
            time.sleep(0.05)
            if line == b"line 5\\n" and happens("quota"): print("over quota"); sys.exit(1)
            out.write(line.upper())
    """)
    (shell.events / "quota").touch()

    failed = shell.map(*EACH, "-j", "1", *command, status=1)
    (shell.events / "quota").unlink()

    assert "line 6: 'line 5'" in failed.errors
    assert "'over quota', are not kept" in failed.errors
    assert shell.map(*EACH, *command).output == text.upper()


def test_a_command_that_never_stops_writing_is_stopped(shell):
    failed = shell.map("--each-line", "--", "yes", stdin=b"a\nb\n", status=1)

    assert "exactly one line out" in failed.errors


def test_a_file_that_the_command_opens_late_counts(shell):
    command = shell.script("""
        for line in paid(): out.write(open("late", "rb").read() if line == b"c\\n" else line)
    """)
    shell.write("late", "old\n")
    shell.map("--each-line", *command, stdin=b"a\nb\nc\n")
    shell.write("late", "new\n")

    run = shell.map("--each-line", *command, stdin=b"c\n")

    assert run.output == b"new\n"
    assert "late changed" in run.reasons


def test_an_edit_in_mid_run_does_not_start_the_run_again(shell):
    shell.write("in", text := numbered(60))
    process = shell.begin("map", *EACH, "-j", "1", *(command := shell.script(SLOW)))
    eventually(lambda: shell.loads() == 2 and process.stdout.peek() and process.stdout.read(21))
    shell.script(SLOW + " # edited")

    assert "answers are not kept" in shell.end(process).errors
    assert shell.billed() == lines(text)
    shell.script(SLOW)
    assert shell.map(*EACH, "--dry-run", *command).report.would_send_lines == 59


def test_ignore_path_lets_a_command_keep_a_file_of_its_own(shell):
    command = shell.script(f"open('own', 'a+').write('x')\n{UPPER}")
    shell.write("own", "")

    assert "--ignore-path" in shell.map("--each-line", *command, stdin=b"a\n").errors
    for expected in (1, 0):
        run = shell.map("--each-line", "--ignore-path", "own", *command, stdin=b"a\n")
        assert run.report.sent_lines == expected


def test_the_guards_start_nothing(shell):
    shell.write("in", numbered(100) * 2)
    command = shell.script()
    assert shell.map(*EACH, "--limit", "30", *command).output == numbered(30).upper()
    assert shell.billed() == lines(numbered(30))
    loads = shell.loads()

    assert "would send 70 new lines" in shell.map(*EACH, "--dry-run", *command).text
    stopped = shell.map("--each-line", "--max-new", "69", *command, stdin=numbered(100), status=3)
    assert "70 lines would be sent" in stopped.errors
    assert shell.map(*EACH, "--check", "--dry-run", *command).report.would_send_lines == 170
    assert "170 lines" in shell.map(*EACH, "--check", "--max-new", "99", *command, status=3).errors
    assert (stopped.output, shell.loads()) == (b"", loads)
    assert shell.map(*EACH, "--max-new", "70", *command).report.sent_lines == 70


@pytest.mark.parametrize("key", [(), ("--key", "k")])
def test_retry_matching_asks_once_more_where_the_answer_matches(shell, key):
    shell.write("in", text := numbered(30) * 2)
    command = shell.script("""
        for line in paid():
            out.write(b"HTTP 429\\n" if b"7" in line and happens("limit") else line.upper())
    """)
    (shell.events / "limit").touch()
    shell.map(*EACH, *key, *command)
    retry = (*EACH, *key, "--retry-matching", r"^HTTP \d+", *command)
    shell.billed()

    assert shell.map(*retry).output.count(b"429") == 6
    assert shell.billed() == [b"line 17", b"line 27", b"line 7"]
    (shell.events / "limit").unlink()
    assert shell.map(*retry).output == shell.map(*EACH, *key, *command).output == text.upper()
    assert len(shell.billed()) == 3


def test_a_slow_command_gets_the_suggestion_of_a_key(shell):
    shell.write("in", numbered(60))

    assert "--key NAME" in shell.map(*EACH, *shell.script(SLOW)).errors
    assert "--key" not in shell.map(*EACH, "--", "cat").errors


def test_damaged_answers_are_asked_again(shell):
    shell.write("in", text := numbered(1000))
    shell.map(*EACH, *(command := shell.script()))
    shell.billed()
    [log] = shell.cache.glob("*/answers/*/answers")
    log.write_bytes(log.read_bytes().replace(b"LINE 500", b"LINE 999"))

    run = shell.map(*EACH, *command)

    assert run.output == text.upper()
    assert "damaged" in run.errors
    assert shell.billed() == [b"line 500"]
    assert "damaged" not in shell.map(*EACH, *command).errors


def test_undoing_an_edit_that_failed_costs_nothing(shell):
    shell.write("in", numbered(10))
    shell.map(*EACH, *shell.script())

    shell.map(*EACH, *shell.script("oops"), status=1)

    assert shell.map(*EACH, *shell.script()).report.sent_lines == 0


@pytest.mark.parametrize("start", ["Минск".encode(), b"\xe9"])
def test_lines_in_any_script_are_checked_as_they_go(shell, start):
    command = faulty(shell, "pass")
    shell.write("in", numbered(60).replace(b"line", start))
    shell.script(SLOW.replace("line.upper()", "b'' if b' 5' in line else line"))

    assert "exactly one line out" in shell.map(*EACH, "-j", "1", *command, status=1).errors
    assert len(shell.billed()) < 15


@pytest.mark.parametrize("is_interrupted", some([False, True], 1))
def test_a_message_while_the_input_pauses_is_not_kept(shell, is_interrupted):
    command = shell.script("""
        for line in paid():
            if line == b"line 3\\n" and happens("limit"): print("retrying"); time.sleep(1)
            out.write(line.upper())
    """)
    (shell.events / "limit").touch()
    process = shell.begin("map", "--key", "k", "-j", "1", *command)
    process.stdin.write(numbered(4))
    process.stdin.flush()
    assert process.stdout.read(30).endswith(b"retrying\n")
    if is_interrupted:
        time.sleep(0.5)
        process.send_signal(signal.SIGINT)
    else:
        time.sleep(1.3)
    shell.end(process, status=130 if is_interrupted else 1)
    (shell.events / "limit").unlink()

    assert shell.map("--key", "k", *command, stdin=numbered(4)).output == numbered(4).upper()


def test_a_pipe_that_pauses_keeps_its_turn_until_its_lines_are_answered(shell):
    process = shell.begin("map", "--key", "k", "-j", "1", *(command := shell.script(SLOW)))
    process.stdin.write(text := numbered(70))
    process.stdin.flush()
    process.stdout.peek()

    run = shell.map("--key", "k", *command, stdin=text)

    assert run.output == text.upper()
    assert run.report.sent_lines <= 1


def test_a_crash_within_a_batch_names_its_line(shell):
    loop = "while read l; do [ $l = 900 ] && exit 1; echo $l; done"
    given = b"".join(b"%d\n" % number for number in range(1, 1000))

    failed = shell.map("--each-line", "-j", "1", "--", "sh", "-c", loop, stdin=given, status=1)

    assert "line 900: '900'" in failed.errors


def test_no_process_is_started_for_nothing(shell):
    command = shell.script("print(end=b''.join(list(paid()) or [b'nothing']).decode())")
    process = shell.begin("map", "--each-line", "-j", "3", *command)
    for lines_ in (numbered(4), numbered(1, 4)):
        process.stdin.write(lines_)
        process.stdin.flush()

        assert process.stdout.read(len(lines_)) == lines_
    shell.end(process)


def test_check_pays_nothing_for_an_output_that_cannot_be_written(shell):
    shell.write("in", numbered(20))
    run = shell.map(*EACH, "--check", "-o", "in/out", *shell.script(), status=1)

    assert "cannot write in/out" in run.errors
    assert shell.billed() == []


def test_the_lines_of_a_check_do_not_count_as_new(shell):
    shell.write("in", "a\nb\nc\nd\n")
    run = shell.map(*EACH, "--", "rev")

    assert "4 lines had no stored answer" in run.reasons
    assert f"asked {run.report.sent_lines - 4} lines again" in run.reasons
