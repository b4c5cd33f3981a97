"""`refold exec` beside the same program run natively."""

import filecmp
import random
import shutil
import sys
from pathlib import Path
from statistics import median
from typing import NamedTuple

from benchmarks import corpus, harness
from benchmarks.harness import CACHE, WORK, Row
from benchmarks.programs import PAGE, PROGRAMS

_THREADS = 64
_ROUNDS = 3
_LEAST_SECONDS = 2
_LONGEST_DISTINCT = 64 << 20


class Case(NamedTuple):
    size: int
    work: int = 0


# Each must take at least `_LEAST_SECONDS` natively on two cores.
_EXAMPLES = {
    "black_scholes": Case(160 * PAGE, 5000),
    "monte_carlo": Case(64 * PAGE, 500),
    "string_match": Case(800 << 20),
    "histogram": Case(8 << 30),
    "linear_regression": Case(8 << 30),
    "word_count": Case(600 << 20),
    "kmeans": Case(32 << 20, 25),
    "matrix_multiply": Case(4 * 2048 * 2048),
    "queue": Case(64 << 20, 50),
}
_COMPRESSORS = {"pigz": Case(120 << 20), "pbzip2": Case(80 << 20), "xz": Case(60 << 20)}


class Ratios(NamedTuple):
    """To the native time, for each round."""

    native_seconds: float
    first: list[float]
    rerun: list[float]


def _timed(command: list[str], output: str) -> float:
    (WORK / output).unlink(missing_ok=True)
    return harness.timed(["sh", "-c", f'exec "$@" > {output} 2>> errors', "sh", *command]).seconds


def _write_input(name: str, case: Case, path: Path, seed: int = 0) -> None:
    with path.open("wb") as file:
        if name in _COMPRESSORS:
            file.write(corpus.load(WORK)[0][: case.size])
            return
        blocks = [*PROGRAMS[name].blocks(min(case.size, _LONGEST_DISTINCT), seed)]
        while file.tell() < case.size:
            file.writelines(blocks)
        file.truncate(case.size)


def _ratios(name: str, case: Case, edited: str = "input") -> Ratios:
    program, rng = PROGRAMS[name], random.Random(name)
    command = program.command(WORK / "programs", _THREADS, case.work)
    refold = [
        str(Path(sys.executable).with_name("refold")),
        "exec",
        "--cache-dir",
        str(CACHE),
        "--",
    ]
    for seed, file in enumerate({"input", "right"}.intersection(command)):
        _write_input(name, case, WORK / file, seed)
    natives, firsts, reruns = [], [], []
    for _ in range(_ROUNDS):
        harness.remove(CACHE)
        first = _timed([*refold, *command], "ours")
        program.edit(WORK / edited, rng)
        natives.append(_timed(command, "theirs"))
        reruns.append(_timed([*refold, *command], "ours") / natives[-1])
        firsts.append(first / natives[-1])
        if not filecmp.cmp(WORK / "ours", WORK / "theirs", shallow=False):
            sys.exit(f"{name} gives another output under refold")
    if min(natives) < _LEAST_SECONDS:
        print(f"{name} took only {min(natives):.1f} s natively. Give it more work.")
    for file in ("input", "right", "ours", "theirs"):
        (WORK / file).unlink(missing_ok=True)
    return Ratios(median(natives), firsts, reruns)


def _row(title: str, case: Case, ratios: Ratios) -> Row:
    gains = [1 / ratio for ratio in ratios.rerun]
    measured = f"native {ratios.native_seconds:.1f} s; first run {median(ratios.first):.2f}× that; "
    measured += f"rerun {harness.verdict(gains)}"
    return Row(f"{title}, {case.size / 1e6:,.{1 if case.size < 1e7 else 0}f} MB", measured)


def measure() -> list[Row]:
    if missing := [tool for tool in _COMPRESSORS if not shutil.which(tool)]:
        sys.exit(f"This benchmark needs {', '.join(missing)} on PATH.")
    harness.remove(WORK / "programs")
    (WORK / "programs").mkdir()
    cases = _EXAMPLES | _COMPRESSORS
    ratios = {name: _ratios(name, case) for name, case in cases.items()}
    rows = [_row(f"`{name}`", cases[name], ratios[name]) for name in cases]
    ratios["right"] = _ratios("matrix_multiply", case := cases["matrix_multiply"], "right")
    rows.append(
        _row("`matrix_multiply`, with the edit in the matrix that all read", case, ratios["right"])
    )
    return rows
