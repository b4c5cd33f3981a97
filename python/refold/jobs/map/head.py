"""What the top of an input says: where its records start, its header, and their shape."""

import csv
import io
from typing import NamedTuple

from refold import _core, text
from refold.errors import RefoldError
from refold.inputs.pipes import Pipe
from refold.inputs.source import Source, disguise_of
from refold.jobs.map.request import Request

_BYTE_ORDER_MARK = b"\xef\xbb\xbf"
_DELIMITERS = b",\t;|"
_LONGEST = 16 << 20
# Lines in which a header is looked for, to explain why the first one is none.
_TITLE_LINES = 20


class Head(NamedTuple):
    shape: _core.Shape
    # The offset and the line of the first record.
    start: int = 0
    line: int = 1
    # With its line end. There is none without `--header`, in JSON Lines or in an empty input.
    header: bytes = b""
    delimiter: int | None = None
    # Under `--field`, the header with the new column.
    output_header: bytes = b""

    def require_like(self, first: "Head", path: str, first_path: str) -> None:
        if self.header.rstrip(b"\r\n") != first.header.rstrip(b"\r\n"):
            theirs, ours = (text.excerpt(head.header) for head in (first, self))
            raise RefoldError(
                f"{path} and {first_path} have different headers, and the output has one:\n"
                f"  {ours}\n  {theirs}"
            )


def read_head(given: Source | Pipe, request: Request) -> Head | None:
    """None for an input that holds nothing."""
    if not (request.header or request.field):
        return Head(_core.Shape.lines(None))
    top = b""
    while True:
        more = given.read(len(top), max(len(top), 1 << 16))
        top += more
        if head := _head(top, not more, given.path, request):
            return head
        if not more:
            return None
        if len(top) > _LONGEST:
            raise RefoldError(f"the header of {given.path} does not end in {text.size(_LONGEST)}")


def _head(top: bytes, is_all: bool, path: str, request: Request) -> Head | None:
    if disguise := disguise_of(top[:4]):
        raise RefoldError(
            f"{path} seems to be {disguise}. With a header or fields it must be UTF-8."
        )
    mark = len(_BYTE_ORDER_MARK) * top.startswith(_BYTE_ORDER_MARK)
    rest = top[mark:].lstrip(b"\r\n")
    if not rest.strip():
        return None
    if request.field and request.into and rest.lstrip().startswith(b"{"):
        return Head(_core.Shape.json_field(request.field, request.into, request.json), mark)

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
    field = request.field
    delimiter, header, names = max(
        candidates, key=lambda one: (bool(field and _places(field, one[2])), len(one[2]))
    )
    end = min(start + len(header), len(top))
    line = 1 + top[:start].count(b"\n") + header.count(b"\n")
    head = Head(_core.Shape.lines(delimiter), end, line, header, delimiter)
    return _with_field(head, names, rest, path, request) if field else head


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


def _with_field(head: Head, names: list[str], top: bytes, path: str, request: Request) -> Head:
    assert request.field
    assert request.into
    assert head.delimiter
    places = _places(request.field, names)
    if len(places) != 1:
        raise RefoldError(_no_column(request.field, names, bool(places), top, path))
    into = names.index(request.into) if request.into in names else len(names)
    if request.into == request.field:
        into = places[0]
    shape = _core.Shape.csv_field(head.delimiter, len(names), places[0], into, request.json)
    header = head.header
    if into == len(names):
        bare = header.rstrip(b"\r\n")
        csv.writer(added := io.StringIO(), delimiter=chr(head.delimiter)).writerow(
            ["", request.into]
        )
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
