"""The identity of code that reads files and the environment.

What a command will read is not known until it has run. So the cache keeps a few versions of each
description, every one with the environment and the files that its tasks used, and a random name.
The first version that still holds is the identity; if none does, a new one begins.

Invariant: a dependency is saved before any result that may rest on it, and a version only gains
dependencies. One set serves all tasks, and is validated once a run.
"""

import contextlib
import os
import threading
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from refold import text
from refold._core import WRITTEN, digest
from refold.engine.attempts import Attempt
from refold.errors import IdentityLostError
from refold.identity import accesses
from refold.identity.accesses import Access
from refold.identity.files import MISSING, Aspect, Files

# Enough to go back and forth between a few branches.
_VERSIONS = 8

# An aspect, a portable path, and its state.
_Dependency = tuple[str, str, str]


class TracedIdentity:
    """`description` is all that is known beforehand.

    `declared` are files that count regardless, and what lies at an `ignored` path never does.
    """

    def __init__(
        self,
        role: str,
        description: object,
        environment: Mapping[str, str],
        declared: Iterable[tuple[str, str]],
        ignored: Sequence[str],
        files: Files,
        attempt: Attempt,
    ) -> None:
        self._role = role
        self._ignored = ignored
        self._environment = environment
        self._files = files
        self._attempt = attempt
        self._cache = attempt.cache
        self._key = digest(b"versions", ascii(description).encode())
        self._lock = threading.Lock()
        self._declared = {
            (str(aspect), path, files.state(aspect, path)) for aspect, path in declared
        }
        self._noted: set[Access] = set()
        self.written: set[str] = set()

        self.digest = os.urandom(32)
        self.reasons: Sequence[str] = []
        self._dependencies: set[_Dependency] = set()
        self._saved = False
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
        self.reasons = self.reasons or [f"this {self._role} has not run with these settings before"]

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
        old, new = version["environment"], self._environment
        variables = sorted(name for name in {*old, *new} if old.get(name) != new.get(name))
        found = [f"the environment changed: {text.some(variables)}"] if variables else []
        changes = sorted(set(self._changes(_listed(version))))
        return found + ([f"{text.some(changes)}, which the {self._role} uses"] if changes else [])

    def _changes(self, dependencies: Iterable[_Dependency]) -> Iterator[str]:
        for aspect, path, then in dependencies:
            if (now := self._files.state(aspect, path)) != then:
                if MISSING in (then, now):
                    yield f"{path} {'appeared' if then == MISSING else 'is gone'}"
                elif aspect in (Aspect.NAMES, Aspect.MODULES):
                    yield f"the folder {os.path.abspath(path)} has other names in it"
                else:
                    yield f"{path} changed"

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
        if self._attempt.unstable:
            return
        if seen is None:
            raise IdentityLostError(
                f"the {self._role} runs a program that cannot be traced (see --no-trace)"
            )
        seen = accesses.relevant(seen, self._ignored)
        self.written.update(accesses.left_written(seen, self._files))
        # A task mostly repeats what others did. Only a file can change between its use and now.
        fresh = [access for access in seen if access not in self._noted or access.was_file]
        used = accesses.dependencies(fresh, self._files)
        found = {(str(aspect), path, self._files.state(aspect, path)) for aspect, path in used}
        self._require_unchanged(self._declared)
        self.save(found)
        self._noted.update(access for access in fresh if not access.uses & WRITTEN)

    def note_failure(self, seen: Sequence[Access] | None) -> None:
        """Nothing rests on a task that failed, but a change to its files may mend it."""
        if self._attempt.report.watched.is_on:
            seen = accesses.relevant(seen or (), self._ignored)
            self.written.update(accesses.left_written(seen, self._files))
            for access in seen:
                with contextlib.suppress(IdentityLostError):
                    for aspect, path in accesses.dependencies([access], self._files):
                        self._files.state(aspect, path)

    def files_used(self) -> set[_Dependency]:
        with self._lock:
            return self._dependencies | self._declared

    def save(self, found: Iterable[_Dependency] = ()) -> None:
        with self._lock:
            added = {*found, *self._declared} - self._dependencies
            if self._attempt.unstable or (self._saved and not added):
                return
            # A path that is known with another state has changed since the run began.
            paths = {(aspect, path) for aspect, path, _ in added}
            self._require_unchanged(known for known in self._dependencies if known[:2] in paths)
            with self._cache.index.transaction():
                version = self._load() if self._saved else self._begin_version()
                version["dependencies"] = sorted(_listed(version) | added)
                self._cache.save(self.digest, version)
            self._dependencies |= added
            self._saved = True

    def _begin_version(self) -> dict[str, object]:
        others = [] if self._attempt.options.refresh else self._cache.load(self._key) or []
        self._cache.save(self._key, [self.digest.hex(), *others][:_VERSIONS])
        return {"environment": self._environment, "dependencies": []}

    def _load(self) -> Any:
        if (version := self._cache.load(self.digest)) is None:
            raise IdentityLostError(f"the cache lost its record of the {self._role} in mid-run")
        return version

    def _require_unchanged(self, dependencies: Iterable[_Dependency]) -> None:
        for change in self._changes(dependencies):
            raise IdentityLostError(f"{change} while the job was running")


def _listed(version: Any) -> set[_Dependency]:
    return {(aspect, path, state) for aspect, path, state in version["dependencies"]}
