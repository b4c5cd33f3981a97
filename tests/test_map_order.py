"""`refold map --each-line`: no answer is printed or kept in another line's place."""

import random
import signal

import pytest

from effort import only
from internals import MOST_EXTRA, MOST_HELD, _examine
from shell import numbered

KEYED = "in", "--key", "k", "-j", "1"
# It reads all its input, and answers in this order.
SHUFFLES = """
    import random
    lines = list(paid())
    random.Random(1).shuffle(lines)
    out.writelines(line.upper() for line in lines)
"""
BUFFERS = "out.writelines([line.upper() for line in paid()])"


def test_answers_in_another_order_are_neither_printed_nor_kept(shell):
    shell.write("in", text := numbered(1000))
    command = shell.script(SHUFFLES)

    failed = shell.map(*KEYED, *command, status=1)

    assert ("in another order" in failed.errors, failed.output) == (True, b"LINE 0\n")
    assert len(shell.billed()) <= 2 + MOST_HELD + MOST_EXTRA
    assert "in another order" in shell.map(*KEYED, *command, status=1).errors
    assert shell.billed() == []
    assert shell.map(*KEYED, *shell.script(BUFFERS)).output == text.upper()


def test_a_pool_that_is_in_step_at_first_is_found_too(shell):
    shell.write("in", numbered(1000))
    command = shell.script("""
        import threading
        for number, line in enumerate(paid()):
            if number < 100: out.write(line.upper())
            else: threading.Timer(0.2 - number % 10 / 50, out.write, [line.upper()]).start()
    """)

    failed = shell.map(*KEYED, *command, status=1)

    assert "in another order" in failed.errors
    assert numbered(101).upper().startswith(failed.output)


def test_batches_in_another_order_are_not_kept(shell):
    shell.write("in", text := numbered(1000))
    command = shell.script("""
        lines = [line.upper() for line in paid()]
        out.writelines(lines[100:] + lines[:100])
    """)

    assert "in another order" in shell.map(*KEYED, *command, status=1).errors
    assert shell.map(*KEYED, *shell.script(BUFFERS)).output == text.upper()


def test_the_order_is_checked_once_for_each_version(shell):
    command = shell.script(BUFFERS)
    extra = []
    for start in range(0, 400, 100):
        shell.write("in", text := numbered(100, start))
        run = shell.map(*KEYED, *command)

        assert run.output == text.upper()
        assert run.report.sent_lines == len(shell.billed())
        extra.append(run.report.sent_lines - 100)
    assert (sum(extra), extra[-1]) == (MOST_EXTRA, 0)


def test_answers_that_are_all_alike_do_not_cost_a_process_for_every_few(shell):
    shell.write("in", numbered(10_000))

    run = shell.map(*KEYED, "--", "sh", "-c", "echo >> starts; tac | sed s/.*/same/")

    assert run.output == b"same\n" * 10_000
    assert len((shell / "starts").read_bytes()) < 12


def test_in_order_spares_the_check(shell):
    shell.write("in", numbered(100))

    assert shell.map(*KEYED, "--in-order", *shell.script(BUFFERS)).report.sent_lines == 100


def test_the_check_never_goes_past_max_new(shell):
    shell.write("in", text := numbered(12))

    run = shell.map(*KEYED, "--max-new", "12", *shell.script(SHUFFLES))

    assert (run.output, len(shell.billed())) == (text.upper(), 12)
    assert "a process of its own" in run.errors


def examined(model, is_shuffled, seed):
    """Whether the check finds a wrong order in the answers of a `model`, and the lines it asks."""
    rng, lines = random.Random(seed), [b"review %d" % n for n in range(30)]
    answers = [model(line, rng) for line in lines]
    if is_shuffled:
        rng.shuffle(answers)
    asked = []

    def ask(line):
        asked.append(line)
        return model(line, rng)

    is_wrong, *_ = _examine([*zip(lines, answers, strict=True)], ask, MOST_EXTRA)
    assert len(asked) <= MOST_EXTRA
    return is_wrong


def label(line, rng, noise=0.0):
    labels = b"good", b"bad", b"mixed"
    return rng.choice(labels) if rng.random() < noise else labels[int(line.split()[1]) % 3]


@pytest.mark.parametrize(
    ("model", "most_refused", "fewest_found"),
    [
        (lambda line, rng: line.upper(), 0, 200),
        (lambda line, rng: b"%b scores %f" % (line, rng.random()), 0, 200),
        (lambda line, rng: b"%f" % rng.random(), 0, 0),
        (label, 0, 190),
        (lambda line, rng: label(line, rng, noise=0.1), 12, 130),
        (lambda line, rng: label(line, rng, noise=1), 12, 0),
    ],
    ids=["text", "text that varies", "chance", "labels", "labels that vary", "labels by chance"],
)
def test_a_model_that_varies_is_told_from_one_that_is_out_of_order(
    model, most_refused, fewest_found
):
    assert sum(examined(model, False, seed) for seed in range(200)) <= most_refused
    assert sum(examined(model, True, seed) for seed in range(200)) >= fewest_found


@pytest.mark.parametrize("how", only([signal.SIGINT, signal.SIGKILL], signal.SIGKILL))
@pytest.mark.parametrize("has_strayed", [False, True])
def test_answers_that_were_never_counted_serve_only_once_they_are_checked(shell, how, has_strayed):
    command = shell.script(f"""
        for number, line in enumerate(list(paid())):
            if number == 20 and happens("busy") and {has_strayed}: print("trying again")
            if number == 90 and happens("busy"): time.sleep(99)
            out.write(line.upper())
    """)
    shell.write("in", numbered(20, 1000))
    shell.map(*KEYED, *command)
    shell.write("in", text := numbered(200))
    (shell.events / "busy").touch()
    process = shell.begin("map", *KEYED, *command)
    for _ in range(91 + has_strayed):
        process.stdout.readline()
    process.send_signal(how)
    process.wait()
    (shell.events / "busy").unlink()
    shell.billed()
    assert shell.map(*KEYED, "--dry-run", *command).report.would_send_lines == 199

    run = shell.map(*KEYED, *command)

    assert run.output == text.upper()
    assert len(shell.billed()) == 1 + (199 if has_strayed else 109)


def test_a_message_just_before_a_kill_is_not_kept_as_an_answer(shell):
    shell.write("in", text := numbered(8))
    command = shell.script("""
        for line in paid():
            time.sleep(0.03)
            if line == b"line 5\\n" and happens("limit"): print("retrying"); time.sleep(99)
            out.write(line.upper())
    """)
    (shell.events / "limit").touch()
    process = shell.begin("map", *KEYED, *command)
    assert process.stdout.read(len(numbered(5)) + 9).endswith(b"retrying\n")
    process.kill()
    process.wait()
    (shell.events / "limit").unlink()
    shell.billed()

    assert shell.map(*KEYED, *command).output == text.upper()
    assert shell.billed() == numbered(3, 5).splitlines()
