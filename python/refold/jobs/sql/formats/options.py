"""The options of a table's reader that concern its values, in the core's terms."""

import re
from collections.abc import Callable, Mapping
from typing import Any

from refold.errors import RefoldError

# The core's `DateFormat`.
DateFormat = dict[str, Any]

_NUMERIC = re.compile(r"%-?([dmyY])([-/. \\])%-?([dmyY])\2%-?([dmyY])")
_ORDERS = ("ymd", "dmy", "mdy")


UNION_ADVICE = "union_by_name=true reads a column as NULL where a file lacks it."


def for_column(given: Any, name: str) -> Any:
    """The value of an option that may be given for all columns, or for some by their names."""
    if not isinstance(given, Mapping):
        return given
    return next((value for own, value in given.items() if own.lower() == name.lower()), None)


def texts_of(nulls: object) -> list[str]:
    texts: list[Any] = nulls if isinstance(nulls, list) else [nulls]
    if not all(isinstance(text, str) for text in texts):
        raise RefoldError(f"nullstr takes a text or a list of texts, not {nulls!r}")
    return texts


def date_format_of(pattern: object) -> DateFormat | None:
    """That of the three numbers with which a pattern such as `%d/%m/%Y %H:%M` starts."""
    if not (match := _NUMERIC.match(str(pattern))):
        return None
    letters = match[1] + match[3] + match[4]
    found = {"order": letters.lower(), "separator": match[2], "is_year_short": "y" in letters}
    return found if letters.lower() in _ORDERS else None


def is_native(pattern: str) -> bool:
    """Whether the core reads such dates. DuckDB's `strptime` reads any others."""
    is_numeric = _NUMERIC.fullmatch(pattern) and date_format_of(pattern)
    return bool(is_numeric) or pattern.lower() in ("", "auto", "iso")


def pattern_of(found: DateFormat) -> str:
    letters = found["order"] if found["is_year_short"] else found["order"].replace("y", "Y")
    return str(found["separator"]).join(f"%{letter}" for letter in letters)


def for_survey(given: Mapping[str, Any]) -> dict[str, Any]:
    """The core's `ValueOptions`, as far as a survey depends on them."""
    options = {
        "nulls": _by_column(given.get("nullstr"), texts_of),
        "quotes_hide_nulls": not given.get("allow_quoted_nulls", True),
    }
    if group := given.get("thousands"):
        point = _point(given) or ("," if group == "." else ".")
        if point == group:
            raise RefoldError("thousands and decimal_separator must differ")
        return options | {"notation": {"point": point, "group": group}}
    return options


def for_types(given: Mapping[str, Any]) -> dict[str, Any]:
    """The rest of them."""
    formats = _by_column(given.get("dateformat"), date_format_of)
    others = _by_column(given.get("timestampformat"), date_format_of)
    both = {"all": formats["all"] or others["all"], "each": others["each"] | formats["each"]}
    return {"point": _point(given), "date_formats": both}


def _point(given: Mapping[str, Any]) -> str | None:
    point: str | None = given.get("decimal_separator")
    if point not in (None, ".", ","):
        raise RefoldError(f"decimal_separator must be '.' or ',', not {point!r}")
    return point


def _by_column(given: object, convert: Callable[[object], Any]) -> dict[str, Any]:
    if not isinstance(given, Mapping):
        return {"all": None if given is None else convert(given), "each": {}}
    each = {name.lower(): convert(value) for name, value in given.items()}
    return {"all": None, "each": {name: one for name, one in each.items() if one is not None}}
