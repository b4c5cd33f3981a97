"""Doubts: values that refold cannot be sure of, and the uses of a column that rest on them."""

import enum
import re
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from refold.jobs.sql.duck import syntax
from refold.jobs.sql.formats.findings import Findings, Sighting
from refold.jobs.sql.formats.options import pattern_of

_PLURALS = {"number": "numbers", "date": "dates", "time": "times"}
_TYPES = {"number": "DOUBLE", "date": "TIMESTAMP", "time": "TIME"}


class Use(enum.IntEnum):
    """A query's use of a value. Each rests on all that those before it do."""

    COUNTED = 0
    # It is printed, grouped or joined as it is written.
    SHOWN = 1
    COMPUTED = 2
    # It is sorted or compared by size, or its extremes are taken.
    ORDERED = 3


class Doubt(NamedTuple):
    """An uncertainty about a column. It stops a query that makes this `use` of it, or more."""

    use: Use
    message: str
    # The fields that lead from the column to the values.
    path: tuple[str, ...] = ()
    # Whether groups may still be sorted by it.
    spares_keys: bool = False
    # Whether the query goes on, with a warning.
    is_mild: bool = False


class DoubtMessages(NamedTuple):
    """The writer of messages on one table's values."""

    findings: Findings
    # The user's texts for NULL, for all columns or by their names in lower case.
    nulls: Sequence[str] | Mapping[str, Sequence[str]] | None

    def doubt(self, column: str, found: Mapping[str, Any], is_typed: bool) -> Doubt:
        """`found` is one of the core's. A column `is_typed` if the user has given it a type."""
        name, kind = ".".join([column, *found["path"]]), found["kind"]
        value, path = found["value"], tuple(found["path"])
        start = f"{self.findings.where(value)}: {value['text']!r} in the column {name}"
        if kind == "encoding":
            return Doubt(Use.SHOWN, f"{start} is not UTF-8. {ENCODING_ADVICE}", path)
        if kind == "shapes":
            problem = "is of another kind than the rest, so they would be compared as JSON's text"
            return Doubt(Use.ORDERED, f"{start} {problem}. Cast them to a type first.", path)
        if kind in ("odd", "mixed"):
            others = _PLURALS[found["family"]]
            problem = f"makes text of its {others}, which then sort by their characters"
            problem += ". At least 1% of its values are such" * (kind == "mixed")
            remedy = self.remedy(column, value, found["family"], name)
            return Doubt(Use.ORDERED, f"{start} {problem}. {remedy}", path, True, kind == "mixed")
        problem, remedy = self._ambiguity(name, found)
        as_text = (
            f"with {self._as_text(column)}"
            if kind == "mixed_separators"
            else f"or {self._as_text(column)} to keep the text"
        )
        message = f"{start} {problem}. {remedy}, {as_text}."
        return Doubt(Use.SHOWN if is_typed else Use.COMPUTED, message, path)

    def _ambiguity(self, name: str, found: Mapping[str, Any]) -> tuple[str, str]:
        patterns = [f"dateformat={syntax.literal(pattern_of(one))}" for one in found["formats"]]
        notations = "decimal_separator='.', thousands=',' or decimal_separator=',', thousands='.'"
        match found["kind"]:
            case "date_order":
                problem = (
                    "can be read in several orders of day, month and year, as can all its dates"
                )
                return problem, f"Give {' or '.join(patterns)}"
            case "mixed_dates":
                problem = f"does not fit {' or '.join(patterns)}, as its other dates do"
                return problem, "Correct it, read each file on its own with its dateformat"
            case "separator":
                return "may have a decimal separator, or one for thousands", f"Give {notations}"
            case "mixed_separators":
                problem = "does not have the decimal separator of its other numbers"
                fixed = f"replace({syntax.identifier(name)}, ',', '.')::DOUBLE"
                return problem, f"Correct it. If both are decimal separators, take {fixed}"
        problem = "is an integer that no type holds exactly beside its decimals"
        return problem, f"Give {self._typed(name, 'DOUBLE')} to round it"

    def why_text(self, column: str, cause: Sighting | None, family: str) -> str:
        """For a column that a query needs as a number or a date."""
        if not cause:
            return f"The column {column} is text because it has no values."
        place = f"{cause['text']!r} in {self.findings.where(cause)}"
        return (
            f"The column {column} is text because of {place}. {self.remedy(column, cause, family)}"
        )

    def remedy(self, column: str, value: Sighting, family: str, field: str = "") -> str:
        """`field` is the column, or the field within it, that has the value."""
        spelt: str = value["text"]
        digits = "".join(c for c in spelt if c.isalnum() or c in "+-")
        if spelt.startswith(("{", "[")) and family not in _TYPES:
            remedy = f"To use them all as JSON, give {self._typed(field or column, 'JSON')}"
        elif not any(map(str.isdigit, spelt)) and family in _TYPES:
            known = (
                self.nulls.get(column.lower()) if isinstance(self.nulls, Mapping) else self.nulls
            )
            listed = [*(known if known is not None else self._missing(column)), spelt]
            remedy = (
                f"If that stands for a missing value, give nullstr={syntax.spelt({column: listed})}"
            )
        elif (groups := {*spelt.strip()} & {*" '\u00a0\u202f\u2019"}) and digits.isdigit():
            comma = ", decimal_separator=','" * ("," in spelt or self._has(column, "comma"))
            remedy = f"If that is a number, give thousands={syntax.literal(groups.pop())}{comma}"
        elif re.fullmatch(r"[-+]?\d*[.,]?\d+", spelt.strip()):
            has_decimals = self._has(column, "point", "comma", "point_or_group", "float")
            kind = "DOUBLE" if has_decimals or not digits.endswith(spelt.strip()) else "BIGINT"
            remedy = f"If these are numbers, give {self._typed(column, kind)}"
        else:
            remedy = "Correct it, or convert the column with TRY_CAST, replace or try_strptime"
        if family not in _TYPES:
            return f"{remedy}."
        if field not in ("", column):
            return f"{remedy}. If they are text, take {field}::VARCHAR."
        return f"{remedy}. If they are text, give {self._as_text(column)}."

    def _column(self, name: str) -> Mapping[str, Any]:
        columns = self.findings.columns
        return next((one for one in columns if one["name"].lower() == name.lower()), {})

    def _missing(self, column: str) -> list[str]:
        return sorted({"", *self._column(column).get("missing", ())})

    def _has(self, column: str, *classes: str) -> bool:
        return any(kind in classes for kind, _ in self._column(column).get("examples", ()))

    def _as_text(self, column: str) -> str:
        return self._typed(column, "VARCHAR")

    def _typed(self, column: str, kind: str) -> str:
        return f"types={syntax.spelt({column: kind})}"


ENCODING_ADVICE = "Give the file's encoding, as in encoding='windows-1252'."
