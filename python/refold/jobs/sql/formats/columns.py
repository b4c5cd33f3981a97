"""A text table's column: how the core reads it, and the SQL that finishes its conversion."""

import re
from collections.abc import Mapping
from typing import Any, NamedTuple

from duckdb.sqltypes import DuckDBPyType

from refold.jobs.sql.duck import syntax

# It has the fields of the core's `Reading`.
Reading = dict[str, Any]

_INTEGERS = "U?(TINY|SMALL|BIG|HUGE)INT|U?INTEGER|BIGNUM"
_NUMBER = re.compile(rf"{_INTEGERS}|FLOAT|DOUBLE|DECIMAL\(.*\)")
_MOMENT = re.compile(r"DATE|TIME(STAMP)?(_[MN]?S| WITH TIME ZONE)?")
# By the kind that the core has found, the types to which its values cast as their text would.
_AS_GOOD_AS_TEXT = {
    "integer": _NUMBER.pattern,
    "double": "DOUBLE",
    "boolean": "BOOLEAN",
    "date": "DATE|TIMESTAMP",
    "time": "TIME",
    "timestamp": "TIMESTAMP",
    "instant": "TIMESTAMP WITH TIME ZONE",
}


class Column(NamedTuple):
    """A column as a task reads it."""

    type: str
    # What finds it in a record. A record of JSON that is a single value has none.
    key: str | None
    reading: Reading
    # Whether its type is the user's, so that a value may not fit it.
    is_given: bool = False
    # For `strptime`, if the core hands over its dates as they are written.
    pattern: str = ""

    def converted(self, value: str) -> str:
        """SQL for it, from SQL for what the core has read."""
        if self.pattern:
            value = f"strptime({value}, {syntax.literal(self.pattern)})"
            if self.type == "TIMESTAMP" and re.search("%[zZ]", self.pattern):
                value += " AT TIME ZONE 'UTC'"
        return f"CAST({value} AS {self.type})"

    def meaning(self) -> object:
        """All that its values depend on. Which way they take to their type is not part of that."""
        is_typed = family_of(self.type) and self.reading.get("kind") != "double"
        idle = {"is_lenient", *["kind"] * bool(is_typed)}
        return (
            self.type,
            self.key,
            self.pattern,
            sorted(i for i in self.reading.items() if i[0] not in idle),
        )

    def as_written(self, is_numeral: bool = False) -> "Column":
        """Its text, with the same NULLs. A numeral has a decimal point, and no groups."""
        reading = self.reading | {"kind": "numeral" if is_numeral else "text"}
        return Column("VARCHAR", self.key, reading)


def family_of(kind: str) -> str | None:
    return "number" if _NUMBER.fullmatch(kind) else "date" if _MOMENT.fullmatch(kind) else None


def is_integer(kind: str) -> bool:
    return bool(re.fullmatch(_INTEGERS, kind))


class Retyping(NamedTuple):
    """The rules by which a reading changes for a type that the user has given."""

    is_json: bool
    # Whether blanks and words such as `NA` stand for NULL, as they do without `nullstr`.
    has_null_words: bool
    is_lenient: bool

    def reading(self, found: Reading, given: DuckDBPyType) -> Reading:
        is_text = str(given) in ("VARCHAR", "JSON") or given.id == "enum"
        rules = {"has_null_words": self.has_null_words and not is_text}
        return found | rules | {"kind": self._kind(found, given), "is_lenient": self.is_lenient}

    def _kind(self, found: Reading, given: DuckDBPyType) -> object:
        kind, name = found.get("kind", "text"), str(given)
        below: Mapping[str, Any] = kind if isinstance(kind, dict) else {}
        if self.is_json and given.id == "struct":
            known = {member["name"]: member for member in below.get("struct", ())}
            members = [
                (known.get(own, {"name": own, "key": own, "reading": {}}), child)
                for own, child in _children(given)
            ]
            return {"struct": [m | {"reading": self.reading(m["reading"], c)} for m, c in members]}
        if self.is_json and given.id in ("list", "array", "map"):
            shape = "map" if given.id == "map" else "list"
            element = _children(given)[shape == "map"][1]
            return {shape: self.reading(below.get(shape, {}), element)}
        if self.is_json and name == "JSON":
            return "json"
        if not below and re.fullmatch(_AS_GOOD_AS_TEXT.get(kind, ""), name):
            return kind
        # DuckDB casts JSON's own numbers and booleans, and not their text.
        if self.is_json and kind in ("double", "boolean") and is_integer(name):
            return kind
        return {"number": "numeral", "date": "moment", None: "text"}[family_of(name)]


def _children(nested: DuckDBPyType) -> list[tuple[str, DuckDBPyType]]:
    return [(name, child) for name, child in nested.children if isinstance(child, DuckDBPyType)]
