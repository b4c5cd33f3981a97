"""The parsed columns of all a script's tables, some of which are begun before it has been read.

A rerun scans its large files while DuckDB loads. It parses them in that pass as the last run did.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any

from refold import _core
from refold.cache.store import Cache
from refold.inputs.place import Found
from refold.inputs.reader import Following
from refold.jobs.sql.formats.parsed import Guess, ParsedColumns
from refold.report.counts import Counts
from refold.report.report import Report


class ParsedTables:
    """The parsed columns of each table that one session opens."""

    def __init__(self, cache: Cache, report: Report) -> None:
        self._cache, self._report = cache, report
        self._all: list[ParsedColumns] = []
        # By their patterns, those that have been begun ahead.
        self._begun: dict[tuple[str, ...], ParsedColumns] = {}

    def ahead(
        self, noted: Sequence[Any], matches: Callable[[Sequence[str]], Sequence[Found]]
    ) -> Following:
        """For one thread, which ends before a table is opened. `noted` are the last `guesses`."""
        guesses = [*map(Guess._make, noted)]

        @functools.cache
        def files_of(patterns: tuple[str, ...]) -> dict[str, Found]:
            return {found.path: found for found in matches(patterns)}

        def follower(found: Found, top: Callable[[int], bytes]) -> _core.Follower | None:
            own = [one for one in guesses if found.path in files_of((*one.patterns,))]
            if not own:
                return None
            patterns, layout = (*own[0].patterns,), own[0].layout
            if patterns not in self._begun:
                self._begun[patterns] = self.open(patterns, [*files_of(patterns).values()])
            keys = {key for one in own if one.layout == layout for key in one.keys}
            return self._begun[patterns].follower(found.path, top, layout, sorted(keys))

        return follower

    def open(self, patterns: Sequence[str], found: Sequence[Found]) -> ParsedColumns:
        if begun := self._begun.pop((*patterns,), None):
            return begun
        self._all.append(new := ParsedColumns(self._cache, patterns, found, self._report.note))
        return new

    def settle(self) -> None:
        """Keep what has been parsed since the last call, and count its bytes as computed."""
        opened = (one for one in self._all if one not in self._begun.values())
        self._report.add(Counts(computed_bytes=sum(one.settle() for one in opened)))

    def guesses(self) -> list[Guess]:
        """For the next run."""
        return [one.guess for one in self._all if one.guess]
