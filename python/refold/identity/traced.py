"""The identity of code that reads files and the environment.

What a command will read is not known until it has run. So the cache keeps a few versions of each
description, every one with the environment and the files that its tasks used, and a random name.
The first version that still holds is the identity; if none does, a new one begins.

Invariant: a dependency is saved before any result that may rest on it, and a version only gains
dependencies. One set serves all tasks, and is validated once a run.
"""

import abc
import json
import os
import stat
import threading
import time
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple, NoReturn

from refold import text
from refold.cache.entry import Entry, EntryKind
from refold.cache.stamp import Stamp
from refold.cache.store import Cache
from refold.errors import IdentityLostError
from refold.identity.environment import Environment, named_in_file
from refold.identity.files import MISSING, Aspect, FileStates
from refold.identity.observer import Dependency, Observer
from refold.process.access import Access

# Enough to go back and forth between a few branches.
_VERSIONS = 8

# File times come from a clock that lags.
_TICK_NS = 10_000_000


class _Version(NamedTuple):
    """One version of some code: what its tasks have seen."""

    environment: dict[str, str]
    dependencies: frozenset[Dependency] = frozenset()
    # If set, why it never holds again.
    retired: str | None = None


class _VersionKind(EntryKind[_Version]):
    """The sort of entry that holds a version, under its random name."""

    def encode(self, value: _Version) -> bytes:
        return json.dumps([value.environment, sorted(value.dependencies), value.retired]).encode()

    def decode(self, data: bytes) -> _Version:
        environment, dependencies, retired = json.loads(data)
        return _Version(environment, frozenset(map(tuple, dependencies)), retired)


_VERSION = _VersionKind("version")
# By a description, the names of its versions in hex, the newest first.
_NAMES = EntryKind[list[str]]("versions")


class ForeignTrace(list[Access], abc.ABC):
    """A stand-in for accesses that were made on another machine, whose files may differ."""

    @abc.abstractmethod
    def tell(self, identity: "TracedIdentity") -> None: ...

    @abc.abstractmethod
    def tell_of_failure(self, identity: "TracedIdentity") -> None: ...


