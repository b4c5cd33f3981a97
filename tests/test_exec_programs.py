"""After seeded random edits, real pthreads programs give their native output, for little work."""

import itertools
import random

import pytest

from benchmarks.programs import PAGE, PROGRAMS
from effort import only, rounds

# The size of the input, and the program's measure of work. Spans that begin at a barrier or a lock
# are recorded only if they are long, so those must take milliseconds on a fast machine too.
SIZES = {
    "histogram": (6 << 20, 0),
    "linear_regression": (6 << 20, 0),
    "string_match": (3 << 20, 0),
    "word_count": (1 << 20, 0),
    "kmeans": (8 << 20, 3),
    "matrix_multiply": (4 * 256 * 256, 0),
    "black_scholes": (64 * PAGE, 40),
    "monte_carlo": (64 * PAGE, 2),
    "queue": (4 << 20, 48),
    "pigz": (8 << 20, 0),
    "pbzip2": (1 << 20, 0),
    "xz": (1 << 20, 0),
}
# Those whose threads each read one share, once.
SHARING = [name for name in SIZES if name not in ("kmeans", "queue", "pigz", "pbzip2", "xz")]


def prepare(threads, require, name, count):
    program, (size, work) = PROGRAMS[name], SIZES[name]
    command = program.command(threads.built, count, work)
    require(command[0])
    threads.write("input", b"".join(program.blocks(size)))
    if "right" in command:
        threads.write("right", b"".join(program.blocks(size, seed=1)))
    return program, command


QUICK = [("histogram", 64), ("word_count", 2), ("queue", 16), ("pigz", 16)]


@pytest.mark.parametrize(("name", "count"), only([*itertools.product(SIZES, [2, 16, 64])], *QUICK))
def test_pages_are_edited(threads, require, name, count):
    program, command = prepare(threads, require, name, count)
    rng = random.Random(f"{name} {count}")
    first = threads.same(*command).report
    for _ in range(rounds(1, 8)):
        program.edit(threads / "input", rng)

        run = threads.same(*command).report

        if name in SHARING:
            assert run.tasks_run + run.tasks_reused == first.tasks_run >= count
            # This one's eight pages of results come from `malloc` with an old copy of the input in
            # them. An edit changes up to two of those, for all the threads that share them.
            neighbours = count // 4 if name == "black_scholes" else 0
            assert 1 <= run.tasks_run <= min(3 + neighbours, count), run.reasons
        elif name in ("queue", "pigz") and count > 2:
            assert 1 <= run.tasks_run <= first.tasks_run / 3, run.reasons


@pytest.mark.parametrize("name", only(SIZES, "word_count", "pbzip2"))
def test_the_input_grows_shrinks_and_shifts(threads, require, name):
    program, command = prepare(threads, require, name, 16)
    rng = random.Random(name)
    threads.same(*command)
    for _ in range(rounds(2, 12)):
        old = (threads / "input").read_bytes()
        start = rng.choice([len(old), 32 * rng.randrange(len(old) // 32)])
        new = b"".join(program.blocks(32 * rng.randrange(300), rng.getrandbits(32)))
        threads.write("input", old[:start] + new + old[start + 32 * rng.randrange(300) :])

        threads.same(*command)


@pytest.mark.parametrize("name", only(["kmeans", "queue", "pigz"], "kmeans"))
def test_with_no_change_no_long_span_runs(threads, require, name):
    _, command = prepare(threads, require, name, 16)
    first = threads.same(*command).report

    run = threads.same(*command, OLDPWD="/a/longer/environment" * 50).report

    assert first.tasks_run > 16
    assert (run.tasks_run, run.tasks_reused, run.scanned_bytes) == (0, first.tasks_run, 0)
