"""Recognises the ways in which a query names files."""

import os
from typing import Any, NamedTuple

from refold.jobs.sql.duck import syntax
from refold.jobs.sql.duck.connection import Connection
from refold.jobs.sql.duck.syntax import Tree

READERS = {
    **dict.fromkeys(("read_csv", "read_csv_auto"), "csv"),
    **dict.fromkeys(("read_json", "read_json_auto", "read_ndjson", "read_ndjson_auto"), "json"),
    **dict.fromkeys(("read_parquet", "parquet_scan"), "parquet"),
}
# DuckDB has these only as the macros of `macros.sql`.
LOG_READERS = {"read_lines": "lines", "read_access_log": "access_log"}
# DuckDB has these only in extensions.
LAKE_READERS = {"delta_scan": "delta", "iceberg_scan": "iceberg"}
READERS |= LOG_READERS | LAKE_READERS
ENDINGS = {
    **dict.fromkeys((".csv", ".tsv"), "read_csv_auto"),
    **dict.fromkeys((".json", ".jsonl", ".ndjson"), "read_json_auto"),
    ".parquet": "read_parquet",
}
# The options that make DuckDB detect types from every row of every file.
EVERY_ROW: dict[str, dict[str, int]] = {
    "csv": {"sample_size": -1, "files_to_sniff": -1},
    "json": {"sample_size": -1, "maximum_sample_files": -1},
    **{kind: {} for kind in ("parquet", *LOG_READERS.values(), *LAKE_READERS.values())},
}


class Reference(NamedTuple):
    """A query's mention of files: a reader, its patterns and its options."""

    function: str
    patterns: list[str]
    options: dict[str, Any]

    @property
    def format(self) -> str:
        return READERS[self.function]

    @property
    def is_text(self) -> bool:
        return self.format != "parquet" and self.function not in LAKE_READERS

    def detecting(self, paths: list[str]) -> str:
        """SQL with which DuckDB reads `paths` on its own. The user's own sample size holds."""
        return syntax.call(self.function, paths, EVERY_ROW[self.format] | self.options)


def reader_of(path: str) -> str | None:
    name = path.lower().removesuffix(".gz").removesuffix(".zst")
    return next((reader for end, reader in ENDINGS.items() if name.endswith(end)), None)


def default_alias(path: str) -> str:
    names = [name for name in os.path.basename(path).split(".") if name]
    return path if set(path) & set("*?[") else names[0]


def _named(argument: Tree) -> tuple[str, Tree]:
    """An argument of a table function, where `a = 1` is as good as `a := 1`."""
    name, value = argument["name"], argument["expression"]
    if value["type"] == "COMPARE_EQUAL" and syntax.is_a(value["left"], "COLUMN_REF"):
        return value["left"]["column_names"][0], value["right"]
    return name, value


def of_call(function: Tree, connection: Connection) -> Reference | None:
    """The arguments may be any expressions, so DuckDB works them out."""
    names, values = [], []
    for argument in function["arguments"]:
        name, value = _named(argument)
        # In a table function's arguments, "a" is a string.
        for node in syntax.own_level(value := syntax.copy(value)):
            if syntax.is_a(node, "COLUMN_REF"):
                text = syntax.constant("STRING", ".".join(node["column_names"]))
                syntax.replace(node, text | {"alias": node["alias"]})
        names.append(name.lower())
        values.append(value)
    if names[:1] != [""] or len(set(names)) < len(names):
        return None
    [(paths, *given)] = connection.rows(connection.render(syntax.select(values)))
    patterns = paths if isinstance(paths, list) else [paths]
    if not patterns or not all(isinstance(pattern, str) for pattern in patterns):
        return None
    options = dict(zip(names[1:], given, strict=True))
    return Reference(syntax.function_name(function), patterns, options)
