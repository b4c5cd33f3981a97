"""A task's result: its run, if it has one, and then each file that it has written to an output."""

import os
import re
import shutil
from collections.abc import Iterator, Sequence
from typing import IO, Any, NamedTuple

from refold import _core
from refold.cache.result import Result
from refold.jobs.hadoop import markers
from refold.jobs.hadoop.submission import DeclinedError
from refold.run.part_files import names_below


class OutputFile(NamedTuple):
    """A file in the job's output of that number, and where it lies in a result."""

    output: int
    name: str
    result: Result
    offset: int
    size: int

    def write_to(self, path: str) -> None:
        os.makedirs(os.path.dirname(path), exist_ok=True)
        with open(self.result.path, "rb") as source, open(path, "wb") as file:
            while (done := file.tell()) < self.size:
                os.sendfile(file.fileno(), source.fileno(), self.offset + done, self.size - done)
                file.seek(0, os.SEEK_END)


def bundle(
    path: str, reply: Any, folders: Sequence[tuple[str, int]], number: int = 0, splits: int = 1
) -> Result:
    """A task's result: its run at `path`, with the files in its output `folders` appended.

    The task has that `number`, and stands for so many `splits`.
    Each of its `folders` comes with the size of Pig's markers in it.
    """
    files, sections = [], []
    with open(path, "ab+") as file:
        offset = 0
        for size in reply.get("sections", ()):
            sections.append([size, _digest(file, offset, size)])
            offset += size
        for output, (folder, marker_size) in enumerate(folders):
            for name in [name for name in names_below(folder) if not name.endswith("/")]:
                if "_temporary" in name.split("/"):
                    raise DeclinedError.since(f"a task leaves {name} uncommitted")
                with open(f"{folder}/{name}", "rb+") as part:
                    markers.make_deterministic(part, marker_size)
                    files.append([output, name, os.fstat(part.fileno()).st_size])
                    shutil.copyfileobj(part, file, 1 << 20)
            shutil.rmtree(folder)
    notes = {"sections": sections, "files": files, "counters": reply["counters"]}
    return Result.of(path, notes | {"number": number, "splits": splits})


def _digest(file: IO[bytes], offset: int, size: int) -> str:
    blocks = range(offset, offset + size, block := 16 << 20)
    read = (os.pread(file.fileno(), min(block, offset + size - at), at) for at in blocks)
    return _core.digest(*map(_core.digest, read))[:16].hex()


def sizes_of(result: Result) -> list[int]:
    """The sizes of its run's sections."""
    return [size for size, _ in result.notes["sections"]]


def files_of(result: Result, number: int) -> Iterator[OutputFile]:
    """Its output files, named as a task of this `number` would have named them."""
    offset, own = sum(sizes_of(result)), re.compile(rf"(.*-){result.notes['number']:05}(?!\d)")
    for output, name, size in result.notes["files"]:
        yield OutputFile(output, own.sub(rf"\g<1>{number:05}", name), result, offset, size)
        offset += size
