"""A table's head: its first records, as files of their own. The rest is not even scanned."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from refold import _core
from refold.cache.scratch import Scratch
from refold.cache.stamp import Observation
from refold.inputs.chunks import Chunks
from refold.inputs.layout import encoded, sniff
from refold.inputs.place import Found
from refold.inputs.source import Source, open_input, top_of
from refold.options import Options

_SIZES = 1 << 20, 8 << 20, 64 << 20


class HeadSource(Source):
    """The first records of a file, which lie in a copy."""

    def __init__(self, found: Found, records: bytes, path: str, options: Options) -> None:
        with open(path, "w+b") as file:
            file.write(records)
            file.flush()
            chunks = Chunks.of(_core.scan_plain(file, len(records), options.chunk_size, b"", 1))
        observed = Observation(found.stamp, False, len(records))
        is_unfinished = options.complete_lines
        super().__init__(found, observed, records[:4], chunks, is_unfinished, path)
        self._codec, self._needs_copy = None, False

    def location(self) -> str:
        return self._copy


def heads_of(
    files: Sequence[Found], given: Mapping[str, Any], scratch: Scratch, options: Options
) -> Iterator[list[Source]]:
    """Ever larger ones, while they are less than the table. `given` are the `SniffOptions`."""
    for size in _SIZES:
        heads: list[bytes] = []
        for found in files:
            with open_input(found.path) as file:
                heads.append(top := top_of(found, file, size))
            if len(top) == size:
                layout = sniff(lambda most: top[:most], given).layout
                heads[-1] = _core.table_head(top, encoded(layout)) or b""
            if sum(map(len, heads)) >= size // 2 or len(top) == size:
                break
        if not heads or (len(top) < size and len(heads) == len(files)):
            return
        if heads[-1]:
            pairs = zip(files, heads, strict=False)
            yield [HeadSource(found, head, scratch.new_path(), options) for found, head in pairs]
