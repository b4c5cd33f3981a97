"""What the top of an input says: where its records start, its header, and their shape."""

import csv
import io
import itertools
import types
from codecs import BOM_UTF8
from typing import NamedTuple

from refold import _core, text
from refold.errors import RefoldError
from refold.inputs.pipes import Pipe
from refold.inputs.records import Marking
from refold.inputs.source import Piece, Source, disguise_of

_DELIMITERS = b",\t;|"
_LONGEST = 16 << 20
# Lines in which a header is looked for, to explain why the first one is none.
_TITLE_LINES = 20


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
    delimiter: int | None = None
    # Under `--field`, the header with the new column.
    output_header: bytes = b""

    @property
    def context(self) -> bytes:
        """For the file's tree. `context_of` reads it."""
        return context_for(self.start, self.header)

    def markings(self, source: Source) -> list[Marking]:
        """What it takes for no split to end within quotes."""
        if not self.delimiter:
            return []
        quoting = {"delimiter": chr(self.delimiter), "quote": '"', "escape": '"'}
        unused = {"comment": "", "names": [], "crlf": False, "pad": False, "drop": False}
        layout = types.SimpleNamespace(**quoting, **unused, preamble=self.start)
        return [Marking(source, layout, quoting)]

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
    given: Source | Pipe, has_header: bool, field: Field | None = None, above: int = 0
) -> Head | None:
    """None for an input that holds nothing. The lines `above` the header become part of it."""
    if not (has_header or field):
        return LINES
    top = b""
    while True:
        more = given.read(len(top), max(len(top), 1 << 16))
        top += more
        *title, rest = top.split(b"\n", above)
        if len(title) == above and (head := _head(rest, not more, given.path, field)):
            if not above:
                return head
            end = len(top) - len(rest) + head.start
            whole = top[:end].removeprefix(BOM_UTF8).removesuffix(b"\n") + b"\n"
            return head._replace(start=end, line=head.line + above, header=whole)
        if not more:
            return None
        if len(top) > _LONGEST:
            raise RefoldError(f"the header of {given.path} does not end in {text.size(_LONGEST)}")


def _head(top: bytes, is_all: bool, path: str, field: Field | None) -> Head | None:
    if disguise := disguise_of(top[:4]):
        raise RefoldError(
            f"{path} seems to be {disguise}. With a header or fields it must be UTF-8."
        )
    mark = len(BOM_UTF8) * top.startswith(BOM_UTF8)
    rest = top[mark:].lstrip(b"\r\n")
    if not rest.strip():
        return None
    if field and rest.lstrip().startswith(b"{"):
        return Head(_core.Shape.json_field(*field), mark)

    start, rest = len(top) - len(rest), rest + b"\n" * is_all
    candidates = []
    for delimiter in _DELIMITERS:
        if header := rest[: _core.Shape.lines(delimiter).whole(rest, 1)[0]]:
            candidates.append((delimiter, header, _names(header, delimiter, path)))
    # Under another delimiter a quoted line break ends the header too soon.
    if len(candidates) < len(_DELIMITERS) and not is_all and len(top) < 1 << 16:
        return None
    if not candidates:
        if is_all:
            raise RefoldError(f"{path}, line 1: a quote is not closed")
        return None

    def fit(delimiter: int, _header: bytes, names: list[str]) -> tuple[bool, bool, int]:
        is_even = len(names) > 1 and {*map(len, filter(None, _rows(rest, delimiter)))} == {
            len(names)
        }
        return bool(field and _places(field.name, names)), is_even, len(names)

    delimiter, header, names = max(candidates, key=lambda one: fit(*one))
    end = min(start + len(header), len(top))
    line = 1 + top[:start].count(b"\n") + header.count(b"\n")
    head = Head(_core.Shape.lines(delimiter), end, line, header, delimiter)
    return _with_field(head, names, rest, path, field) if field else head


def _rows(top: bytes, delimiter: int) -> list[list[str]]:
    """The first few, without the last, which may be cut short."""
    lines = top[: 1 << 16].decode("utf-8-sig", "replace").replace("\r", "").split("\n")
    rows = csv.reader((line + "\n" for line in lines), delimiter=chr(delimiter))
    return [*itertools.islice(rows, 2 * _TITLE_LINES)][:-1]


def title_lines(source: Source) -> int:
    """How many lines seem to stand above the header, each narrower than the table below."""
    top, guesses = source.first_chunk(), []
    for delimiter in _DELIMITERS:
        rows = _rows(top, delimiter)
        width = next((len(row) for row in reversed(rows) if row), 0)
        above = next((at for at, row in enumerate(rows) if _may_name(row, width)), len(rows))
        widths = [len(row) for row in rows[above:] if row]
        if len(widths) > 1 and set(widths) == {width}:
            guesses.append(above * any(cell.strip() for row in rows[:above] for cell in row))
    # Rows with a decimal comma seem to be a table too, which starts below the real header.
    return min(guesses, default=0)


def _may_name(row: list[str], width: int) -> bool:
    """A title is padded on its right, and pandas leaves the first name empty."""
    return len(row) == width > 1 and any(cell.strip() for cell in row[1:])


def _names(header: bytes, delimiter: int, path: str) -> list[str]:
    spelt = header.decode(errors="surrogateescape")
    rows = csv.reader(io.StringIO(spelt, newline=""), delimiter=chr(delimiter))
    try:
        names = next(rows)
        if not any(rows):
            return names
    except csv.Error as error:
        raise RefoldError(f"{path}: the first line is no header ({error})") from None
    raise RefoldError(f"the lines of {path} end in a lone CR. Save it with LF or CRLF.")


def _places(name: str, names: list[str]) -> list[int]:
    """Letter case and spaces around a name count only where they tell columns apart."""
    exact = [at for at, other in enumerate(names) if other == name]
    bare = name.strip().casefold()
    return exact or [at for at, other in enumerate(names) if other.strip(' "').casefold() == bare]


def _with_field(head: Head, names: list[str], top: bytes, path: str, field: Field) -> Head:
    assert head.delimiter
    places = _places(field.name, names)
    if len(places) != 1:
        raise RefoldError(_no_column(field.name, names, bool(places), top, path))
    into = names.index(field.into) if field.into in names else len(names)
    if field.into == field.name:
        into = places[0]
    shape = _core.Shape.csv_field(head.delimiter, len(names), places[0], into, field.json)
    header = head.header
    if into == len(names):
        bare = header.rstrip(b"\r\n")
        csv.writer(added := io.StringIO(), delimiter=chr(head.delimiter)).writerow(["", field.into])
        name = added.getvalue().removesuffix("\r\n").encode(errors="surrogateescape")
        header = bare + name + header[len(bare) :]
    return head._replace(shape=shape, output_header=header)


def _no_column(field: str, names: list[str], is_ambiguous: bool, top: bytes, path: str) -> str:
    if is_ambiguous:
        return f"{path} has several columns named {field}"
    if top.startswith(b"["):
        return f"{path} seems to be one JSON array. Make JSON Lines of it with: jq -c '.[]'"
    shown = text.some([text.printable(name[:80]) for name in names], most=20)
    message = f"{path} has no column {field}. Its first line has: {shown}"
    lines = top.decode(errors="replace").split("\n", _TITLE_LINES)[1:-1]
    for above, line in enumerate(lines, start=1):
        if any(_places(field, line.strip().split(chr(one))) for one in _DELIMITERS):
            return (
                f"{message}\nThe header seems to have {text.counted(above, 'line')} above it, "
                f"which `tail -n +{above + 1}` leaves out."
            )
    return message
