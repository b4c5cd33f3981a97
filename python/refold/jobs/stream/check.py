"""`--check`: runs the job again from scratch, with other splits, and compares the part files."""

import os
from collections.abc import Callable, Sequence

from refold.inputs.place import Found
from refold.jobs.stream.compute import Computation, computation
from refold.jobs.stream.prepared import Prepared
from refold.run.check import PASSED, from_scratch, require_same
from refold.run.driver import Attempt

_CAUSES = "where splits fall, on how often the combiner runs"


def check(
    first: Computation, files: Sequence[Found], prepare: Callable[[Attempt], Prepared]
) -> None:
    scratch = first.run.attempt.cache.scratch
    ours, theirs = scratch.new_path(), scratch.new_path()
    os.mkdir(ours)
    os.mkdir(theirs)
    first.write(ours)
    with from_scratch(first.run.attempt) as fresh, computation(prepare(fresh), b"check") as second:
        second.compute(files, {source.path: source.size for source in first.sources})
        second.write(theirs)
    for name in sorted({*os.listdir(ours), *os.listdir(theirs)}):
        require_same(name, os.path.join(ours, name), os.path.join(theirs, name), _CAUSES)
    first.run.attempt.report.notes.append(PASSED)
