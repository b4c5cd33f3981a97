"""`--check`: runs the job again from scratch, with other splits, and compares the part files."""

import itertools
import os
from collections.abc import Callable, Sequence

from refold.engine import attempts
from refold.engine.attempts import Attempt
from refold.engine.report import Report
from refold.errors import RefoldError
from refold.inputs.paths import Found
from refold.jobs.stream.compute import Computation, computation
from refold.jobs.stream.prepared import Prepared


def check(
    first: Computation, files: Sequence[Found], prepare: Callable[[Attempt], Prepared]
) -> None:
    options, cache, report, _, unstable = first.run.attempt
    # Smaller chunks have other ends, and let even a small input be split.
    limit = max(1, min(report.split_limit * 2 // 3, report.input_bytes // 3))
    options = options._replace(
        split_size=limit, chunk_size=min(options.chunk_size // 2, limit // 4)
    )
    ours, theirs = cache.scratch.new_path(), cache.scratch.new_path()
    os.mkdir(ours)
    os.mkdir(theirs)
    first.write(ours)

    silent = Report(report.progress)
    silent.warnings = report.warnings
    with attempts.temporary_cache(silent, cache.scratch.path) as empty:
        attempt = Attempt(options, empty, silent, unstable=unstable or "--check was given")
        with computation(prepare(attempt), b"check") as second:
            second.compute(files, {source.path: source.size for source in first.sources})
            second.write(theirs)
    for name in sorted({*os.listdir(ours), *os.listdir(theirs)}):
        _compare(name, ours, theirs)
    report.notes.append("a run from scratch with other splits gave the same output")


def _compare(name: str, *folders: str) -> None:
    paths = [os.path.join(folder, name) for folder in folders]
    ours, theirs = (path if os.path.exists(path) else os.devnull for path in paths)
    with open(ours, "rb") as left, open(theirs, "rb") as right:
        for number, (mine, fresh) in enumerate(itertools.zip_longest(left, right), start=1):
            if mine != fresh:
                raise RefoldError(
                    f"--check found a difference in {name}, line {number}:\n"
                    f"  this run:     {_show(mine)}\n"
                    f"  from scratch: {_show(fresh)}\n"
                    "The job depends on where splits fall, on how often the combiner runs, or on "
                    "something that refold\ncannot see, such as the clock or the network. The "
                    "output was not replaced. --refresh drops cached results."
                )


def _show(line: bytes | None) -> str:
    return (
        "(no such line)" if line is None else repr(line[:200].decode(errors="replace").rstrip("\n"))
    )
