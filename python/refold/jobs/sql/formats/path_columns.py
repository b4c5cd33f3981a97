"""The columns that come from a file's path: Hive partitions, and the path itself."""

import os
import urllib.parse
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

from refold.errors import RefoldError
from refold.jobs.sql.duck import syntax
from refold.jobs.sql.duck.connection import Connection
from refold.jobs.sql.formats.columns import is_integer
from refold.jobs.sql.formats.mirror import Mirror
from refold.jobs.sql.formats.reference import LOG_READERS, Reference

HIVE_OPTIONS = ("hive_partitioning", "hive_types", "hive_types_autocast")


class PathColumns(NamedTuple):
    """The partitions with their types, and the name of the column for the path."""

    hive: Mapping[str, str]
    filename: str | None

    @classmethod
    def of(
        cls, paths: list[str], reference: Reference, mirror: Mirror, connection: Connection
    ) -> "PathColumns":
        options, partitions = reference.options, {}
        hive = {name: options[name] for name in HIVE_OPTIONS if name in options}
        is_log = reference.function in LOG_READERS
        paths = [*{path.rpartition("/")[0]: path for path in paths}.values()]
        if any(hive.values()) or any("=" in os.path.dirname(path) for path in paths if not is_log):
            # With its columns given, DuckDB looks at the paths alone.
            blind = {"columns": {syntax.RESERVED: "VARCHAR"}, "auto_detect": False, **hive}
            reader = syntax.call(
                "read_csv", [*map(mirror.blank, _with_new_partitions(paths))], blind
            )
            partitions = dict(connection.describe(f"FROM {reader}"))
            del partitions[syntax.RESERVED]
        given = options.get("filename", False)
        return cls(partitions, given if isinstance(given, str) else "filename" if given else None)

    def beside(self, columns: Mapping[str, str], options: Mapping[str, Any]) -> "PathColumns":
        """A partition that is named as a column is one with it, in a type that holds both."""
        spelt = {name.lower(): name for name in columns}
        if self.filename and self.filename.lower() in spelt:
            raise RefoldError(
                f"the files have a column named {self.filename}. Give filename='another name'."
            )
        typed, hive = {name.lower() for name in options.get("hive_types", ())}, {}
        for name, kind in self.hive.items():
            own = columns.get(name := spelt.get(name.lower(), name), kind)
            is_as_good = name.lower() in typed or (
                kind == "BIGINT" and is_integer(own) and "H" not in own
            )
            hive[name] = kind if is_as_good or own == '"NULL"' else own
        return self._replace(hive=hive)

    def names(self) -> list[str]:
        return [*filter(None, [self.filename]), *self.hive]

    def added_to(self, columns: Mapping[str, str]) -> dict[str, str]:
        return {**columns, **({self.filename: "VARCHAR"} if self.filename else {}), **self.hive}

    def texts(self, path: str, names: Iterable[str]) -> dict[str, str | None]:
        """For those of the columns `names` that come from `path`."""
        return {
            name: path if name == self.filename else self.partition(path, name)
            for name in names
            if name == self.filename or name in self.hive
        }

    def partition(self, path: str, name: str) -> str | None:
        pairs = (part.split("=") for part in path.replace("\\", "/").split("/")[:-1])
        own = [pair for pair in pairs if len(pair) == 2 and pair[0].lower() == name.lower()]
        key, text = own[0]
        if other := next((one for one in own if one[0] != key and one[1] != text), None):
            raise RefoldError(
                f"{path} has two values for one partition, in {key}={text} and {'='.join(other)}. "
                "Give hive_partitioning=false, or rename a folder."
            )
        is_null = self.hive[name] != "VARCHAR" and text.lower() in ("", "null")
        return (
            None if is_null or text == "__HIVE_DEFAULT_PARTITION__" else urllib.parse.unquote(text)
        )

    def items(
        self, names: Iterable[str], stored: Mapping[str, str], texts: Mapping[str, str]
    ) -> str:
        """A select list, from SQL for the columns in the files and for the texts of the paths."""
        items = []
        for name in names:
            value = (
                stored[name]
                if name not in texts
                else self._value(name, stored.get(name), texts[name])
            )
            items.append(f"{value} AS {syntax.identifier(name)}")
        return ", ".join(items) or f"NULL AS {syntax.RESERVED}"

    def _value(self, name: str, stored: str | None, text: str) -> str:
        kind = self.hive.get(name, "VARCHAR")
        if not stored:
            return f"CAST({text} AS {kind})"
        own, folder = f"CAST({stored} AS {kind})", f"TRY_CAST({text} AS {kind})"
        start = syntax.literal(f"a file in the folder {name}=")
        middle = syntax.literal(f" has another value in its column {name}: ")
        advice = syntax.literal(". Give hive_partitioning=false to read the files' own values.")
        error = f"error(concat({start}, {text}, {middle}, {own}, {advice}))"
        differ = f"{own} IS NOT NULL AND {text} IS NOT NULL AND {own} IS DISTINCT FROM {folder}"
        return f"CASE WHEN {differ} THEN {error} ELSE coalesce({own}, {folder}) END"


def _with_new_partitions(paths: Iterable[str]) -> list[str]:
    """Those that have a partition, a value or a set of partitions which no earlier one has."""
    seen: set[object] = set()
    kept = []
    for path in paths:
        folders = [one for one in path.replace("\\", "/").split("/")[:-1] if "=" in one]
        own = {*folders, tuple((one.partition("=")[0], one.count("=")) for one in folders)}
        if not own <= seen:
            seen |= own
            kept.append(path)
    return kept
