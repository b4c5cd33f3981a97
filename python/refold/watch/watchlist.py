"""What a run has read, so that `--watch` can tell when to run again.

Each thing is looked at before the run reads it, so a change during the run counts too.
"""

import functools
import os
import threading
import time
from collections.abc import Callable, Iterable

from refold.cache.stamp import Stamp
from refold.errors import RefoldError
from refold.inputs.place import Found
from refold.inputs.places import Places
from refold.options import Options
from refold.s3.url import is_s3

# It gives paths, each with a state that any change alters.
StateProbe = Callable[[], Iterable[tuple[str, object] | Found]]
# By name and aspect, each path's state.
States = dict[tuple[str, str], dict[str, object]]

# S3 bills for each request, and sends no events.
_REMOTE_SECONDS = 5


class Watchlist:
    """The files and patterns of one run, each with a way to look at it again."""

    def __init__(self, is_on: bool) -> None:
        self.is_on = is_on
        self._probes: dict[tuple[str, str], StateProbe] = {}
        self._first: States = {}
        self._ignored: set[str] = set()
        self._lock = threading.Lock()

    def add(self, name: str, probe: StateProbe, aspect: str = "") -> None:
        """`name` is a path or a glob."""
        with self._lock:
            if self.is_on and (name, aspect) not in self._probes:
                self._probes[name, aspect] = probe
                self._first[name, aspect] = _states(name, probe)

    def add_file(self, path: str) -> None:
        self.add(path, lambda: [(path, Stamp.if_any(path))], "stamp")

    def add_input(self, pattern: str, places: Places, probe: StateProbe) -> None:
        if not places.is_in_snapshot(pattern):
            self.add(pattern, _seldom(probe) if is_s3(pattern) else probe)

    def add_snapshot(self, options: Options) -> None:
        """`latest` moves, and so does a tag."""
        if self.is_on and (given := options.snapshot) is not None:
            from refold.snapshots.repository import Repository

            repository, name = Repository(options.repo), f"the snapshot {given}"

            def probe() -> list[tuple[str, object]]:
                return [(name, repository.name_of(given))]

            self.add(name, _seldom(probe) if is_s3(repository.url) else probe)

    def ignore(self, paths: Iterable[str]) -> None:
        """The job itself writes these files, or writes in these folders."""
        self._ignored.update(os.path.join(os.path.abspath(path), "") for path in paths)

    def inherit(self, earlier: "Watchlist", states: States) -> None:
        """A run that failed may not have come to all that the job reads."""
        self._probes = earlier._probes | self._probes
        self._first = states | self._first
        self._ignored |= earlier._ignored

    def look(self) -> States:
        return {key: _states(key[0], probe) for key, probe in self._probes.items()}

    def changed(self, now: States) -> list[str]:
        """The paths whose states are not those that the run saw."""
        paths = {
            path
            for key, first in self._first.items()
            if first != now[key]
            for path in first.keys() | now[key].keys()
            if first.get(path) != now[key].get(path)
        }
        ignored = tuple(self._ignored)
        return sorted(p for p in paths if not (os.path.abspath(p) + os.sep).startswith(ignored))

    def folders(self) -> set[str]:
        """Those in which a change is likely to show."""
        names = {name for name, _ in self._first}
        paths = names.union(*self._first.values())
        near = {os.path.dirname(path) for path in paths} | names
        return {os.path.abspath(path) for path in near if os.path.isdir(path or ".")}


def _seldom(probe: StateProbe) -> StateProbe:
    latest = functools.lru_cache(maxsize=1)(lambda _period: [*probe()])
    return lambda: latest(time.monotonic() // _REMOTE_SECONDS)


def _states(name: str, probe: StateProbe) -> dict[str, object]:
    try:
        return {seen[0]: seen[1] for seen in probe()}
    except RefoldError as error:
        return {name: str(error)}
