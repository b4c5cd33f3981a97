"""From a fold's files to their tree, and from a split to the bytes that `map` gets."""

from codecs import BOM_UTF8
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from refold import text
from refold.errors import RefoldError
from refold.inputs import quoted
from refold.inputs.head import Head, context_of, read_head
from refold.inputs.source import Piece, Source
from refold.inputs.tree import Node, file_tree, tree_over
from refold.run.run import Run


class FoldInput(NamedTuple):
    """A fold's scanned files."""

    # None if there is nothing to read.
    root: Node | None
    files: Sequence[Node]
    spans_files: bool
    heads: Mapping[Source, Head]

    def records_in(self, piece: Piece) -> list[bytes]:
        return quoted.records_in(piece, self.heads[piece.source])


def input_of(sources: Sequence[Source], header: bool | int, run: Run) -> FoldInput:
    heads, above = {}, None if isinstance(header, bool) else max(0, header - 1)
    for source in sources:
        if source.size and (head := read_head(source, bool(header), above=above)):
            heads[source] = head
            if head.warning:
                run.report.warn_of_input(head.warning)
        elif source.size and header > 1:
            raise RefoldError(f"{source.path} has no header in line {header}")
    run.scanner.mark_records(quoted.markings(heads))
    trees = [file_tree(source, head.context) for source, head in heads.items()]
    headers = {head.header for head in heads.values()}
    # A last line without an end would run into the next file's first.
    is_joinable = len(headers) == 1 and not any(one.ends_in_mid_line() for one in sources)
    return FoldInput(tree_over(trees), trees, is_joinable, heads)


def data_of(split: Sequence[Piece]) -> bytes:
    bodies = [_records(piece) for piece in split]
    header = context_of(split[0])[1] if split else b""
    return b"".join([header, *bodies] if header else bodies)


def _records(piece: Piece) -> bytes:
    data, start = piece.read(), context_of(piece)[0]
    if not (start or piece.offset):
        return data.removeprefix(BOM_UTF8)
    return data[max(0, start - piece.offset) :]


def subject_of(split: Sequence[Piece]) -> str:
    described = text.some([piece.describe() for piece in split], most=10)
    return f"by map on {described or 'an input that holds nothing'}"
