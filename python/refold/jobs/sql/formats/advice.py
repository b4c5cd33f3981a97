"""What a user should know where DuckDB reads a file otherwise than a person would."""

import re
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from refold import _core
from refold.jobs.sql.duck import syntax
from refold.jobs.sql.formats.layout import Layout


class FirstValue(NamedTuple):
    """The first value of its form in a column."""

    form: str
    value: str
    where: str


def why_text(name: str, seen: Sequence[FirstValue], nulls: Sequence[str] | None) -> str:
    """For a column that a query needs as a number or a date. Only CSV has `nulls`."""
    odd = [one for one in seen if not re.fullmatch(r"1(\.1)?|2000-01-01", one.form)] or seen
    if not odd:
        return f"The column {name} is text because it has no values."
    _, value, where = next((one for one in odd if one.form == _core.TEXT_FORM), odd[0])
    remedy = "Convert it with TRY_CAST, replace or try_strptime."
    if nulls is not None and not re.search(r"\d", value):
        option = syntax.literal([*nulls, value])
        remedy = f"If that stands for a missing value, use read_csv(..., nullstr={option})."
    elif nulls is not None and re.fullmatch(r"-?\d+,(\d\d?|\d{4,})", value):
        remedy = "If that is a decimal comma, use read_csv(..., decimal_separator=',')."
    return f"The column {name} is text because of {value!r} in {where}. {remedy}"


def on_column(name: str, seen: Sequence[FirstValue], pattern: str, option: str) -> Iterator[str]:
    """`pattern` is the format that DuckDB has guessed for it, if any, in the place of `option`."""
    fields = [re.split(r"\D+", one.form.strip())[:2] for one in seen]
    is_certain = pattern.startswith(("%d", "%m")) and any("13" in pair for pair in fields)
    if seen and pattern and not pattern.startswith("%Y") and not is_certain:
        yield (
            f"the order of day, month and year in the column {name} is a guess: {pattern}. "
            f"Give read_csv a {option} to say which it is."
        )
    for _, value, where in seen[1:]:
        if re.fullmatch(r"(?i)\s*((grand |sub)?totals?|sum):?\s*", value):
            yield f"{where} seems to be a row of totals, and counts as a row like any other"


def on_layout(layout: Layout, path: str, options: Mapping[str, object]) -> Iterator[str]:
    unnamed = sum(bool(re.fullmatch(r"column\d+", name)) for name in layout.names)
    if layout.header and unnamed > max(1, len(layout.names) // 2) and "skip" not in options:
        yield f"the header of {path} is mostly empty. If it is a title, give read_csv a skip."
    if (
        "delim" not in options
        and layout.lead.count(layout.delimiter + " ") >= len(layout.names) - 1 > 0
    ):
        yield (
            f"the fields of {path} start with a space, which text keeps. "
            f"To drop it, give read_csv delim={syntax.literal(layout.delimiter + ' ')}."
        )
