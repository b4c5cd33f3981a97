"""Standard input and other pipes, which are copied to a file as they are needed.

Tasks read their splits from that copy as from any file, and a run that starts again still has it.
"""

import os
import stat
import threading
from collections.abc import Iterator

from refold import _core
from refold.cache.stamp import Observation, Stamp
from refold.errors import RefoldError
from refold.inputs.chunks import Chunks
from refold.inputs.place import Found
from refold.inputs.source import Source
from refold.inputs.tree import Node, Wanted
from refold.inputs.view import Judgement, View

STANDARD_INPUT = "-"
# The copy stays at most this far ahead of its readers, so a writer that never ends is held back.
_READ_AHEAD = 64 << 20
# In seconds.
_PAUSE = 0.25


def is_pipe(path: str) -> bool:
    stamp = Stamp.if_any(path)
    is_special = stamp and not (stat.S_ISREG(stamp.mode) or stat.S_ISDIR(stamp.mode))
    return path == STANDARD_INPUT or bool(is_special)


class CopiedSource(Source):
    """Bytes that lie in `copy`, and that the user knows as `name`."""

    def __init__(self, name: str, copy: str, chunks: bytes, complete_lines: bool) -> None:
        unknown = Observation(Stamp(stat.S_IFIFO, 0, 0, 0, 0), False, 0)
        found = Found("", unknown.stamp)
        super().__init__(found, unknown, b"", Chunks.of(chunks), complete_lines, copy)
        self.path = name

    def location(self) -> str:
        return self._copy

    def describe(self, offset: int, size: int) -> str:
        """An excerpt lacks the lines before it."""
        if self._base[1]:
            return f"{self.path}, bytes {offset:,}-{offset + size:,}"
        return super().describe(offset, size)


def arrived(root: Node, done: int, has_ended: bool) -> Node:
    """A view of a pipe's tree: what comes after `done` bytes, and more input cannot regroup.

    Only the nodes on the tree's right edge can still grow, so the splits are those of a file.
    """

    def judge(node: Node, start: int) -> Judgement:
        if start + node.size <= done:
            return Judgement(Wanted.NONE)
        if start + node.size == root.size and not has_ended:
            return Judgement(Wanted.GROWING)
        return Judgement(Wanted.PART if start < done else Wanted.ALL)

    return View(root, judge)


class Pipe:
    """A pipe and its copy. Nothing is read before it is asked for."""

    def __init__(self, given: str, copy: str) -> None:
        self.path = "standard input" if given == STANDARD_INPUT else given
        self.size = 0
        self.has_ended = False
        self._given, self._copy = given, copy
        self._wanted = 0
        self._tops: dict[int, bytes] = {}
        self._failure: str | None = None
        self._chunks: dict[int, bytes] = {}
        self._moved = threading.Condition()
        with open(copy, "wb"):
            threading.Thread(target=self._fill, daemon=True).start()

    def _fill(self) -> None:
        try:
            self._await_room()
            with open(self._copy, "ab") as copy:
                for block in self._blocks():
                    copy.write(block)
                    copy.flush()
                    with self._moved:
                        self.size += len(block)
                        self._moved.notify_all()
                    self._await_room()
        except OSError as error:
            place = os.path.dirname(os.path.dirname(self._copy))
            self._failure = (
                f"cannot copy {self.path} to {place}: {error.strerror}\n"
                "TMPDIR names the folder for that copy."
            )
        with self._moved:
            self.has_ended = True
            self._moved.notify_all()

    def _blocks(self) -> Iterator[bytes]:
        try:
            source = 0 if self._given == STANDARD_INPUT else os.open(self._given, os.O_RDONLY)
            while block := os.read(source, 1 << 20):
                yield block
        except OSError as error:
            self._failure = f"cannot read {self.path}: {error.strerror}"

    def _await_room(self) -> None:
        with self._moved:
            self._moved.wait_for(lambda: self._wanted and self.size < self._wanted + _READ_AHEAD)

    def wait(self, size: int, seconds: float | None = None) -> bool:
        """Until `size` bytes have come or the pipe has ended. False if that takes too long."""
        with self._moved:
            self._wanted = max(self._wanted, size)
            self._moved.notify_all()
            came = self._moved.wait_for(lambda: self.size >= size or self.has_ended, seconds)
        if self._failure:
            raise RefoldError(self._failure)
        return came

    def read(self, offset: int, size: int) -> bytes:
        """What has come from `offset` on, up to `size` bytes. It is empty only at the end."""
        self.wait(offset + 1)
        with open(self._copy, "rb") as copy:
            return os.pread(copy.fileno(), max(0, min(size, self.size - offset)), offset)

    def top(self, size: int) -> bytes:
        """Its first `size` bytes, or fewer if it ends or pauses. Asked again, it gives the same.

        A live writer may wait for answers before it writes more, so a pause after a line counts.
        """
        while size not in self._tops:
            self.wait(1)
            had, has_come = self.size, self.wait(size, _PAUSE)
            top = self.read(0, size)
            if has_come or (had == self.size and b"\n" in top):
                self._tops[size] = top if has_come else top[: top.rindex(b"\n") + 1]
        return self._tops[size]

    def source(self, chunk_size: int, complete_lines: bool, threads: int) -> tuple[Source, bool]:
        """The whole records that have come, and whether those are all."""
        with self._moved:
            size, has_ended = self.size, self.has_ended
        with open(self._copy, "rb") as copy:
            known = self._chunks.get(chunk_size, b"")
            grown = _core.scan_appended(copy, size, chunk_size, known, threads)
            chunks = grown[0] if grown else _core.scan_plain(copy, size, chunk_size, b"", threads)
        self._chunks[chunk_size] = chunks
        if not has_ended:
            # The last chunk was cut by the end of the copy, and will be another.
            chunks = chunks[: -_core.ENCODED_CHUNK_SIZE]
        source = CopiedSource(self.path, self._copy, chunks, complete_lines or not has_ended)
        return source, has_ended
