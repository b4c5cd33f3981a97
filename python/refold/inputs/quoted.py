"""Keeps the records of a table whole, for jobs that get a file's bytes by splits.

A line break within quotes ends no record. That holds for any file with a header, and for one that
is named `.csv` or `.tsv`.
"""

import re
from codecs import BOM_UTF8
from collections.abc import Mapping

from refold.errors import InputChangedError, RefoldError
from refold.inputs.head import Head, read_head
from refold.inputs.records import Marking
from refold.inputs.source import CODECS, Piece, Source

_TABLE = re.compile(rf"\.[ct]sv({'|'.join(map(re.escape, CODECS))})?\Z", re.IGNORECASE)


def markings(heads: Mapping[Source, Head]) -> list[Marking]:
    """What it takes for no split of these files to end within quotes."""
    parted = (source for source in heads if source.may_part_records())
    return [one for source in parted for one in _quoting(heads[source], source).markings(source)]


def records_in(piece: Piece, head: Head) -> list[bytes]:
    """Those after the header, each with a line end."""
    data = piece.read()[max(0, head.start - piece.offset) :]
    data = data if piece.offset else data.removeprefix(BOM_UTF8)
    lines = [line + b"\n" for line in data.removesuffix(b"\n").split(b"\n")] if data else []
    if b'"' not in data or not (head := _quoting(head, piece.source)).layout:
        return lines
    records: list[bytes] = []
    begun: list[bytes] = []
    for line in lines:
        begun.append(line)
        if (len(begun) == 1 or b'"' in line) and head.shape.whole(record := b"".join(begun), 1)[1]:
            records.append(record)
            begun = []
    return [*records, b"".join(begun)] if begun else records


def _quoting(head: Head, source: Source) -> Head:
    """The same head, with a layout if the file is a table."""
    if head.layout or not _TABLE.search(source.path):
        return head
    try:
        found = read_head(source, has_header=True)
    except InputChangedError:
        raise
    except RefoldError:
        # It is no table that refold can read, and the job gets it by lines.
        return head
    return head._replace(shape=found.shape, layout=found.layout) if found else head
