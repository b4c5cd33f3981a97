"""The pthreads programs of `examples/threads`, with seeded inputs. The tests use them too."""

import functools
import random
import subprocess
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np

from benchmarks.harness import ROOT

PAGE = 4096
_BLOCK = 4 << 20
_VOCABULARY = 50_000

# Gives so many bytes. Any page of one such can stand in for the same page of another.
Maker = Callable[[np.random.Generator, int], bytes]


def noise(rng: np.random.Generator, size: int) -> bytes:
    return rng.bytes(size)


def floats(rng: np.random.Generator, size: int) -> bytes:
    return rng.random(size // 4, np.float32).tobytes()


@functools.cache
def _vocabulary() -> list[bytes]:
    letters = random.Random(0)
    return [bytes(letters.choices(range(97, 123), k=2 + n % 8)) for n in range(_VOCABULARY)]


def prose(rng: np.random.Generator, size: int) -> bytes:
    """Words of two to nine letters, whose frequencies follow Zipf's law."""
    words, weights = np.array(_vocabulary(), object), 1 / np.arange(1, _VOCABULARY + 1)
    return b" ".join(rng.choice(words, size // 5 + 9, p=weights / weights.sum())).ljust(size)[:size]


def options(rng: np.random.Generator, size: int) -> bytes:
    rows = rng.uniform((10, 10, 0.01, 0.1, 0.1), (99, 99, 0.09, 0.9, 3), (size // 32, 5))
    return b"".join(b"%6.3f %6.3f %5.3f %5.3f %5.3f\n" % tuple(row) for row in rows)


class Program(NamedTuple):
    name: str
    make: Maker
    # `{}` stands for the number of threads. The input is `input`.
    arguments: str = "{} input"

    def command(self, folder: Path, threads: int, work: int = 0) -> list[str]:
        """One of the examples is built in `folder`."""
        source, path = ROOT / "examples" / "threads" / f"{self.name}.c", folder / self.name
        if source.exists() and not path.exists():
            build(source, path)
        program = str(path) if source.exists() else self.name
        return [program, *self.arguments.format(threads, work).split()]

    def blocks(self, size: int, seed: int = 0) -> Iterator[bytes]:
        rng = np.random.default_rng(seed)
        return (self.make(rng, min(_BLOCK, size - at)) for at in range(0, size, _BLOCK))

    def edit(self, path: Path, rng: random.Random) -> None:
        """Replaces one page."""
        with path.open("r+b") as file:
            file.seek(rng.randrange(path.stat().st_size // PAGE) * PAGE)
            file.writelines(self.blocks(PAGE, rng.getrandbits(32)))


def build(source: Path, path: Path, *flags: str) -> None:
    compiler = "c++" if source.suffix == ".cpp" else "cc"
    subprocess.run([compiler, "-O2", "-pthread", *flags, "-o", path, source, "-lm"], check=True)


PROGRAMS = {
    program.name: program
    for program in (
        Program("histogram", noise),
        Program("linear_regression", noise),
        Program("string_match", prose),
        Program("word_count", prose),
        Program("kmeans", floats, "{} input {}"),
        Program("matrix_multiply", noise, "{} input right"),
        Program("black_scholes", options, "{} input {}"),
        Program("monte_carlo", floats, "{} input {}"),
        Program("queue", noise, "{} input {}"),
        Program("pigz", prose, "-c -p {} input"),
        Program("pbzip2", prose, "-c -b1 -p{} input"),
        Program("xz", prose, "-c -1 -T{} --block-size=256KiB input"),
    )
}
