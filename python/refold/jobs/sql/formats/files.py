"""The files that a table's patterns match, and the columns that come from their paths."""

import os
import stat
import urllib.parse
from collections.abc import Mapping, Sequence
from typing import Any

import duckdb

from refold.cache.stamp import Stamp
from refold.errors import NoAccessError, RefoldError, UsageError
from refold.inputs.paths import absent
from refold.inputs.place import Disk, Found, as_stored
from refold.jobs.sql.duck import syntax
from refold.jobs.sql.duck.syntax import UnsupportedError
from refold.jobs.sql.formats.listing import is_own, matches_elsewhere, watch
from refold.jobs.sql.formats.overlap import local_path
from refold.jobs.sql.formats.reference import Reference
from refold.jobs.sql.work import Work
from refold.s3.url import is_s3

_HIVE_OPTIONS = ("hive_partitioning", "hive_types", "hive_types_autocast")
MULTI_FILE_OPTIONS = {"filename", "union_by_name", "allow_empty", *_HIVE_OPTIONS}


def list_files(reference: Reference, work: Work) -> list[Found]:
    """In DuckDB's order, and spelt as it spells them."""
    places, patterns = work.run.attempt.places, reference.patterns
    try:
        if other := next((p for p in patterns if not _may_list(p, work)), None):
            raise UnsupportedError(f"{other} is not a local file")
        files = [found for pattern in patterns for found in _list(pattern, reference, work)]
    except (UnsupportedError, NoAccessError, duckdb.Error) as error:
        if any(map(places.is_in_snapshot, patterns)):
            raise RefoldError(f"{error}, so it cannot share a table with a snapshot's") from None
        # DuckDB may have a way in, with its own secrets.
        raise UnsupportedError(" ".join(str(error).split())) from None
    if work.target and files:
        work.target.require_replaceable(lambda: _has_columns_of(files, reference, work))
    return files


def _has_columns_of(files: Sequence[Found], reference: Reference, work: Work) -> bool:
    """Whether the output's file could be one more of a table's `files`."""
    assert work.target
    options = {n: v for n, v in reference.options.items() if n not in MULTI_FILE_OPTIONS}

    def columns(found: Found) -> set[str]:
        def call(paths: list[str]) -> str:
            return syntax.call(reference.function, paths, options | {"hive_partitioning": False})

        given = as_stored([found]) if reference.format == "parquet" else [found]
        reader = work.mirror.read(call, options, given)
        return {name.lower() for name, _ in work.database.main.describe(f"FROM {reader}")}

    try:
        own = columns(Found(work.target.path, Disk().stamp(work.target.path)))
    except duckdb.Error:
        return False
    if reference.options.get("union_by_name") or reference.format == "json":
        # Each file of such a table may have columns of its own.
        return True
    try:
        theirs = columns(max(files, key=lambda found: bool(found.stamp.size)))
    except duckdb.Error:
        return True
    return own >= theirs


def _list(pattern: str, reference: Reference, work: Work) -> list[Found]:
    attempt = work.run.attempt
    watch([pattern], work.own, attempt)
    if place := attempt.places.of(pattern):
        if not (found := matches_elsewhere(pattern, place)) and place.exists(pattern):
            glob = os.path.join(pattern, "**/*")
            raise RefoldError(f"the input {pattern} is a folder. Name its files, as in '{glob}'.")
        files = [one for one in found if one.path == pattern or not is_own(one.path, work.own)]
    else:
        paths = [path for (path,) in work.database.main.rows("FROM glob($1)", pattern)]
        if paths == [pattern] and is_own(pattern, work.own):
            raise UsageError(f"{pattern} is both an input and an output. Name another output.")
        others = [own for own in work.own if not (work.target and own == work.target.path)]
        files = [Found(path, Disk().stamp(path)) for path in paths if not is_own(path, others)]
        if work.target:
            matched, files = files, work.target.without(files, local_path(pattern) or pattern)
            if matched and not (files or reference.options.get("allow_empty")):
                raise work.target.only_match(pattern)
    allows_none = reference.options.get("allow_empty")
    if not files and allows_none not in (None, False, True):
        raise UnsupportedError(f"refold does not follow its option allow_empty={allows_none!r}")
    if not (files or allows_none):
        raise absent(pattern, place.where if place else "")
    return files


def _may_list(pattern: str, work: Work) -> bool:
    if "://" in pattern:
        return (
            is_s3(pattern) and "?s3_" not in pattern and not work.database.has_secret_for(pattern)
        )
    if work.run.attempt.places.is_in_snapshot(pattern):
        return True
    stamp = Stamp.if_any(os.path.expanduser(pattern))
    return not stamp or stat.S_ISREG(stamp.mode)


class PathColumns:
    """Hive partitions, and the file's name."""

    def __init__(self, paths: list[str], options: Mapping[str, Any], work: Work) -> None:
        given = options.get("filename", False)
        self._filename = given if isinstance(given, str) else "filename" if given else None
        self._hive: dict[str, str] = {}
        hive = {name: options[name] for name in _HIVE_OPTIONS if name in options}
        if any(hive.values()) or any("=" in os.path.dirname(path) for path in paths):
            # With its columns given, DuckDB looks at the paths alone.
            blind = {"columns": {syntax.RESERVED: "VARCHAR"}, "auto_detect": False, **hive}
            reader = syntax.call("read_csv", [*map(work.mirror.blank, paths)], blind)
            self._hive = dict(work.database.main.describe(f"FROM {reader}"))
            del self._hive[syntax.RESERVED]

    def added_to(self, columns: Mapping[str, str]) -> dict[str, str]:
        """A partition takes the place of a column of its name."""
        if self._filename and self._filename.lower() in map(str.lower, columns):
            raise UnsupportedError(f"the files have a column named {self._filename}")
        spelt = {name.lower(): name for name in columns}
        self._hive = {spelt.get(name.lower(), name): kind for name, kind in self._hive.items()}
        return {**columns, **({self._filename: "VARCHAR"} if self._filename else {}), **self._hive}

    def offer_filename(self) -> None:
        """DuckDB gives `filename` to a query that names it, also without the option."""
        self._filename = self._filename or "filename"

    def values(self, path: str, names: Sequence[str]) -> dict[str, str]:
        """SQL for those of the columns `names` that come from `path`."""
        return {
            name: syntax.literal(path) if name == self._filename else self._partition(path, name)
            for name in names
            if name == self._filename or name in self._hive
        }

    def _partition(self, path: str, name: str) -> str:
        pairs = (part.split("=") for part in path.replace("\\", "/").split("/")[:-1])
        text = next(pair[1] for pair in pairs if len(pair) == 2 and pair[0].lower() == name.lower())
        kind = self._hive[name]
        is_null = kind != "VARCHAR" and text.lower() in ("", "null")
        value = None if is_null or text == "__HIVE_DEFAULT_PARTITION__" else text
        return f"CAST({syntax.literal(value and urllib.parse.unquote(value))} AS {kind})"
