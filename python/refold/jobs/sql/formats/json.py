"""JSON Lines tables. As for CSV, DuckDB detects the types from a few lines that hold every form."""

import functools
import itertools
import json
import operator
import re
from collections.abc import Mapping
from typing import IO, Any, NamedTuple

from refold import _core
from refold.cache.memo import memo
from refold.inputs.source import Piece
from refold.inputs.tree import Split
from refold.jobs.sql.duck import syntax
from refold.jobs.sql.duck.database import VERSION, TaskConnection
from refold.jobs.sql.duck.syntax import UnsupportedError
from refold.jobs.sql.formats import advice, survey
from refold.jobs.sql.formats.csv_types import MOMENT
from refold.jobs.sql.formats.format import Format, Inference
from refold.jobs.sql.formats.reference import EVERY_ROW
from refold.jobs.sql.formats.survey import Finding
from refold.jobs.sql.formats.table import Schema, TableFiles, feed, name_of

# All the values at one path: their `counts` (of all, of objects and of arrays), `literals`,
# `strings`, and the places below them, which are `members` by key and an array's `element`.
_Place = dict[str, Any]

# An object whose keys are there less often than this, on average, is a MAP to DuckDB.
_SPARSE = 0.1
_ISO = re.compile(r"\d{4}-\d\d-\d\d|\d+:")
_ON_SPEED = ("sample_size", "maximum_sample_files")
_ON_READING = ("maximum_object_size", "dateformat", "timestampformat")
_OPTIONS: dict[str, tuple[object, ...] | None] = {
    **dict.fromkeys((*_ON_SPEED, *_ON_READING, "columns", "maximum_depth", "ignore_errors")),
    "map_inference_threshold": None,
    "format": ("auto", "newline_delimited", "nd", "unstructured"),
    "records": ("auto", "true", True),
    "auto_detect": (True,),
    "compression": ("auto", "auto_detect"),
}


class JsonReader(NamedTuple):
    """The reader of a split of JSON Lines."""

    options: dict[str, object]

    def identity(self) -> object:
        return self.options

    def read(self, split: Split[Piece], columns: Mapping[str, str], worker: TaskConnection) -> str:
        path = feed(worker, split, lambda file, p: _core.copy_lines(file, p.span(), worker.feed))
        typed = _typed({**columns} or {syntax.RESERVED: "VARCHAR"})
        return syntax.call("read_json", path, self.options | typed)

    def confirm(self, split: Split[Piece]) -> None:
        """Its bytes were checked as they were read."""


def _infer(files: TableFiles, inference: Inference) -> Schema:
    options, contexts = files.options(*_ON_SPEED, "compression"), [None] * len(files.sources)
    if files.found[0].path.lower().endswith((".geojson", ".geojsonl")):
        raise UnsupportedError("it is GeoJSON")
    findings, problem, unsurveyed = survey.survey(files, contexts, True, _JsonSurveyor(), inference)
    if problem:
        raise UnsupportedError(problem.describe(files.paths))
    root = findings[0]["root"]
    for finding in findings[1:]:
        _add(root, finding["root"], 0)
    columns = _columns(root, options, inference)

    def why_text(name: str) -> str | None:
        strings = root["members"].get(name, {}).get("strings")
        if not strings or "columns" in options:
            return None
        table, has_lines = name_of(files.reference), len(files.found) == 1 and not unsurveyed
        seen = [
            advice.FirstValue(form, value, table + f", line {line + 1}" * has_lines)
            for form, (line, value) in strings.items()
        ]
        return advice.why_text(name, seen, None)

    reader = JsonReader({name: value for name, value in options.items() if name in _ON_READING})
    # The survey takes some lines for JSON that DuckDB would then leave out.
    known = None if options.get("ignore_errors") else _typed(columns)
    return Schema(
        columns, reader, contexts, known_options=known, why_text=why_text, unsurveyed=unsurveyed
    )


JSON = Format(_OPTIONS, _infer)


def _columns(root: _Place, options: dict[str, Any], inference: Inference) -> dict[str, str]:
    are_given = "columns" in options
    if not (root["members"] or are_given):
        raise UnsupportedError("it has no keys")
    if not are_given and any(name.endswith("format") for name in options.keys() - {"format"}):
        raise UnsupportedError("types under a dateformat or a timestampformat need columns=")
    lines = ["{}"] if are_given else _examples(root)

    def detect() -> dict[str, str]:
        with open(path := inference.cache.scratch.new_path(), "w", encoding="utf-8") as file:
            file.writelines(f"{line}\n" for line in lines)
        fixed = {"format": "newline_delimited", "hive_partitioning": False, **EVERY_ROW["json"]}
        reader = syntax.call("read_json", path, options | fixed)
        return dict(inference.database.main.describe(f"FROM {reader}"))

    columns = memo(inference.cache, ("json types", VERSION, lines, options), detect)
    if not are_given:
        if list(columns) != list(root["members"]):
            raise UnsupportedError("its keys differ only in case, or most lines lack most keys")
        for name, kind in columns.items():
            _require_plain_dates(name, root["members"][name], kind)
    return columns


