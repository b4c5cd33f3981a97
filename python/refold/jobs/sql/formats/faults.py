"""What a user hears of records that cannot be read, or that were left out."""

from collections.abc import Iterator

from refold import text
from refold.errors import RefoldError
from refold.inputs.layout import Layout, Problem
from refold.jobs.sql.formats.doubts import ENCODING_ADVICE
from refold.jobs.sql.formats.findings import Findings

_NO_QUOTES = "Correct it, or give quote='' if quotes are plain text in this file."
_PLAIN_FAULTS = {
    "open_quote": ("a quote is not closed", _NO_QUOTES),
    "text_after_quote": ("text follows a closing quote", _NO_QUOTES),
    "header": (
        "it may be the header, or a row with an odd value",
        "Give header=true or header=false.",
    ),
    "too_long": (
        "a record is longer than 256 MiB",
        "If a quote is not closed here, correct it or give quote=''. "
        "Otherwise give a max_line_size, or for JSON a maximum_object_size, that holds it.",
    ),
    "too_deep": ("it is nested more than 100 levels deep", "Give a maximum_depth."),
    "too_many_keys": (
        "the table has more than 100,000 different keys",
        "Give a maximum_depth, or name the columns that you need in columns=.",
    ),
    "value": (
        "a value is not of its column's type",
        "Correct it, or give the column another type.",
    ),
}
# By event, what was done with those records.
_EVENTS = {
    "delimiters": ("row", "of nothing but delimiters", "left out"),
    "header": ("row", "like the header", "left out"),
    "ignored": ("record", "with faults", "ignored, as ignore_errors allows"),
    "no_request": ("line", "that refold cannot parse", "kept with NULL in all columns but line"),
    "no_time": ("line", "whose time refold cannot parse", "kept with NULL in ts"),
}


def refusal(where: str, problem: Problem, layout: Layout, findings: Findings | None) -> RefoldError:
    kind, detail = problem["fault"]["kind"], problem["fault"].get("detail")
    if kind == "fields":
        what, advice = _on_fields(detail, problem["record"]["text"], layout, findings)
    elif kind == "encoding":
        what, advice = f"it is not valid {layout['encoding'] or 'UTF-8'}", ENCODING_ADVICE
    elif kind == "json":
        what, advice = f"it is not valid JSON ({detail})", _on_json(layout)
    elif kind == "later_header":
        what = "it seems to be a header, and other rows stand above it"
        advice = f"Give skip={detail} if the table starts here, or skip=0 if those are its rows."
    elif kind == "duplicate_key":
        what = f"an object has the key {detail!r} twice"
        advice = "Correct it, or give ignore_errors=true to take the first."
    else:
        what, advice = _PLAIN_FAULTS[kind]
    excerpt = text.escaped(problem["record"]["text"])
    return RefoldError("\n".join([f"{where}: {what}", *[f"  {excerpt}"] * bool(excerpt), advice]))


def _on_fields(count: int, line: str, layout: Layout, found: Findings | None) -> tuple[str, str]:
    width = len(layout["names"]) + layout["trailing"]
    what = f"it has {text.counted(count, 'field')}, where the table has {width}"
    ragged = found.events["ragged"]["count"] if found else 1
    if ragged > 1:
        what += f", and it is the first of {ragged:,} such rows"
    if line.startswith("#"):
        return what, "If such lines are comments, give comment='#'."
    if count > width and f"{layout['delimiter']}'" in layout["delimiter"] + line:
        return what, "If ' quotes a field here, give quote=''''. Otherwise correct the row."
    advice = "Correct it, or give null_padding=true to fill it up with NULLs."
    if count > width:
        advice = "Correct it, as by putting a value with a delimiter in quotes."
    if found and ragged > found.records:
        wider = " null_padding=true adds the columns that they need." * (count > width)
        return what, f"Most rows are like it, so delim or skip may be needed.{wider}"
    # Rows in another encoding are good rows, and that option would take them too.
    doubts = (doubt for column in (found.columns if found else ()) for doubt in column["doubts"])
    if ragged > 10 or any(doubt["kind"] == "encoding" for doubt in doubts):
        return what, advice
    return (
        what,
        f"{advice} ignore_errors=true leaves out only {'this row' if ragged == 1 else 'those'}.",
    )


def _on_json(layout: Layout) -> str:
    if layout["shape"] == "lines":
        return (
            "Correct it. If the last line is still being written, give --complete-lines. "
            "ignore_errors=true reads such lines as NULLs."
        )
    return "Correct it. If the file has a value on each line, give format='newline_delimited'."


def warnings(findings: Findings) -> Iterator[str]:
    for event, (noun, which, fate) in _EVENTS.items():
        if tally := findings.events.get(event):
            count, where = tally["count"], findings.where(tally["first"])
            place = f"was {fate}: {where}" if count == 1 else f"were {fate}, the first in {where}"
            yield f"{text.counted(count, noun)} {which} {place}"
    # More of them are one kind of row among others.
    if (totals := findings.events.get("totals")) and totals["count"] <= len(findings.paths):
        where = findings.where(totals["first"])
        yield f"{where} seems to be a row of totals, and counts like any other"
