"""A shuffle file: one task's pairs, bucket after bucket, and a table with each bucket's digest.

Invariant: a bucket's bytes depend on its own pairs alone. So an edit changes only the digests of
the buckets that its keys fall in, and the next stage reuses all the rest.
"""

import array
import functools
import itertools
import os
import resource
import tempfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import IO, Any, NamedTuple

from refold._core import digest
from refold.functions import values

Pair = tuple[Any, Any]
Route = Callable[[Sequence[Any]], Iterable[int]]

DIGEST_SIZE = 16
_LENGTH_SIZE = 8
_AT_A_TIME = 2048
# A task holds at most one block of pairs for each bucket.
_FIRST_BLOCK, _BLOCK_BYTES = 256, 64 << 10
_IN_MEMORY = 32 << 20
_OPEN_FILES = min(4096, resource.getrlimit(resource.RLIMIT_NOFILE)[0] // 2)


class BucketTable(NamedTuple):
    """The digest and the offset of each bucket in a shuffle file."""

    # Those of empty buckets are zeros.
    digests: bytes
    # Where each bucket starts, and where the last ends.
    offsets: Sequence[int]

    @classmethod
    def of(cls, file: IO[bytes], count: int) -> "BucketTable":
        size = table_size(count)
        data = os.pread(file.fileno(), size, os.fstat(file.fileno()).st_size - size)
        return cls(data[: count * DIGEST_SIZE], array.array("Q", data[count * DIGEST_SIZE :]))


def table_size(count: int) -> int:
    return count * DIGEST_SIZE + (count + 1) * _LENGTH_SIZE


def block_of(pairs: Sequence[object]) -> bytes:
    data = values.dumps(pairs)
    return len(data).to_bytes(_LENGTH_SIZE, "little") + data


def blocks_in(file: IO[bytes], start: int, end: int) -> Iterator[bytes]:
    """Each is a pickled list."""
    while start < end:
        size = int.from_bytes(os.pread(file.fileno(), _LENGTH_SIZE, start), "little")
        yield os.pread(file.fileno(), size, start + _LENGTH_SIZE)
        start += _LENGTH_SIZE + size


@functools.lru_cache(maxsize=_OPEN_FILES)
def opened(path: str, count: int) -> tuple[IO[bytes], Sequence[int]]:
    """Every task of a stage reads every file, and under the tracer each `open` is slow."""
    file = open(path, "rb", buffering=0)  # noqa: SIM115
    return file, BucketTable.of(file, count).offsets


def write(pairs: Iterable[Pair], route: Route, count: int, out: str) -> None:
    with tempfile.SpooledTemporaryFile(_IN_MEMORY, dir=os.path.dirname(out)) as spool:
        blocks = _Blocks(count, spool)
        rest, held = iter(pairs), blocks.held
        while batch := list(itertools.islice(rest, _AT_A_TIME)):
            for bucket, pair in zip(route([pair[0] for pair in batch]), batch, strict=True):
                held[bucket].append(pair)
            blocks.cut(is_last=False)
        blocks.cut(is_last=True)
        with open(out, "wb") as file:
            blocks.arrange(file)


class _Blocks:
    """The blocks of a shuffle file that is being written."""

    def __init__(self, count: int, spool: IO[bytes]) -> None:
        self.held: list[list[Pair]] = [[] for _ in range(count)]
        self._spool = spool
        self._wanted = [_FIRST_BLOCK] * count
        self._spans: list[list[tuple[int, int]]] = [[] for _ in range(count)]
        self._digests = [bytes(DIGEST_SIZE)] * count

    def cut(self, is_last: bool) -> None:
        wanted = self._wanted
        for at, held in enumerate(self.held):
            while len(held) >= wanted[at] or (is_last and held):
                block = block_of(held[: wanted[at]])
                del held[: wanted[at]]
                wanted[at] = values.next_count(wanted[at], len(block), _BLOCK_BYTES)
                self._spans[at].append((self._spool.tell(), self._spool.write(block)))
                self._digests[at] = digest(self._digests[at], block)[:DIGEST_SIZE]

    def arrange(self, file: IO[bytes]) -> None:
        for start, size in itertools.chain.from_iterable(self._spans):
            self._spool.seek(start)
            file.write(self._spool.read(size))
        sizes = (sum(size for _, size in spans) for spans in self._spans)
        file.write(b"".join(self._digests))
        file.write(array.array("Q", itertools.accumulate(sizes, initial=0)))
