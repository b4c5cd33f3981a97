"""Hashes new Parquet files while DuckDB loads, when a core is idle.

Nothing has parsed the script by then. So the files are those that it quotes, and the columns those
that it has as words. A wrong guess costs only that core's time.
"""

import contextlib
import glob
import itertools
import os
import re
import threading
from collections.abc import Iterator, Sequence, Set

from refold import _core
from refold.cache.entry import Entry
from refold.cache.stamp import Observation, Stamp, tokens_of
from refold.cache.store import Cache
from refold.jobs.sql.formats.parquet.facts import FileFacts, PlainDataKind

# By a file's token and some of its columns, the digests of its first row groups.
_DIGESTS = PlainDataKind("hashed ahead")
SMALLEST = 8 << 20
_MOST_FILES = 1000
# It looks whether to stop after about so many of a file's bytes.
_STRIDE = 64 << 20


def entry_of(cache: Cache, token: str, positions: Sequence[int]) -> Entry[list[bytes]]:
    return cache.entry(_DIGESTS, token, [*positions])


@contextlib.contextmanager
def hashing_ahead(script: str, cache: Cache) -> Iterator[None]:
    """Until the block ends."""
    words, ended = {*re.findall(r"\w+", script.lower())}, threading.Event()

    def hash_all() -> None:
        # The query meets the same fault, if it reads that file.
        with contextlib.suppress(Exception):
            for path in _new_files(script, cache):
                if not ended.is_set():
                    _hash(path, words, cache, ended)

    (thread := threading.Thread(target=hash_all)).start()
    try:
        yield
    finally:
        ended.set()
        thread.join()


def _new_files(script: str, cache: Cache) -> list[str]:
    patterns = re.findall(r"'([^':]*\.parquet)'", script)
    # In a table of many files, a listing would take longer than what it saves.
    each = (glob.iglob(one) for one in patterns if not glob.has_magic(os.path.dirname(one)))
    paths = [*itertools.islice(itertools.chain.from_iterable(each), _MOST_FILES)]
    if len(paths) == _MOST_FILES:
        return []
    pairs = zip(paths, Stamp.each(paths), strict=True)
    large = {path: stamp for path, stamp in pairs if stamp and stamp.size >= SMALLEST}
    known = FileFacts(cache, None, "head", tokens := tokens_of(large, large.values())).known
    return [path for path, token in zip(large, tokens, strict=True) if token not in known]


def _hash(path: str, words: Set[str], cache: Cache, ended: threading.Event) -> None:
    with open(path, "rb") as file:
        observed = Observation.take(file)
        end = observed.size - 8
        length = int.from_bytes(os.pread(file.fileno(), 4, end), "little")
        footer = _core.ParquetFooter(os.pread(file.fileno(), length, end - length), end - length)
        positions = [at for at, (name, *_) in enumerate(footer.fields()) if name.lower() in words]
        count, digests = len(footer.rows()), list[bytes]()
        step = max(1, count * _STRIDE // observed.size)
        while len(digests) < count and not ended.is_set():
            digests += footer.digests(file, range(count)[len(digests) :][:step], positions)
        if observed.proves(Stamp.of(file.fileno())):
            [token] = tokens_of([path], [observed.stamp])
            entry_of(cache, token, positions).save(digests)
