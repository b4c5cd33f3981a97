"""A fold's input: the protocol, and the plain kind, whose splits `map` gets as bytes."""

from codecs import BOM_UTF8
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Protocol

from refold import text
from refold.errors import RefoldError
from refold.inputs import quoted
from refold.inputs.head import context_of, header_in, read_head
from refold.inputs.place import Found
from refold.inputs.source import Piece
from refold.inputs.tree import Node, Split, file_tree, tree_over
from refold.probe.sample import like_the_first
from refold.run.run import Run


class FoldInput(Protocol):
    """A fold's scanned files."""

    # None if there is nothing to read.
    root: Node | None
    spans_files: bool
    # In the user's words and with digests, what the data depends on beside its split.
    parts: Mapping[str, str]
    # The task that gives a split's data.
    data_of: Callable[[Split[Any]], bytes]
    # The trees from which the probe takes its sample.
    sampled: Sequence[Node]

    def records_in(self, piece: Any, /) -> list[bytes]: ...

    def data_of_records(self, context: bytes, records: Sequence[bytes], /) -> bytes: ...


class LineInput:
    """Files whose data is whole lines, or with a `header` whole records after that."""

    def __init__(self, files: Sequence[Found], run: Run, header: bool | int) -> None:
        sources = run.scanner.scan(files).sources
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
        self.spans_files = len(headers) == 1 and not any(one.ends_in_mid_line() for one in sources)
        self.root, self._heads = tree_over(trees), heads
        self.sampled: Sequence[Node] = like_the_first(trees, heads.values())
        self.parts: Mapping[str, str] = {}
        self.data_of: Callable[[Split[Any]], bytes] = _data_of

    def records_in(self, piece: Piece) -> list[bytes]:
        return quoted.records_in(piece, self._heads[piece.source])

    def data_of_records(self, context: bytes, records: Sequence[bytes]) -> bytes:
        return b"".join([header_in(context), *records])


def _data_of(split: Sequence[Piece]) -> bytes:
    bodies = [_records(piece) for piece in split]
    header = context_of(split[0])[1] if split else b""
    return b"".join([header, *bodies] if header else bodies)


def _records(piece: Piece) -> bytes:
    data, start = piece.read(), context_of(piece)[0]
    if not (start or piece.offset):
        return data.removeprefix(BOM_UTF8)
    return data[max(0, start - piece.offset) :]


def splits_within_files(node: Node, limit: int) -> list[Node]:
    halves = node.halves() if node.size > limit or not node.piece else ()
    return [one for half in halves for one in splits_within_files(half, limit)] or [node]


def subject_of(split: Sequence[Any]) -> str:
    described = text.some([piece.describe() for piece in split], most=10)
    return f"by map on {described or 'an input that holds nothing'}"
