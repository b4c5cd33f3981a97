"""The sync markers of sequence files and of Pig's temporary files, which are drawn at random.

Each gets one that follows from its records, so a later job finds the same bytes for the same ones.
"""

import hashlib
import mmap
import os
from collections.abc import Mapping
from pathlib import Path
from typing import IO

_SEQUENCE_MAGIC = b"SEQ\x06"
_SEQUENCE_MARKER_SIZE, _PIG_MARKER_SIZE = 16, 10


def size_in(output: str, settings: Mapping[str, str]) -> int:
    """The size of the marker that starts each of Pig's temporary files. 0 for any other output."""
    is_pigs = "pig.loads" in settings and output.startswith(f"{settings.get('pig.temp.dir')}/temp")
    is_plain = settings.get("pig.tmpfilecompression", "").lower() != "true"
    size = settings.get("pig.interstorage.syncmarker.size", _PIG_MARKER_SIZE)
    return int(size) if is_pigs and is_plain else 0


def make_deterministic(file: IO[bytes], pig_size: int) -> None:
    """Replace each of a file's markers with a hash of the rest. `pig_size` is from `size_in`."""
    top = os.pread(file.fileno(), len(_SEQUENCE_MAGIC), 0)
    if not top or not (pig_size or top == _SEQUENCE_MAGIC):
        return
    size = pig_size or _SEQUENCE_MARKER_SIZE
    with mmap.mmap(file.fileno(), 0) as data:
        try:
            places = [0 if pig_size else _start_of_sync(data)]
        except IndexError:
            return
        if len(marker := data[places[0] : places[0] + size]) < size:
            return
        while (at := data.find(marker, places[-1] + size)) >= 0:
            places.append(at)
        for at in places:
            data[at : at + size] = bytes(size)
        marker = hashlib.sha256(data).digest()[:size]
        for at in places:
            data[at : at + size] = marker


def remove(path: Path, size: int) -> None:
    """Of one of Pig's files, only the records are left."""
    if size and (data := path.read_bytes()):
        path.write_bytes(data.replace(data[:size], b""))


def _start_of_sync(data: mmap.mmap) -> int:
    """Where a sequence file's header ends: after two class names, flags, a codec and metadata."""

    def after_texts(at: int, count: int) -> int:
        for _ in range(count):
            extra = 0 if data[at] < 128 else 144 - data[at]
            at += 1 + extra + (int.from_bytes(data[at + 1 : at + 1 + extra]) if extra else data[at])
        return at

    flags = after_texts(4, 2)
    metadata = after_texts(flags + 2, data[flags])
    return after_texts(metadata + 4, 2 * int.from_bytes(data[metadata : metadata + 4]))