class TracedIdentity(Observer):
    """The identity of one version of the user's code. `description` is what is known beforehand.

    `declared` are files that count regardless. With a reason for `no_reuse` it is never stored.
    """

    def __init__(
        self,
        role: str,
        description: object,
        environment: Environment,
        declared: Iterable[tuple[str, str]],
        ignored: Sequence[str],
        files: FileStates,
        cache: Cache,
        no_reuse: str | None,
    ) -> None:
        super().__init__(role, ignored, files)
        self.began = time.time_ns() - _TICK_NS
        self._environment, self._cache, self.is_reusable = environment, cache, not no_reuse
        self._names = cache.entry(_NAMES, description)
        self._lock = threading.Lock()
        self.declared = self._states(declared)
        # What other machines have used, and was found to be as it is here.
        self.verified: set[Dependency] = set()
        self.digest = os.urandom(32)
        self.reasons: Sequence[str] = []
        self._dependencies: set[Dependency] = set()
        self.is_saved = False
        # A file that one of its tasks has both used and changed, in this run.
        self.consumed: str | None = None
        if no_reuse:
            self.reasons = [no_reuse]
        else:
            self.reasons = ["--refresh was given"] if cache.entry.refresh else []
            self._find_version()
        self.is_new = not self.is_saved

    def _entry(self, name: bytes) -> Entry[_Version]:
        return self._cache.entry.at(_VERSION, name)

    def _find_version(self) -> None:
        unused = []
        for name in map(bytes.fromhex, self._names.load() or ()):
            if not (version := self._entry(name).load()):
                continue
            if not version.dependencies:
                # No task has used it yet, so it holds for any code, and the others come first.
                unused.append((name, version))
            elif self._take_if_it_holds(name, version):
                return
        for name, version in unused:
            if self._take_if_it_holds(name, version):
                break
        self.reasons = self.reasons or [f"this {self.role} has not run with these settings before"]

    def _take_if_it_holds(self, name: bytes, version: _Version) -> bool:
        if differences := self._differences(version):
            self.reasons = self.reasons or differences
        else:
            self.digest, self.is_saved, self._dependencies = name, True, {*version.dependencies}
        return not differences

    def claim(self) -> None:
        """Publish a new version at once, so that two runs that start together have the same.

        Under `--refresh` that waits for the first answer, since it takes the old ones' place.
        """
        if self.is_saved or not self.is_reusable or self._cache.entry.refresh:
            return
        with self._cache.index.transaction():
            self._find_version()
            if not self.is_saved:
                self._entry(self.digest).save(self._begin_version())
        self.is_saved, self.is_new = True, False

    def _differences(self, version: _Version) -> list[str]:
        if version.retired:
            return [version.retired]
        old, new = version.environment, self._environment.hashes
        variables = sorted(name for name in {*old, *new} if old.get(name) != new.get(name))
        found = [f"the environment changed: {text.some(variables)}"] if variables else []
        changes = sorted(set(self._changes(version.dependencies)))
        return found + ([f"{text.some(changes)}, which the {self.role} uses"] if changes else [])

    def _changes(self, dependencies: Iterable[Dependency]) -> Iterator[str]:
        for aspect, path, then in dependencies:
            if (now := self.files.state(aspect, path)) != then:
                was_there, is_there = (not one.startswith(MISSING) for one in (then, now))
                if aspect == Aspect.VARIABLE:
                    yield f"the variable {path} changed"
                elif was_there != is_there:
                    yield f"{path} {'appeared' if is_there else 'is gone'}"
                elif aspect in (Aspect.NAMES, Aspect.MODULES):
                    yield f"the folder {os.path.abspath(path)} has other names in it"
                else:
                    yield f"{path} changed"

    @property
    def connection(self) -> str | None:
        """An address that one of its tasks has connected to, in this run or an earlier one."""
        addresses = (path for aspect, path, _ in self.files_used() if aspect == Aspect.CONNECTION)
        return min(addresses, default=None)

    def was_touched(self, since: int) -> bool:
        """Whether one of the user's files has other metadata since that time, in nanoseconds."""
        paths = (path for aspect, path, _ in self.files_used() if aspect == Aspect.FILE)
        stamps = map(Stamp.if_any, filter(self.files.is_users, paths))
        return any(s and stat.S_ISREG(s.mode) and s.ctime > since - _TICK_NS for s in stamps)

    def forgo(self, reason: str) -> None:
        """From here on nothing is reused, and what is stored serves no other run."""
        self.is_reusable = False
        self.digest = os.urandom(32)
        self.is_new = True
        self.is_saved = False
        self.reasons = [reason]

    def retire(self, reason: str) -> NoReturn:
        """This version never holds again, and the run starts anew."""
        self._mark_retired(reason)
        raise IdentityLostError(reason)

    def _mark_retired(self, reason: str) -> None:
        with self._cache.index.transaction():
            self._entry(self.digest).save(self._load()._replace(retired=reason))

    def note_consumed(self, seen: Sequence[Access] | None) -> None:
        """After such a task nothing is reused. The run must not start anew, since the task would
        then change the file once more."""
        if not self.consumed and (path := self.consumed_in(seen)):
            with self._lock:
                self.consumed, reason = path, f"the {self.role} changes {path}, which it also uses"
                if self.is_saved:
                    self._mark_retired(reason)
                self.forgo(reason)

    def holds(self) -> bool:
        """Whether it still serves, in a run that goes on after the user's own code has run."""
        return self.is_reusable and not any(self._changes(self.files_used()))

    def confirm(self) -> None:
        if self.is_saved:
            with self._lock:
                added = self._load().dependencies - self._dependencies
                self._require_unchanged(added)
                self._dependencies |= added

    def note(self, seen: Sequence[Access] | None) -> None:
        self.note_consumed(seen)
        if self.is_reusable and isinstance(seen, ForeignTrace):
            seen.tell(self)
        elif self.is_reusable:
            self._observe(seen, self.take)

    def take(self, found: set[Dependency]) -> None:
        """Add what a task has used, and save the version."""
        self._require_unchanged(self.declared)
        self.save(found)

    def note_failure(self, seen: Sequence[Access] | None) -> None:
        if isinstance(seen, ForeignTrace):
            seen.tell_of_failure(self)
        elif self.files.is_watched:
            self._observe_failure(seen)

    def files_used(self) -> set[Dependency]:
        with self._lock:
            return self._dependencies | self.declared

    def save(self, found: Iterable[Dependency] = ()) -> None:
        with self._lock:
            added = {*found, *self.declared, *self._left_written()} - self._dependencies
            if not self.is_reusable or (self.is_saved and not added):
                return
            added |= self._states((Aspect.VARIABLE, name) for name in self._variables_in(added))
            # A path that is known with another state has changed since the run began.
            paths = {(aspect, path) for aspect, path, _ in added}
            self._require_unchanged(known for known in self._dependencies if known[:2] in paths)
            with self._cache.index.transaction():
                version = self._load() if self.is_saved else self._begin_version()
                grown = version._replace(dependencies=version.dependencies | added)
                self._entry(self.digest).save(grown)
            self._dependencies |= added
            self.is_saved = True

    def _left_written(self) -> Iterator[Dependency]:
        for path in self.written.copy():
            dependency = str(Aspect.WRITTEN), path, ""
            is_new = dependency not in self._dependencies
            if is_new and self.files.is_users(path) and os.path.exists(path):
                yield dependency

    def _variables_in(self, dependencies: Iterable[Dependency]) -> set[str]:
        """The volatile ones that the user's own scripts and settings name."""
        names: set[str] = set()
        for aspect, path, _ in dependencies:
            if aspect in (Aspect.FILE, Aspect.CODE) and self.files.is_users(path):
                names |= (own := named_in_file(path))
                self._environment.require_sent(own, path)
        return self._environment.volatile_among(names)

    def _begin_version(self) -> _Version:
        self._names.save([self.digest.hex(), *(self._names.load() or ())][:_VERSIONS])
        return _Version(self._environment.hashes)

    def _load(self) -> _Version:
        if (version := self._entry(self.digest).load()) is None:
            raise IdentityLostError(f"the cache lost its record of the {self.role} in mid-run")
        return version

    def _require_unchanged(self, dependencies: Iterable[Dependency]) -> None:
        for change in self._changes(dependencies):
            raise IdentityLostError(f"{change} while the job was running")
