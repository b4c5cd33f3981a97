"""JSON tables: a value on each line, an array of values, or values that span lines."""

import sys
from collections.abc import Mapping, Sequence
from typing import Any

from refold.errors import RefoldError
from refold.inputs.layout import Layout
from refold.jobs.sql.duck.database import Database
from refold.jobs.sql.duck.syntax import UnsupportedError
from refold.jobs.sql.formats import options, text
from refold.jobs.sql.formats.findings import Findings
from refold.jobs.sql.formats.format import Format, Inference, ReadSpec
from refold.jobs.sql.formats.reference import Reference
from refold.jobs.sql.formats.schema import NO_VALUES, SchemaBuilder
from refold.jobs.sql.formats.table import Schema, TableFiles, Wants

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
_UNUSED = NO_VALUES | {"type": "JSON", "reading": {"kind": "json"}}


def _infer(files: TableFiles, inference: Inference) -> Schema:
    given, read_spec = files.reference.options, _read_spec(files.reference, files.wants, None)
    tops = text.tops_of(files, read_spec.options, inference)
    layouts = [top.layout for top in tops]
    keys = {key for top in {id(top): top for top in tops}.values() for key in top.keys}
    _, likely = read_spec.columns("", {}, [*keys])
    findings = _survey(files, layouts, likely, inference)
    # Records may begin to span lines below the top.
    is_open = read_spec.options["shape"] is None and any(one["is_split"] for one in layouts)
    if findings.problem and is_open:
        text.require_scanned(files.sources)
        spanning = [
            one | {"shape": "sequence", "is_split": False} if one["is_split"] else one
            for one in layouts
        ]
        if not (other := _survey(files, spanning, likely, inference)).problem:
            layouts, findings = spanning, other
    text.require_readable(findings, layouts)
    if (stray := findings.stray) and not given.get("ignore_errors"):
        raise RefoldError(
            f"{findings.where(stray)}: {stray['text']!r} is no object, as the other records are\n"
            "Correct it, or give records=false for one column of whole records."
        )

    is_whole = [column["key"] for column in findings.columns] == [None]
    used = [column for column in findings.columns if is_whole or files.wants(column["name"])]
    builder = SchemaBuilder(files, findings._replace(columns=used), inference.database)
    found = {one["name"]: _UNUSED | {"key": one["key"]} for one in findings.columns}
    found |= {column["name"]: column for column in used}
    for own, kind in given.get("columns", {}).items():
        builder.add(
            own, found["json"] if is_whole else found.get(own, NO_VALUES | {"key": own}), kind
        )
    for own, column in () if "columns" in given else found.items():
        builder.add(own, column, options.for_column(given.get("types"), own))
    return builder.schema(
        layouts, text.common([{"format": _FORMATS[one["shape"]]} for one in layouts])
    )


def _read_spec(reference: Reference, wants: Wants, _: Database | None) -> ReadSpec:
    given = reference.options
    if any(pattern.lower().endswith((".geojson", ".geojsonl")) for pattern in reference.patterns):
        raise UnsupportedError("it is GeoJSON")
    if not given.get("auto_detect", True) and "columns" not in given:
        raise RefoldError("auto_detect=false needs the names and types in columns=")
    if isinstance(given.get("types"), list):
        raise RefoldError("in JSON, types go by name, as in types={'id': 'BIGINT'}")
    usual = "nd" if "ndjson" in reference.function else "auto"
    if (name := str(given.get("format", usual)).lower()) not in (*_SHAPES, "auto"):
        raise RefoldError(f"format must be one of auto, {', '.join(_FORMATS.values())}, not {name}")
    for_survey, for_types = _value_options(given)
    is_whole = for_types["json"]["records"] is False or for_survey["depth"] == 0

    def columns(_: str, layout: Layout, keys: Sequence[str]) -> tuple[Layout, Sequence[str | None]]:
        named = [key for key in for_survey["keys"] or keys if wants(key)]
        return layout, [None] if is_whole else named

    framing = {"shape": _SHAPES.get(name), "is_lenient": given.get("ignore_errors", False)}
    return ReadSpec({"format": "json", **framing}, columns)


JSON = Format(_OPTIONS, _infer, read_spec=_read_spec)


def _survey(
    files: TableFiles, layouts: Sequence[Layout], likely: Sequence[str | None], inference: Inference
) -> Findings:
    """Only a survey shows all the keys, and whether they are the columns."""
    for_survey, for_types = _value_options(files.reference.options)
    findings = text.survey(files, layouts, likely, inference, for_survey, for_types)
    if findings.problem or None in likely:
        return findings
    keys, types = [column["key"] for column in findings.columns], for_types["json"]
    if keys == [None]:
        needed = keys
    elif types["records"] is None and len(keys) >= types["map_inference_threshold"]:
        # Whether they make a map depends on all their values, and those are not worth storing.
        files, needed = files._replace(parsed=None), [None]
    else:
        needed = [column["key"] for column in findings.columns if files.wants(column["name"])]
    if {*needed} <= {*likely}:
        return findings
    return text.survey(files, layouts, needed, inference, for_survey, for_types)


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
