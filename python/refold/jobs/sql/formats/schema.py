"""From what the core has inferred of a table's columns, and the user's options, to its schema."""

from collections.abc import Mapping, Sequence
from typing import Any

from refold import text
from refold.errors import RefoldError
from refold.inputs.layout import Layout
from refold.jobs.sql.duck.database import Database
from refold.jobs.sql.formats import faults, options
from refold.jobs.sql.formats.columns import Column, Retyping, family_of, is_integer
from refold.jobs.sql.formats.doubts import Doubt, DoubtMessages
from refold.jobs.sql.formats.findings import Findings
from refold.jobs.sql.formats.table import Schema, TableFiles
from refold.jobs.sql.formats.text import leaves
from refold.jobs.sql.formats.text_reader import TextTableReader

# The core's `Column`, for one that has no values.
NO_VALUES: dict[str, Any] = {"type": "VARCHAR", "reading": {}, "family": "text", "cause": None}
NO_VALUES |= {"doubts": [], "date_formats": [], "examples": [], "missing": []}

# By family, the doubts that a type of the user's leaves open.
_UNSETTLED = {
    "number": {"encoding", "separator", "mixed_separators"},
    "date": {"encoding", "date_order", "mixed_dates"},
    None: {"encoding"},
}


class SchemaBuilder:
    """The builder of one text table's schema, column by column."""

    def __init__(self, files: TableFiles, findings: Findings, database: Database) -> None:
        self._given, self._findings, self._database = files.reference.options, findings, database
        self._files = files
        self._is_json = files.reference.format == "json"
        nulls = self._given.get("nullstr")
        if isinstance(nulls, Mapping):
            nulls = {name.lower(): options.texts_of(texts) for name, texts in nulls.items()}
        elif nulls is not None:
            nulls = options.texts_of(nulls)
        self._messages = DoubtMessages(findings, nulls)
        self._columns: dict[str, Column] = {}
        # The names of those whose types are found or given.
        self._typed: set[str] = set()
        self._doubts: dict[str, list[Doubt]] = {}
        self._causes: dict[str, str] = {}
        self._why_text: dict[str, str] = {}
        self._warnings = [*faults.warnings(findings)]
        # The options that would pin each column, by their names.
        self._pins: dict[str, dict[str, Any]] = {
            "nullstr": {},
            "dateformat": {},
            "timestampformat": {},
        }

    def add(self, name: str, found: Mapping[str, Any], given: str | None) -> None:
        """`found` is the core's `Column`, and `given` the user's type for it."""
        nulls = options.for_column(self._given.get("nullstr"), name)
        column = Column(found["type"], found["key"], found["reading"])
        if given or self._files.wants(name):
            self._typed.add(name)
        if given and (kind := self._database.type_named(given)) != self._database.type_named(
            column.type
        ):
            rules = Retyping(self._is_json, nulls is None, bool(self._given.get("ignore_errors")))
            reading = rules.reading(column.reading, kind)
            column = Column(str(kind), column.key, reading, str(kind) != "VARCHAR")
        column = self._with_pattern(name, column, found, given is not None)
        listed = [""] * (not self._is_json) if nulls is None else options.texts_of(nulls)
        if column.type == "VARCHAR" and name.lower() in map(
            str.lower, self._given.get("force_not_null", ())
        ):
            listed = []
        self._columns[name] = column._replace(reading=column.reading | {"nulls": listed})

        self._note_doubts(name, column, found, given is not None)
        if column.reading.get("has_null_words") and any(found["missing"]):
            self._pins["nullstr"][name] = sorted({"", *found["missing"]})
        elif nulls is not None:
            self._pins["nullstr"][name] = listed
        for path, date_format in found["date_formats"] if column.type != "VARCHAR" else ():
            self._pins["dateformat"].setdefault(
                ".".join([name, *path]), options.pattern_of(date_format)
            )
        if (cause := found["cause"]) and not given:
            self._causes[name] = f"{cause['text']!r} in {self._findings.where(cause)}"
        if column.type in ("VARCHAR", "JSON") and not given:
            ambiguous = (one.message for one in self._doubts.get(name, ()) if not one.spares_keys)
            why = next(ambiguous, None) or self._messages.why_text(name, cause, found["family"])
            self._why_text[name] = why

    def _with_pattern(
        self, name: str, column: Column, found: Mapping[str, Any], is_typed: bool
    ) -> Column:
        """With the user's format for `strptime`, if its values have that and the core lacks it."""
        examples = [
            one["text"] for kind, one in found["examples"] if kind not in ("blank", "null_word")
        ]
        for option, kind in (("dateformat", "DATE"), ("timestampformat", "TIMESTAMP")):
            pattern = options.for_column(self._given.get(option), name)
            if not pattern or options.is_native(pattern) or (is_typed and kind not in column.type):
                continue
            with self._database.worker() as connection:
                query = "SELECT bool_and(try_strptime(v, $2) NOTNULL) FROM unnest($1::TEXT[]) t(v)"
                [(fits,)] = connection.rows(query, examples, pattern)
            if fits or (is_typed and found["family"] != "date"):
                self._pins[option][name] = pattern
                has_words = options.for_column(self._given.get("nullstr"), name) is None
                reading = {"kind": "text", "has_null_words": has_words}
                return Column(column.type if is_typed else kind, column.key, reading, True, pattern)
        return column

    def _note_doubts(
        self, name: str, column: Column, found: Mapping[str, Any], is_typed: bool
    ) -> None:
        unsettled = _UNSETTLED[None if column.pattern else family_of(column.type)]
        for doubt in found["doubts"]:
            kind, value = doubt["kind"], doubt["value"]
            if kind == "key_case":
                own = ".".join([name, *doubt["path"]])
                self._warnings.append(
                    f"{self._findings.where(value)}: the key {value['text']!r} differs from an "
                    f"earlier one only in case, and is named {own}"
                )
            elif kind in unsettled if is_typed or column.pattern else not doubt["is_latent"]:
                self._doubts.setdefault(name, []).append(
                    self._messages.doubt(name, doubt, is_typed)
                )
        cause = found["cause"]
        if cause and is_integer(column.type) and found["type"].startswith(("DOUBLE", "DECIMAL")):
            self._warnings.append(
                f"{self._findings.where(cause)}: {cause['text']!r} is rounded, since the column "
                f"{name} is given the type {column.type}"
            )

    def _require_named(self, option: str) -> None:
        """An option for each column must name only columns."""
        given, known = self._given.get(option), {name.lower() for name in self._columns}
        if option == "types" and isinstance(given, list) and len(given) > len(known):
            has = text.counted(len(known), "column")
            raise RefoldError(f"types has {len(given)} types, and {self._findings.paths[0]} {has}")
        has_names = isinstance(given, Mapping) or option == "force_not_null"
        for name in given or () if has_names else ():
            if not any(name.lower() == own or name.lower().startswith(f"{own}.") for own in known):
                raise RefoldError(
                    f"{option} names {name}, which is no column of {self._findings.paths[0]}. "
                    f"It has: {text.some([*self._columns], most=20)}"
                )

    def schema(
        self, layouts: Sequence[Layout], dialect: Mapping[str, object], warnings: Sequence[str] = ()
    ) -> Schema:
        """`dialect` are the options that pin the layouts."""
        for option in ("types", "force_not_null", *self._pins):
            self._require_named(option)
        given, types = self._given, {name: one.type for name, one in self._columns.items()}
        on_bad_value = (
            ("null" if self._is_json else "drop") if given.get("ignore_errors") else "fail"
        )
        reader = TextTableReader(
            self._columns,
            self._files.store,
            not given.get("allow_quoted_nulls", True),
            on_bad_value,
        )
        kept = {
            name: v
            for name, v in given.items()
            if name not in (*self._pins, "types", "all_varchar")
        }
        known = {name: kind for name, kind in types.items() if name in self._typed}
        typed = {"columns": types} if "columns" in given else {"types": known} if known else {}
        pinned = {**kept, **dialect, **self._notation(), **typed}
        return Schema(
            types,
            reader,
            layouts,
            leaves,
            rows=self._findings.records,
            doubts=self._doubts,
            causes=self._causes,
            why_text=self._why_text,
            pinned=pinned | {name: each for name, each in self._pins.items() if each},
            warnings=[*self._warnings, *warnings],
            unsurveyed=self._findings.unsurveyed,
        )

    def _notation(self) -> dict[str, object]:
        """The options for it, if all numbers have one and it is not the usual one."""
        numbers = [one for one in self._findings.columns if family_of(one["type"]) == "number"]
        classes = {kind for one in numbers for kind, _ in one["examples"]}
        marked = [
            one for one in numbers if any("point" in k or "comma" in k for k, _ in one["examples"])
        ]
        points = {one["reading"]["notation"]["point"] for one in marked}
        if "thousands" in self._given or len(points) != 1:
            return {}
        [point] = points
        return (
            {"decimal_separator": point}
            if point == "," or any("comma" in k for k in classes)
            else {}
        )
