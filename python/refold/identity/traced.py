"""The identity of code that reads files and the environment.

What a command will read is not known until it has run. So the cache keeps a few versions of each
description, every one with the environment and the files that its tasks used, and a random name.
The first version that still holds is the identity; if none does, a new one begins.

Invariant: a dependency is saved before any result that may rest on it, and a version only gains
dependencies. One set serves all tasks, and is validated once a run.
"""

import contextlib
import os
import stat
import threading
import time
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NoReturn

from refold import text, travel
from refold._core import digest
from refold.cache.stamp import Stamp
from refold.errors import IdentityLostError, RefoldError
from refold.identity.accesses import Access
from refold.identity.environment import Environment, named_in_file
from refold.identity.files import LOCAL, MISSING, Aspect, Files
from refold.identity.observer import AS_SENT, Dependency, Observer, Testimony, Witness
from refold.run.driver import Attempt

# Enough to go back and forth between a few branches.
_VERSIONS = 8

# File times come from a clock that lags.
_TICK_NS = 10_000_000


class TracedIdentity(Observer):
    """`description` is all that is known beforehand.

    `declared` are files that count regardless, and what lies at an `ignored` path never does.
    """

    def __init__(
        self,
        role: str,
        description: object,
        environment: Environment,
        declared: Iterable[tuple[str, str]],
        ignored: Sequence[str],
        files: Files,
        attempt: Attempt,
    ) -> None:
        super().__init__(role, ignored, files)
        self._began = time.time_ns() - _TICK_NS
        self._environment = environment
        self._attempt = attempt
        self._cache = attempt.cache
        self._key = digest(b"versions", ascii(description).encode())
        self._lock = threading.Lock()
        self._declared = self._states(declared)
        # What workers have used, and was found to be as it is here.
        self._heard: set[Dependency] = set()
        self.digest = os.urandom(32)
        self.reasons: Sequence[str] = []
        self._dependencies: set[Dependency] = set()
        self._saved = False
        # A file that one of its tasks has both used and changed, in this run.
        self.consumed: str | None = None
        if attempt.unstable:
            attempt.report.incremental = False
            self.reasons = [attempt.unstable]
        elif attempt.options.refresh:
            self.reasons = ["--refresh was given"]
        else:
            self._find_version()
        self.is_new = not self._saved
        self._cache.kept.update((self._key, self.digest))

    def _find_version(self) -> None:
        unused = []
        for name in map(bytes.fromhex, self._cache.load(self._key) or ()):
            if not (version := self._cache.load(name)):
                continue
            if not version["dependencies"]:
                # No task has used it yet, so it holds for any code, and the others come first.
                unused.append((name, version))
            elif self._take_if_it_holds(name, version):
                return
        for name, version in unused:
            if self._take_if_it_holds(name, version):
                break
        self.reasons = self.reasons or [f"this {self.role} has not run with these settings before"]

    def _take_if_it_holds(self, name: bytes, version: Any) -> bool:
        if differences := self._differences(version):
            self.reasons = self.reasons or differences
        else:
            self.digest, self._saved, self._dependencies = name, True, _listed(version)
        return not differences

    def claim(self) -> None:
        """Publish a new version at once, so that two runs that start together have the same."""
        options = self._attempt.options
        if self._saved or self._attempt.unstable or options.refresh or options.dry_run:
            return
        with self._cache.index.transaction():
            self._find_version()
            if not self._saved:
                self._cache.save(self.digest, self._begin_version())
        self._saved, self.is_new = True, False
        self._cache.kept.add(self.digest)

    def _differences(self, version: Any) -> list[str]:
        if "retired" in version:
            return [version["retired"]]
        old, new = version["environment"], self._environment.hashes
        variables = sorted(name for name in {*old, *new} if old.get(name) != new.get(name))
        found = [f"the environment changed: {text.some(variables)}"] if variables else []
        changes = sorted(set(self._changes(_listed(version))))
        return found + ([f"{text.some(changes)}, which the {self.role} uses"] if changes else [])

    def _changes(self, dependencies: Iterable[Dependency]) -> Iterator[str]:
        for aspect, path, then in dependencies:
            if (now := self._files.state(aspect, path)) != then:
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
    def is_reusable(self) -> bool:
        return not self._attempt.unstable

    @property
    def connection(self) -> str | None:
        """An address that one of its tasks has connected to, in this run or an earlier one."""
        addresses = (path for aspect, path, _ in self.files_used() if aspect == Aspect.CONNECTION)
        return min(addresses, default=None)

    def was_touched(self, since: int) -> bool:
        """Whether one of the user's files has other metadata since that time, in nanoseconds."""
        paths = (path for aspect, path, _ in self.files_used() if aspect == Aspect.FILE)
        stamps = map(Stamp.if_any, filter(self._files.is_users, paths))
        return any(s and stat.S_ISREG(s.mode) and s.ctime > since - _TICK_NS for s in stamps)

    def forgo(self, reason: str) -> None:
        """From here on nothing is reused, and what is stored serves no other run."""
        self._attempt = self._attempt._replace(unstable=reason)
        self.digest, self.is_new, self._saved, self.reasons = os.urandom(32), True, False, [reason]
        self._attempt.report.incremental = False

    def retire(self, reason: str) -> NoReturn:
        """This version never holds again, and the run starts anew."""
        self._mark_retired(reason)
        raise IdentityLostError(reason)

    def _mark_retired(self, reason: str) -> None:
        with self._cache.index.transaction():
            self._cache.save(self.digest, self._load() | {"retired": reason})

    def note_consumed(self, seen: Sequence[Access] | None) -> None:
        """After such a task nothing is reused. The run must not start anew, since the task would
        then change the file once more."""
        if not self.consumed and (path := self.consumed_in(seen)):
            with self._lock:
                self.consumed, reason = path, f"the {self.role} changes {path}, which it also uses"
                if self._saved:
                    self._mark_retired(reason)
                self.forgo(reason)

    def holds(self) -> bool:
        """Whether it still serves, in a run that goes on after the user's own code has run."""
        return not self._attempt.unstable and not any(self._changes(self.files_used()))

    def confirm(self) -> None:
        if self._saved:
            with self._lock:
                added = _listed(self._load()) - self._dependencies
                self._require_unchanged(added)
                self._dependencies |= added

    def note(self, seen: Sequence[Access] | None) -> None:
        """Take in what one task touched, or None if that is not fully known."""
        self.note_consumed(seen)
        if self._attempt.unstable:
            return
        if isinstance(seen, Testimony):
            self._hear(seen)
        else:
            self._observe(seen, self._take)

    def _take(self, found: set[Dependency]) -> None:
        self._require_unchanged(self._declared)
        self.save(found)

    def note_failure(self, seen: Sequence[Access] | None) -> None:
        """Nothing rests on a task that failed, but a change to its files may mend it."""
        if isinstance(seen, Testimony):
            with contextlib.suppress(IdentityLostError):
                self._as_here(seen.used - self._heard, seen.worker)
        elif self._attempt.report.watched.is_on:
            self._observe_failure(seen)

    def testify(self, seen: Sequence[Access] | None) -> Sequence[Access] | None:
        """For a task that gives its accesses back, in place of noting them."""
        return seen

    def on_worker(self) -> travel.Recipe:
        given = self.role, self._ignored, self._files.own
        declared, is_idle = [one[:2] for one in self._declared], bool(self._attempt.unstable)
        tell = travel.Callback(self._hear)
        return travel.once(self, Witness, self.digest, given, declared, is_idle, tell)

    def _hear(self, testimony: Testimony) -> None:
        self.written |= testimony.written
        if testimony.lost:
            raise IdentityLostError(testimony.lost)
        with contextlib.suppress(IdentityLostError):
            self._as_here(testimony.tried - self._heard, testimony.worker)
        if (news := testimony.used - self._heard) or testimony.written or not self._saved:
            self._take(self._as_here(news, testimony.worker))
            self._heard |= news

    def _as_here(self, used: Iterable[Dependency], worker: str) -> set[Dependency]:
        """Raises unless the worker's files are as they are here."""
        found = set()
        for aspect, path, theirs in sorted(used):
            ours = self._files.state(aspect, path)
            is_same = theirs.partition(LOCAL)[0] == ours.partition(LOCAL)[0]
            if not is_same and (stamp := Stamp.if_any(path)) and stamp.ctime > self._began:
                raise IdentityLostError(f"{path} changed while the job was running")
            if not is_same and theirs != AS_SENT:
                raise RefoldError(_difference(path, ours, theirs, worker, self.role))
            found.add((aspect, path, ours))
        return found

    def files_used(self) -> set[Dependency]:
        with self._lock:
            return self._dependencies | self._declared

    def save(self, found: Iterable[Dependency] = ()) -> None:
        with self._lock:
            added = {*found, *self._declared, *self._left_written()} - self._dependencies
            if self._attempt.unstable or (self._saved and not added):
                return
            added |= self._states((Aspect.VARIABLE, name) for name in self._variables_in(added))
            # A path that is known with another state has changed since the run began.
            paths = {(aspect, path) for aspect, path, _ in added}
            self._require_unchanged(known for known in self._dependencies if known[:2] in paths)
            with self._cache.index.transaction():
                version = self._load() if self._saved else self._begin_version()
                version["dependencies"] = sorted(_listed(version) | added)
                self._cache.save(self.digest, version)
            self._dependencies |= added
            self._saved = True

    def _left_written(self) -> Iterator[Dependency]:
        for path in self.written.copy():
            dependency = str(Aspect.WRITTEN), path, ""
            is_new = dependency not in self._dependencies
            if is_new and self._files.is_users(path) and os.path.exists(path):
                yield dependency

    def _variables_in(self, dependencies: Iterable[Dependency]) -> set[str]:
        """The volatile ones that the user's own scripts and settings name."""
        names: set[str] = set()
        for aspect, path, _ in dependencies:
            if aspect in (Aspect.FILE, Aspect.CODE) and self._files.is_users(path):
                names |= (own := named_in_file(path))
                self._environment.require_sent(own, path)
        return self._environment.volatile_among(names)

    def _begin_version(self) -> dict[str, object]:
        others = [] if self._attempt.options.refresh else self._cache.load(self._key) or []
        self._cache.save(self._key, [self.digest.hex(), *others][:_VERSIONS])
        return {"environment": self._environment.hashes, "dependencies": []}

    def _load(self) -> Any:
        if (version := self._cache.load(self.digest)) is None:
            raise IdentityLostError(f"the cache lost its record of the {self.role} in mid-run")
        return version

    def _require_unchanged(self, dependencies: Iterable[Dependency]) -> None:
        for change in self._changes(dependencies):
            raise IdentityLostError(f"{change} while the job was running")


def _difference(path: str, ours: str, theirs: str, worker: str, role: str) -> str:
    if theirs.startswith(MISSING):
        problem = f"has no {path}, which the {role} uses"
    elif ours.startswith(MISSING):
        problem = f"has {path}, which the {role} uses and this client lacks"
    else:
        problem = f"has other contents in {path} than this client, and the {role} uses it"
    return (
        f"the worker {worker} {problem}.\n"
        "Make them the same, or name it with --ignore-path if it does not affect the answer."
    )


def _listed(version: Any) -> set[Dependency]:
    return {(aspect, path, state) for aspect, path, state in version["dependencies"]}
