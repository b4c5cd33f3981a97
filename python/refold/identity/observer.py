"""From what tasks have touched to the states of those files."""

import abc
import contextlib
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Protocol

from refold._core import EMPTIED, WRITTEN, digest_file
from refold.errors import IdentityLostError
from refold.identity import accesses
from refold.identity.files import FileStates
from refold.process.access import Access

# An aspect, a portable path, and its state.
Dependency = tuple[str, str, str]


class Listener(Protocol):
    """A receiver of the accesses that each task has made."""

    @property
    def digest(self) -> bytes: ...

    def note(self, seen: Sequence[Access] | None) -> None: ...

    def note_failure(self, seen: Sequence[Access] | None) -> None: ...


class Observer(abc.ABC):
    """The listener of a job's real tasks, wherever they run. An `ignored` path never counts."""

    digest: bytes

    def __init__(self, role: str, ignored: Sequence[str], files: FileStates) -> None:
        self.role, self.ignored, self.files = role, ignored, files
        self._noted: set[Access] = set()
        self.written: set[str] = set()

    @abc.abstractmethod
    def note(self, seen: Sequence[Access] | None) -> None:
        """Take in what one task touched, or None if that is not fully known."""

    @abc.abstractmethod
    def note_failure(self, seen: Sequence[Access] | None) -> None:
        """Nothing rests on a task that failed, but a change to its files may mend it."""

    def portable(self, seen: Sequence[Access] | None) -> Sequence[Access] | None:
        """For a task that returns its accesses in place of noting them: what it should return."""
        return seen

    def consumed_in(self, seen: Sequence[Access] | None) -> str | None:
        """One of the user's files that a task has both used and changed."""
        return min(self._users(filter(accesses.consumed, seen or ())), default=None)

    def rewritten_in(self, seen: Sequence[Access] | None) -> dict[str, str]:
        """The user's files that a task has written from their start, each with its digest. One that
        has gone since has an empty one."""
        digests = {}
        for path in self._users(access for access in seen or () if access.uses & EMPTIED):
            with contextlib.suppress(OSError):
                if os.path.isfile(path):
                    digests[path] = digest_file(path)[:8].hex()
                elif not os.path.lexists(path):
                    digests[path] = ""
        return digests

    def _users(self, seen: Iterable[Access]) -> Iterator[str]:
        paths = (one.path for one in accesses.relevant([*seen], self.ignored))
        return filter(self.files.is_users, map(self.files.portable, paths))

    def _observe(
        self, seen: Sequence[Access] | None, take: Callable[[set[Dependency]], None]
    ) -> None:
        if seen is None:
            raise IdentityLostError(
                f"the {self.role} runs a program that cannot be traced (see --no-trace)"
            )
        seen = accesses.relevant(seen, self.ignored)
        self.written.update(accesses.left_written(seen, self.files))
        # A task mostly repeats what others did. Only a file can change between its use and now.
        fresh = [access for access in seen if access not in self._noted or access.was_file]
        take(self._states(accesses.dependencies(fresh, self.files)))
        self._noted.update(access for access in fresh if not access.uses & WRITTEN)

    def _observe_failure(self, seen: Sequence[Access] | None) -> set[Dependency]:
        seen = accesses.relevant(seen or (), self.ignored)
        self.written.update(accesses.left_written(seen, self.files))
        tried: set[Dependency] = set()
        for access in seen:
            with contextlib.suppress(IdentityLostError):
                tried |= self._states(accesses.dependencies([access], self.files))
        return tried

    def _states(self, used: Iterable[tuple[str, str]]) -> set[Dependency]:
        return {(str(aspect), path, self.files.state(aspect, path)) for aspect, path in used}
