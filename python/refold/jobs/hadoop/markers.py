"""The sync markers of sequence files and of Pig's temporary files, which are drawn at random.

Each gets one that follows from its records, so a later job finds the same bytes for the same ones.
"""

import hashlib
import mmap
import os
from collections.abc import Mapping
from pathlib import Path
from typing import IO

_SEQUENCE, _OF_SEQUENCE, _OF_PIG = b"SEQ\x06", 16, "10"


def size_in(output: str, settings: Mapping[str, str]) -> int:
    """That of the marker with which each file in it starts. 0 unless it is Pig's own."""
    is_pigs = "pig.loads" in settings and output.startswith(f"{settings.get('pig.temp.dir')}/temp")
    is_plain = settings.get("pig.tmpfilecompression", "").lower() != "true"
    return int(settings.get("pig.interstorage.syncmarker.size", _OF_PIG)) * (is_pigs and is_plain)


def make_deterministic(file: IO[bytes], size: int) -> None:
    """`size` is that of Pig's marker."""
    top = os.pread(file.fileno(), len(_SEQUENCE), 0)
    if not (top if size else top == _SEQUENCE):
        return
    with mmap.mmap(file.fileno(), 0) as data:
        try:
            places, size = ([0], size) if size else ([_start_of_sync(data)], _OF_SEQUENCE)
        except IndexError:
            return
        if len(marker := data[places[0] : places[0] + size]) < size:
            return
        while (at := data.find(marker, places[-1] + size)) >= 0:
            places.append(at)
        for is_blank in (True, False):
            new = bytes(size) if is_blank else hashlib.sha256(data).digest()[:size]
            for at in places:
                data[at : at + size] = new


def remove(path: Path, size: int) -> None:
    """Of one of Pig's files, only the records are left."""
    if size and (data := path.read_bytes()):
        path.write_bytes(data.replace(data[:size], b""))


def _start_of_sync(data: mmap.mmap) -> int:
    def after_texts(at: int, count: int) -> int:
        for _ in range(count):
            extra = 0 if data[at] < 128 else 144 - data[at]
            at += 1 + extra + (int.from_bytes(data[at + 1 : at + 1 + extra]) if extra else data[at])
        return at

    flags = after_texts(4, 2)
    metadata = after_texts(flags + 2, data[flags])
    return after_texts(metadata + 4, 2 * int.from_bytes(data[metadata : metadata + 4]))
