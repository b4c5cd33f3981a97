"""JSON Lines tables. As for CSV, DuckDB detects the types from a few lines that hold every form."""

import functools
import itertools
import json
import operator
import re
from collections.abc import Sequence
from typing import IO, Any, ClassVar

from refold import _core
from refold.engine.job import Split
from refold.inputs.source import Piece
from refold.jobs.sql.duck import syntax
from refold.jobs.sql.duck.database import VERSION, Worker
from refold.jobs.sql.duck.syntax import UnsupportedError
from refold.jobs.sql.formats import advice, survey
from refold.jobs.sql.formats.csv_types import MOMENT
from refold.jobs.sql.formats.reference import EVERY_ROW
from refold.jobs.sql.formats.survey import Finding
from refold.jobs.sql.formats.table import Table, feed

# All the values at one path: their `counts` (of all, of objects and of arrays), `literals`,
# `strings`, and the places below them, which are `members` by key and an array's `element`.
_Place = dict[str, Any]

# An object whose keys are there less often than this, on average, is a MAP to DuckDB.
_SPARSE = 0.1
_ISO = re.compile(r"\d{4}-\d\d-\d\d|\d+:")
_ON_SPEED = ("sample_size", "maximum_sample_files")
_ON_READING = ("maximum_object_size", "dateformat", "timestampformat")


class JsonTable(Table):
    OPTIONS: ClassVar = {
        **dict.fromkeys((*_ON_SPEED, *_ON_READING, "columns", "maximum_depth", "ignore_errors")),
        "map_inference_threshold": None,
        "format": ("auto", "newline_delimited", "nd", "unstructured"),
        "records": ("auto", "true", True),
        "auto_detect": (True,),
        "compression": ("auto", "auto_detect"),
    }

    def _detect(self) -> dict[str, str]:
        options = self._options(*_ON_SPEED, "compression")
        if self.paths[0].lower().endswith((".geojson", ".geojsonl")):
            raise UnsupportedError("it is GeoJSON")
        findings, problem = survey.survey(self, _Surveyor(), "json")
        if problem:
            raise UnsupportedError(problem.describe(self.paths))
        root = self._root = findings[0]["root"]
        for finding in findings[1:]:
            _add(root, finding["root"], 0)
        if not root["members"] and "columns" not in options:
            raise UnsupportedError("it has no keys")
        if "columns" not in options and any(
            name.endswith("format") for name in options.keys() - {"format"}
        ):
            raise UnsupportedError("types under a dateformat or a timestampformat need columns=")

        lines = ["{}"] if "columns" in options else _examples(root)
        question = "json types", VERSION, lines, options
        columns: dict[str, str] = self.work.run.memo(question, lambda: self._types(lines, options))
        if "columns" not in options:
            if list(columns) != list(root["members"]):
                raise UnsupportedError("its keys differ only in case, or most lines lack most keys")
            for name, kind in columns.items():
                _require_plain_dates(name, root["members"][name], kind)
        return columns

    def _types(self, lines: list[str], options: dict[str, Any]) -> dict[str, str]:
        path = self.work.new_path()
        with open(path, "w", encoding="utf-8") as file:
            file.writelines(f"{line}\n" for line in lines)
        fixed = {"format": "newline_delimited", "hive_partitioning": False, **EVERY_ROW["json"]}
        reader = syntax.call("read_json", path, options | fixed)
        return dict(self.work.database.main.describe(f"FROM {reader}"))

    def why_text(self, name: str) -> str | None:
        strings = self._root["members"].get(name, {}).get("strings")
        if not strings or "columns" in self.reference.options:
            return None
        seen = [
            advice.Seen(
                form,
                value,
                self.name + f", line {line + 1}" * (len(self.paths) == 1 and not self.unsurveyed),
            )
            for form, (line, value) in strings.items()
        ]
        return advice.why_text(name, seen, None)

    def _reading(self) -> dict[str, object]:
        return {name: value for name, value in self._options().items() if name in _ON_READING}

    def _read(self, split: Split, names: Sequence[str], worker: Worker) -> str:
        path = feed(worker, split, lambda file, p: _core.copy_lines(file, p.span(), worker.feed))
        columns = {name: self.stored[name] for name in names} or {syntax.RESERVED: "VARCHAR"}
        return syntax.call("read_json", path, self._reading() | _typed(columns))

    def _known_options(self) -> dict[str, object] | None:
        # The survey takes some lines for JSON that DuckDB would then leave out.
        return None if self.reference.options.get("ignore_errors") else _typed(self.stored)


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


class _Surveyor:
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
