"""What the top of an input says: where its records start, its header, and their shape."""

import csv
import io
from codecs import BOM_UTF8
from typing import NamedTuple

from refold import _core, text
from refold.errors import RefoldError
from refold.inputs.layout import Layout, Sniffed, encoded, sniff
from refold.inputs.pipes import Pipe
from refold.inputs.records import Marking
from refold.inputs.source import Piece, Source, disguise_of

_LONGEST = 16 << 20


class Field(NamedTuple):
    """What `--field`, `--into` and `--json` say."""

    name: str
    into: str
    json: bool


class Head(NamedTuple):
    """The top of one input."""

    shape: _core.Shape
    # The offset and the line of the first record.
    start: int = 0
    line: int = 1
    # With its line end. There is none without `--header`, in JSON Lines or in an empty input.
    header: bytes = b""
    layout: Layout | None = None
    # Under `--field`, the header with the new column.
    output_header: bytes = b""
    # A sentence on the lines above the header, if some were passed over that hold text.
    warning: str | None = None

    @property
    def context(self) -> bytes:
        """For the file's tree. `context_of` reads it."""
        return context_for(self.start, self.header)

    def markings(self, source: Source) -> list[Marking]:
        """What it takes for no split to end within quotes."""
        return [Marking(source, self.layout)] if self.layout else []

    def require_like(self, first: "Head", path: str, first_path: str) -> None:
        if self.header.rstrip(b"\r\n") != first.header.rstrip(b"\r\n"):
            theirs, ours = (text.excerpt(head.header) for head in (first, self))
            raise RefoldError(
                f"{path} and {first_path} have different headers, and the output has one:\n"
                f"  {ours}\n  {theirs}"
            )


# That of an input with no header.
LINES = Head(_core.Shape.lines(None))


def context_for(start: int, header: bytes) -> bytes:
    return b"%d %b" % (start, header)


def header_in(context: bytes) -> bytes:
    return context.partition(b" ")[2]


def context_of(piece: Piece) -> tuple[int, bytes]:
    """The offset of the first record in its file, and the header."""
    start, _, header = piece.context.partition(b" ")
    return int(start), header


def read_head(
    given: Source | Pipe, has_header: bool, field: Field | None = None, above: int | None = None
) -> Head | None:
    """None for an input that holds nothing. So many lines `above` the header become part of it.

    Without that number, any titles are found and passed over.
    """
    if not (has_header or field):
        return LINES
    first = given.read(0, 1 << 16)
    if disguise := disguise_of(first[:4]):
        raise RefoldError(
            f"{given.path} seems to be {disguise}. With a header or fields it must be UTF-8."
        )
    mark = len(BOM_UTF8) * first.startswith(BOM_UTF8)
    if field and first[mark:].lstrip().startswith(b"{"):
        return Head(_core.Shape.json_field(*field), mark)

    layout, top, *_, size = _sniffed(given, above)
    if not layout["names"]:
        return None
    start, end = (mark + at for at in top["span"])
    header = given.top(size)[mark if above else start : end].removesuffix(b"\n") + b"\n"
    head = Head(_core.Shape.lines(encoded(layout)), end, layout["lead"] + 1, header, layout)
    if top["title"]:
        lines = text.counted(top["skip"], "line")
        warning = f"passed over {lines} above the header of {given.path}, from {top['title']!r} on"
        head = head._replace(warning=warning)
    return _with_field(head, layout, top["cells"], given.path, field) if field else head


def _sniffed(given: Source | Pipe, above: int | None) -> Sniffed:
    def top(size: int) -> bytes:
        if size > _LONGEST * 2:
            raise RefoldError(f"the header of {given.path} does not end in {text.size(_LONGEST)}")
        return given.top(size)

    found = sniff(top, {"format": "csv", "header": True, "skip": above})
    if found.layout["ends_in_cr"]:
        raise RefoldError(f"the lines of {given.path} end in a lone CR. Save it with LF or CRLF.")
    if found.problem and found.problem["fault"]["kind"] == "open_quote":
        raise RefoldError(f"{given.path}, line {found.top['skip'] + 1}: a quote is not closed")
    # A second column needs one.
    return found._replace(layout=found.layout | {"delimiter": found.layout["delimiter"] or ","})


def _places(name: str, names: list[str]) -> list[int]:
    """Letter case and spaces around a name count only where they tell columns apart."""
    exact = [at for at, other in enumerate(names) if other == name]
    bare = name.strip().casefold()
    return exact or [at for at, other in enumerate(names) if other.strip(' "').casefold() == bare]


def _with_field(head: Head, layout: Layout, names: list[str], path: str, field: Field) -> Head:
    places = _places(field.name, names)
    if len(places) != 1:
        raise RefoldError(_no_column(field.name, names, bool(places), path))
    into = names.index(field.into) if field.into in names else len(names)
    if field.into == field.name:
        into = places[0]
    shape = _core.Shape.csv_field(encoded(layout), len(names), places[0], into, field.json)
    header = head.header
    if into == len(names):
        bare = header.rstrip(b"\r\n")
        csv.writer(added := io.StringIO(), delimiter=layout["delimiter"]).writerow(["", field.into])
        name = added.getvalue().removesuffix("\r\n").encode(errors="surrogateescape")
        header = bare + name + header[len(bare) :]
    return head._replace(shape=shape, output_header=header)


def _no_column(field: str, names: list[str], is_ambiguous: bool, path: str) -> str:
    if is_ambiguous:
        return f"{path} has several columns named {field}"
    if names[0].startswith("["):
        return f"{path} seems to be one JSON array. Make JSON Lines of it with: jq -c '.[]'"
    shown = text.some([text.printable(name[:80]) for name in names], most=20)
    return f"{path} has no column {field}. Its header has: {shown}"
