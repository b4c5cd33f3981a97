"""Lists the files that a table's patterns match, without the run's own outputs."""

import glob
import os
import stat
from collections.abc import Sequence
from typing import NamedTuple

import duckdb

from refold.cache.scratch import STAGING_PREFIX
from refold.cache.stamp import Stamp
from refold.errors import NoAccessError, RefoldError, UsageError
from refold.inputs.paths import absent
from refold.inputs.place import Disk, Found, as_stored
from refold.inputs.places import Places
from refold.jobs.sql.duck import syntax
from refold.jobs.sql.duck.database import Database
from refold.jobs.sql.duck.syntax import UnsupportedError
from refold.jobs.sql.formats.listing import (
    EarlierListing,
    is_own,
    matches,
    matches_elsewhere,
    watch,
    without_own,
)
from refold.jobs.sql.formats.mirror import Mirror
from refold.jobs.sql.formats.overlap import local_path
from refold.jobs.sql.formats.path_columns import HIVE_OPTIONS
from refold.jobs.sql.formats.reference import LAKE_READERS, LOG_READERS, Reference
from refold.jobs.sql.formats.table_logs import patterns_of, require_no_table, root_of
from refold.run.overwrite import Target
from refold.s3.url import is_s3, is_same_object
from refold.watch.watchlist import Watchlist

MULTI_FILE_OPTIONS = {"filename", "union_by_name", "allow_empty", *HIVE_OPTIONS}


class FileLister(NamedTuple):
    """The lister of tables' files. It passes over `own` real paths, and over the file of `-o`."""

    places: Places
    watched: Watchlist
    database: Database
    mirror: Mirror
    own: Sequence[str]
    target: Target | None
    earlier: EarlierListing

    def files(self, reference: Reference) -> list[Found]:
        """In DuckDB's order, and spelt as it spells them."""
        places, patterns = self.places, reference.patterns
        try:
            if other := next((p for p in patterns if not self._may_list(p)), None):
                raise UnsupportedError(f"{other} is not a local file")
            files = [found for pattern in patterns for found in self._list(pattern, reference)]
        except (UnsupportedError, NoAccessError, duckdb.Error) as error:
            if any(map(places.is_in_snapshot, patterns)):
                raise RefoldError(
                    f"{error}, so it cannot share a table with a snapshot's"
                ) from None
            # DuckDB may have a way in, with its own secrets.
            raise UnsupportedError(" ".join(str(error).split())) from None
        if self.target and files:
            self.target.require_replaceable(lambda: self._has_columns_of(files, reference))
        return files

    def resolved(self, reference: Reference) -> Reference:
        """With a path for each `file://` URL, and with the glob that DuckDB takes a folder for."""
        if reference.function in LAKE_READERS:
            return reference
        patterns = []
        for given in reference.patterns:
            pattern = (given.lower().startswith("file:") and local_path(given)) or given
            if reference.function not in LOG_READERS and self._is_folder(pattern):
                pattern = os.path.join(pattern, "**", f"*.{reference.format}")
            patterns.append(pattern)
        return reference._replace(patterns=patterns)

    def _is_folder(self, pattern: str) -> bool:
        if glob.has_magic(pattern) or ("://" in pattern and not self._may_list(pattern)):
            return False
        try:
            if place := self.places.of(pattern):
                return place.exists(pattern) and stat.S_ISDIR(place.stamp(pattern).mode)
        except NoAccessError:
            return False
        return os.path.isdir(os.path.expanduser(pattern))

    def state(self, reference: Reference) -> list[Found]:
        """The files that change whenever the table does."""
        patterns = self.resolved(reference).patterns
        if reference.function in LAKE_READERS:
            patterns = patterns_of(reference.function, root_of(*reference[:2]))
        return matches(patterns, self.own, self.places)

    def _globbed(self, pattern: str) -> list[Found]:
        paths = [path for (path,) in self.database.main.rows("FROM glob($1)", pattern)]
        pairs = zip(paths, Stamp.each(paths), strict=True)
        # What another run has staged, or has in the cache, may have gone since.
        there = (
            (path, stamp)
            for path, stamp in pairs
            if stamp or not (STAGING_PREFIX in path or is_own(path, self.own))
        )
        return [Found(path, stamp or Disk().stamp(path)) for path, stamp in there]

    def _has_columns_of(self, files: Sequence[Found], reference: Reference) -> bool:
        """Whether the output's file could be one more of a table's `files`."""
        assert self.target
        if reference.function in LOG_READERS:
            return True
        options = {n: v for n, v in reference.options.items() if n not in MULTI_FILE_OPTIONS}

        def columns(found: Found) -> set[str]:
            def call(paths: list[str]) -> str:
                return syntax.call(
                    reference.function, paths, options | {"hive_partitioning": False}
                )

            given = as_stored([found]) if reference.format == "parquet" else [found]
            reader = self.mirror.read(call, options, given)
            return {name.lower() for name, _ in self.database.main.describe(f"FROM {reader}")}

        try:
            own = columns(Found(self.target.path, Disk().stamp(self.target.path)))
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

    def _list(self, pattern: str, reference: Reference) -> list[Found]:
        watch([pattern], self.own, self.places, self.watched)
        others = [own for own in self.own if not (self.target and own == self.target.path)]
        if place := self.places.of(pattern):
            if not (found := matches_elsewhere(pattern, place)) and place.exists(pattern):
                below = os.path.join(pattern, "**/*")
                raise RefoldError(
                    f"the input {pattern} is a folder. Name its files, as in '{below}'."
                )
            files = [one for one in found if one.path == pattern or not is_own(one.path, others)]
            if self.target and is_same_object(pattern, self.target.path):
                raise both_input_and_output(pattern)
        else:
            files = self.earlier.as_duckdb(pattern) or self._globbed(pattern)
            if len(files) == 1 and files[0].path == pattern and is_own(pattern, self.own):
                raise both_input_and_output(pattern)
            files = without_own(files, others)
        if self.target:
            matched, files = files, self.target.without(files, local_path(pattern) or pattern)
            if matched and not (files or reference.options.get("allow_empty")):
                raise self.target.only_match(pattern)
        if reference.format == "parquet" and glob.has_magic(pattern):
            require_no_table(pattern, (found.path for found in files), self.places)
        allows_none = reference.options.get("allow_empty")
        if not files and allows_none not in (None, False, True):
            raise UnsupportedError(f"refold does not follow its option allow_empty={allows_none!r}")
        if not (files or allows_none):
            raise absent(pattern, place.where if place else "")
        return files

    def _may_list(self, pattern: str) -> bool:
        if "://" in pattern:
            return (
                is_s3(pattern)
                and "?s3_" not in pattern
                and not self.database.has_secret_for(pattern)
            )
        if self.places.is_in_snapshot(pattern):
            return True
        stamp = Stamp.if_any(os.path.expanduser(pattern))
        return not stamp or stat.S_ISREG(stamp.mode)


def both_input_and_output(path: str) -> UsageError:
    return UsageError(f"{path} is both an input and an output. Name another output.")
