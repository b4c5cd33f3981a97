"""A program's record in the cache: its long spans, and the segment files that hold them.

A run adds a segment for each worker. So that a rerun writes only what it computed, the segments of
earlier runs stay for as long as half of each is in use.
"""

import collections
import os
from collections.abc import Iterator
from typing import Any

from refold.cache.result import Result
from refold.cache.store import Cache
from refold.jobs.exec.journal import Journal, Read, Span, field

_MOST_OLD_SEGMENTS = 64


class SpanRecord:
    """The spans of a program's last run."""

    def __init__(self, cache: Cache, stored: dict[str, Any] | None) -> None:
        stored = stored or {"code": None, "carried": [], "spans": [], "reads": [], "segments": []}
        self._cache, self._carried = cache, stored["carried"]
        self.code: int | None = stored["code"]
        self.spans = [Span(*numbers) for numbers in stored["spans"]]
        self.reads = [Read(*fields) for fields in stored["reads"]]
        self.work = sum(span.nanoseconds for span in self.spans)
        self._digests: dict[int, str] = dict(stored["segments"])
        self._segments: dict[int, Result] = {}

    def plan(self) -> Iterator[str]:
        yield f"first {max(self._digests, default=0) + 1}"
        if self.code is None:
            return
        yield from (f"code {self.code}", f"work {self.work}", *self._carried)
        used = collections.Counter[int]()
        for span in self.spans:
            used[span.segment] += span.size
        # Together they are checked on all cores.
        self._cache.fetch([(self._digests[number], {}) for number in used])
        for rank, (number, size) in enumerate(used.most_common()):
            for segment in self._cache.fetch([(self._digests[number], {})]) or ():
                self._segments[number] = segment
                stays = rank < _MOST_OLD_SEGMENTS and 2 * size >= segment.size
                yield f"segment {number} {field(segment.path)} {int(stays)}"
        intact = (span for span in self.spans if span.segment in self._segments)
        yield from (" ".join(("span", *map(str, span))) for span in intact)

    def replaced_by(self, journal: Journal, folder: str) -> dict[str, Any]:
        """Puts the run's new segments in the cache, and gives what is to be stored."""
        segments = []
        for number in {span.segment for span in journal.spans}:
            if not (segment := self._segments.get(number)):
                self._cache.add(segment := Result.of(os.path.join(folder, str(number)), {}))
            self._cache.keep_result(segment)
            segments.append((number, segment.digest.hex()))
        lists = {"carried": journal.carried, "spans": journal.spans, "reads": journal.reads}
        return {"code": journal.code, "segments": segments, **lists}
