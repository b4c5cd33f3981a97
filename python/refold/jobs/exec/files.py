"""The program's input files, and where they differ from those that its record was made on.

Which files they are is known only from a run. So those of the last run are scanned before this one,
and new ones after it. The scan is only a shortcut: the runtime hashes the pages that it does not
vouch for.
"""

import contextlib
import os
import stat
import time
from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple

from refold import _core
from refold.cache.entry import BytesKind, Entry
from refold.cache.stamp import Observation, Stamp
from refold.cache.store import Cache
from refold.errors import RefoldError
from refold.inputs.place import Found
from refold.inputs.places import Places
from refold.inputs.scan import Scanner
from refold.inputs.source import Source, is_compressed
from refold.inputs.stretches import Stretch
from refold.jobs.exec.journal import Journal, field
from refold.options import Options
from refold.report.counts import Counts
from refold.report.report import InputVersion, Report
from refold.run.changes import Changes
from refold.watch.watchlist import Watchlist

# A larger file is known by its stamp alone. The runtime hashes it where it is mapped, with no copy
# and no cuts, which takes about a third of the scan's time.
_LARGEST_SCANNED = 128 << 20
# By the name of its content, the chunks of a file that spans have read.
_CHUNKS = BytesKind("chunks that spans read")


class ScannedInput(NamedTuple):
    """One version of a program's input. A large one has no `source`."""

    stamp: Stamp
    content: str
    source: Source | None


class ProgramInputs:
    """A program's inputs. `before` names, by path, the contents that its record was made on."""

    def __init__(
        self,
        before: Mapping[str, str],
        cache: Cache,
        options: Options,
        places: Places,
        watched: Watchlist,
        report: Report,
    ) -> None:
        self.before, self._cache, self._options = before, cache, options
        self._places, self._watched, self._report = places, watched, report
        self._began = time.time_ns()
        # That of all the files which the run has opened.
        self.size = 0
        self._scanned: dict[str, ScannedInput] = {}
        self.changed: dict[str, list[Stretch]] = {}

    def compare(self) -> None:
        """Before the run."""
        for path in self.before:
            self._watched.add_file(path)
        self._scan(self.before)
        for path, (stamp, content, source) in self._scanned.items():
            if content == self.before[path]:
                self.changed[path] = []
            elif not source:
                self._report.add(Counts(scanned_bytes=stamp.size))
            elif (earlier := self._chunks(self.before[path]).load()) is not None:
                self.changed[path] = _core.stretches_out_of_place(earlier, source.chunks)

    def plan(self) -> Iterator[str]:
        for path, stretches in self.changed.items():
            ends = (end for stretch in stretches for end in stretch)
            numbers = (str(number % 2**64) for number in (*self._scanned[path].stamp, *ends))
            yield " ".join(("file", field(path), *numbers))

    def take(self, journal: Journal) -> bool:
        """After the run. Says whether every mapped file has held still, as the record needs."""
        opened = {p: stamp for p, stamp in journal.inputs.items() if p not in journal.outputs}
        self._scanned = {p: it for p, it in self._scanned.items() if opened.get(p) == it.stamp}
        still = {path for path, stamp in journal.inputs.items() if Stamp.if_any(path) == stamp}
        self._scan(sorted(still & opened.keys() - self._scanned.keys()))
        self._scanned = {p: it for p, it in self._scanned.items() if opened[p] == it.stamp}
        for path in filter(_is_data, opened):
            self._watched.add_file(path)
            self.size += opened[path].size
        # A write in the same clock tick as an earlier one would not have shown.
        settled = self._scanned.keys() | journal.outputs.keys()
        return journal.mapped <= still & settled

    def keep(self, mapped: Iterable[str]) -> dict[str, str]:
        """Store what the next run compares with, and give its `before`."""
        for path in self._scanned.keys() & mapped:
            _, content, source = self._scanned[path]
            entry = self._chunks(content)
            if source and self.changed.get(path) != []:
                entry.save(source.chunks)
        return self._contents()

    def explain(self) -> dict[str, InputVersion]:
        now = self._contents()
        self._report.explain(*Changes.between(self.before or now, now)._replace(left=()).reasons())
        versions = {
            path: InputVersion(stamp.size, stamp, content)
            for path, (stamp, content, _) in self._scanned.items()
        }
        self._report.list_inputs(versions, self.before)
        return versions

    def _chunks(self, content: str) -> Entry[bytes]:
        return self._cache.entry(_CHUNKS, content)

    def _contents(self) -> dict[str, str]:
        return {path: scanned.content for path, scanned in self._scanned.items()}

    def _scan(self, paths: Iterable[str]) -> None:
        scanner = Scanner(self._cache, self._options, self._places, frozenset(), {})
        for path in [*filter(_is_data, paths)]:
            observed = Observation.if_quiet_since(path, self._began)
            if not (observed and stat.S_ISREG((stamp := observed.stamp).mode)):
                continue
            # Of a compressed file, the scan would give the chunks of what is in it.
            if stamp.size > _LARGEST_SCANNED or is_compressed(path):
                content = stamp.encode().decode() if observed.settled else os.urandom(8).hex()
                self._scanned[path] = ScannedInput(stamp, content, None)
                continue
            with contextlib.suppress(RefoldError):
                scanner.scan([Found(path, stamp)], self._options.threads)
                if Stamp.if_any(path) == stamp:
                    source = scanner.source(path)
                    self._scanned[path] = ScannedInput(stamp, source.content, source)
        self._report.add(Counts(scanned_bytes=scanner.scanned_bytes))


def _is_data(path: str) -> bool:
    return not path.startswith(("/proc/", "/sys/", "/memfd:"))
