"""JSON tables: a value on each line, an array of values, or values that span lines."""

import sys
from collections.abc import Mapping
from typing import Any

from refold.errors import RefoldError
from refold.jobs.sql.duck.syntax import UnsupportedError
from refold.jobs.sql.formats import options, text
from refold.jobs.sql.formats.format import Format, Inference
from refold.jobs.sql.formats.schema import NO_VALUES, SchemaBuilder
from refold.jobs.sql.formats.table import Schema, TableFiles

# refold reads every row and has its own limits, so these change nothing.
_IDLE = ("sample_size", "maximum_sample_files", "maximum_object_size")
_OPTIONS = {
    *("format", "records", "columns", "types", "auto_detect", "encoding", "compression"),
    *("nullstr", "dateformat", "timestampformat", "ignore_errors", "maximum_depth", *_IDLE),
    *("map_inference_threshold", "field_appearance_threshold", "convert_strings_to_integers"),
}
# By DuckDB's names, the core's shapes.
_SHAPES = {"newline_delimited": "lines", "array": "array", "unstructured": "sequence"}
_FORMATS = {shape: name for name, shape in _SHAPES.items()}
_SHAPES |= {"nd": "lines"}


def _infer(files: TableFiles, inference: Inference) -> Schema:
    given = files.reference.options
    if files.found[0].path.lower().endswith((".geojson", ".geojsonl")):
        raise UnsupportedError("it is GeoJSON")
    if not given.get("auto_detect", True) and "columns" not in given:
        raise RefoldError("auto_detect=false needs the names and types in columns=")
    usual = "nd" if "ndjson" in files.reference.function else "auto"
    if (name := str(given.get("format", usual)).lower()) not in (*_SHAPES, "auto"):
        raise RefoldError(f"format must be one of auto, {', '.join(_FORMATS.values())}, not {name}")
    framing = {"shape": _SHAPES.get(name), "is_lenient": given.get("ignore_errors", False)}
    layouts = [top.layout for top in text.tops_of(files, {"format": "json", **framing}, inference)]
    findings = text.survey(files, layouts, inference, *_value_options(given))
    # Records may begin to span lines below the top.
    if findings.problem and name == "auto" and any(one["is_split"] for one in layouts):
        text.require_scanned(files.sources)
        spanning = [
            one | {"shape": "sequence", "is_split": False} if one["is_split"] else one
            for one in layouts
        ]
        if not (other := text.survey(files, spanning, inference, *_value_options(given))).problem:
            layouts, findings = spanning, other
    text.require_readable(findings, layouts)
    if (stray := findings.stray) and not given.get("ignore_errors"):
        raise RefoldError(
            f"{findings.where(stray)}: {stray['text']!r} is no object, as the other records are\n"
            "Correct it, or give records=false for one column of whole records."
        )

    builder = SchemaBuilder(files, findings, inference.database)
    found = {column["name"]: column for column in findings.columns}
    is_whole = [column["key"] for column in findings.columns] == [None]
    for own, kind in given.get("columns", {}).items():
        builder.add(
            own, found["json"] if is_whole else found.get(own, NO_VALUES | {"key": own}), kind
        )
    for own, column in () if "columns" in given else found.items():
        builder.add(own, column, options.for_column(given.get("types"), own))
    return builder.schema(
        layouts, text.common([{"format": _FORMATS[one["shape"]]} for one in layouts])
    )


JSON = Format(_OPTIONS, _infer)


def _value_options(given: Mapping[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
    """Those for the survey, and those for the types."""
    records = {"auto": None, "true": True, "false": False}.get(
        str(given.get("records", "auto")).lower()
    )
    columns = given.get("columns")
    if records is False and columns and len(columns) > 1:
        raise RefoldError("under records=false there is only one column")
    has_keys = columns is not None and records is not False
    depth, most_keys = given.get("maximum_depth", -1), given.get("map_inference_threshold", 200)
    types = {
        "records": True if has_keys else records,
        "field_appearance_threshold": float(given.get("field_appearance_threshold", 0.1)),
        "map_inference_threshold": sys.maxsize if most_keys < 0 else most_keys,
        "convert_strings_to_integers": given.get("convert_strings_to_integers", False),
    }
    keys = [*columns] if columns and has_keys else None
    return {"keys": keys, "depth": None if depth < 0 else depth}, {"json": types}