def _typed(columns: dict[str, str]) -> dict[str, object]:
    return {
        "columns": columns,
        "format": "newline_delimited",
        "records": "true",
        "auto_detect": False,
    }


def _require_plain_dates(name: str, place: _Place, kind: str) -> None:
    """DuckDB reads other dates in whichever format fits the rows that it has at hand."""
    forms = place["strings"]
    is_odd = any(MOMENT.match(form) and not _ISO.match(form) for form in forms)
    is_open = _core.TEXT_FORM not in forms and (is_odd or len(forms) > _core.MOST_FORMS)
    if is_open and re.search("DATE|TIME", kind):
        raise UnsupportedError(f"the dates in {name} are not in the ISO format")
    for below in filter(None, [*place["members"].values(), place["element"]]):
        _require_plain_dates(name, below, kind)


def _examples(place: _Place) -> list[str]:
    """JSON values among which is every form at this place and below it."""
    strings = [_core.TEXT_FORM] if _core.TEXT_FORM in place["strings"] else place["strings"]
    examples = [*sorted(place["literals"]), *map(json.dumps, sorted(strings))]
    _, objects, arrays = place["counts"]
    if arrays:
        examples.append(f"[{','.join(_examples(place['element']) if place['element'] else ())}]")
    members = [
        [f"{json.dumps(key)}:{value}" for value in _examples(below)]
        for key, below in place["members"].items()
    ]
    # Added up as DuckDB does, since for ten keys of which each object has one, rounding decides.
    shares = (below["counts"][0] / objects for below in place["members"].values())
    if members and functools.reduce(operator.add, shares) / len(members) < _SPARSE:
        singles = [f"{{{member}}}" for member in itertools.chain(*members)]
        return examples + singles + ["{}"] * (len(singles) * round(1 / _SPARSE) // len(members))
    count = max(map(len, members), default=bool(objects))
    return examples + [f"{{{','.join(m[i % len(m)] for m in members)}}}" for i in range(count)]


def _add(place: _Place, later: _Place, lines: int) -> None:
    place["counts"] = [a + b for a, b in zip(place["counts"], later["counts"], strict=True)]
    place["literals"] = sorted({*place["literals"], *later["literals"]})
    survey.add_forms(place["strings"], later["strings"], lines)
    for key, below in later["members"].items():
        if place["members"].setdefault(key, below) is not below:
            _add(place["members"][key], below, lines)
    if place["element"] and later["element"]:
        _add(place["element"], later["element"], lines)
    place["element"] = place["element"] or later["element"]


def _count_places(place: _Place) -> int:
    return 1 + sum(map(_count_places, filter(None, [*place["members"].values(), place["element"]])))


class _JsonSurveyor(NamedTuple):
    """The surveyor of JSON Lines."""

    def look(self, file: IO[bytes], piece: Piece) -> tuple[Finding, tuple[int, str, int] | None]:
        lines, found, problem = _core.survey_json(file, piece.span())
        places: list[_Place] = []
        for parent, key, counts, literals, strings in found[:1] if problem else found:
            place: _Place = {"counts": counts, "literals": literals, "members": {}, "element": None}
            place["strings"] = survey.forms_of(strings)
            if key is not None:
                try:
                    name = json.loads(f'"{key}"') if "\\" in key else key
                except ValueError:
                    raise UnsupportedError(f"the key {key} has a wrong escape") from None
                if places[parent]["members"].setdefault(name, place) is not place:
                    raise UnsupportedError(f"the key {name} is spelt in two ways")
            elif places:
                places[parent]["element"] = place
            places.append(place)
        return {"root": places[0], "lines": lines}, problem

    def add(self, finding: Finding, later: Finding) -> None:
        _add(finding["root"], later["root"], finding["lines"])
        if _count_places(finding["root"]) > _core.MOST_JSON_PLACES:
            raise UnsupportedError(f"it has more than {_core.MOST_JSON_PLACES:,} different keys")

    def signature(self, finding: Finding) -> object:
        return None
