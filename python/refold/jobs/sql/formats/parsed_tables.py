"""The parsed columns of all a script's tables, some of which are begun before it has been read.

A rerun scans its large files while DuckDB loads. It parses them in that pass as the last run did.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any

from refold.cache.store import Cache
from refold.inputs.place import Found
from refold.inputs.reader import Follower, Following
from refold.jobs.sql.formats.parsed import ParsedColumns, ParseHint
from refold.options import Options
from refold.report.counts import Counts, Forecast
from refold.report.report import Report


class ParsedTables:
    """The parsed columns of each table that one session opens."""

    def __init__(self, cache: Cache, report: Report, options: Options) -> None:
        self._cache, self._report, self._options = cache, report, options
        self._all: list[ParsedColumns] = []
        # By the keys of their rows, those that have been begun ahead.
        self._begun: dict[str, ParsedColumns] = {}

    def ahead(
        self, noted: Sequence[Any], matches: Callable[[Sequence[str]], Sequence[Found]]
    ) -> Following:
        """For one thread, which ends before a table is opened. `noted` are the last `hints`."""
        hints = [*map(ParseHint._make, noted)]

        @functools.cache
        def files_of(patterns: tuple[str, ...]) -> dict[str, Found]:
            return {found.path: found for found in matches(patterns)}

        def follower(found: Found, top: Callable[[int], bytes]) -> Follower | None:
            own = [one for one in hints if found.path in files_of((*one.patterns,))]
            if not own:
                return None
            patterns, table, layout, _ = own[0]
            if table not in self._begun:
                self._begun[table] = self.open(patterns, table, [*files_of((*patterns,)).values()])
            keys = {key for one in own if one.layout == layout for key in one.keys}
            return self._begun[table].follower(found.path, top, layout, sorted(keys))

        return follower

    def open(self, patterns: Sequence[str], key: str, found: Sequence[Found]) -> ParsedColumns:
        """`key` names the table's rows. Whoever has opened those before leaves them first."""
        if begun := self._begun.pop(key, None):
            return begun
        self._settle([one for one in self._all if one.rows.key == key])
        new = ParsedColumns(self._cache, patterns, key, found, self._options, self._report.note)
        self._all.append(new)
        return new

    def settle(self) -> None:
        """Keep what has been parsed since the last call, and count its bytes as computed."""
        self._settle([one for one in self._all if one not in self._begun.values()])

    def _settle(self, some: Sequence[ParsedColumns]) -> None:
        size = sum(one.settle() for one in some)
        if self._cache.takes_columns:
            self._report.add(Counts(computed_bytes=size))
        else:
            self._report.foresee(Forecast(size=size))

    def hints(self) -> list[ParseHint]:
        """For the next run."""
        return [one.hint for one in self._all if one.hint]
