"""From what tasks have touched to the states of those files, wherever the tasks ran.

A cluster's worker takes the states of its own files, and the client holds them against its own.
"""

import contextlib
import os
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from typing import Protocol

from refold import travel
from refold._core import EMPTIED, WRITTEN, digest_file
from refold.errors import IdentityLostError
from refold.identity import accesses
from refold.identity.accesses import Access
from refold.identity.files import Aspect, Files

# An aspect, a portable path, and its state.
Dependency = tuple[str, str, str]

# In place of a state, for what a worker has from the client.
AS_SENT = "as sent"


class Listener(Protocol):
    """It is told what a task has touched. A `TracedIdentity` is one."""

    @property
    def digest(self) -> bytes: ...

    def note(self, seen: Sequence[Access] | None) -> None: ...

    def note_failure(self, seen: Sequence[Access] | None) -> None: ...


class Testimony(list[Access]):
    """It stands for the accesses of a worker's tasks, which only that worker can make sense of."""

    def __init__(self, worker: str) -> None:
        self.worker = worker
        self.used: set[Dependency] = set()
        self.written: set[str] = set()
        # By tasks that failed.
        self.tried: set[Dependency] = set()
        # If set, why the identity no longer holds.
        self.lost: str | None = None


class Observer:
    """What lies at an `ignored` path never counts."""

    def __init__(self, role: str, ignored: Sequence[str], files: Files) -> None:
        self.role, self._ignored, self._files = role, ignored, files
        self._noted: set[Access] = set()
        self.written: set[str] = set()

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
        paths = (one.path for one in accesses.relevant([*seen], self._ignored))
        return filter(self._files.is_users, map(self._files.portable, paths))

    def _observe(
        self, seen: Sequence[Access] | None, take: Callable[[set[Dependency]], None]
    ) -> None:
        if seen is None:
            raise IdentityLostError(
                f"the {self.role} runs a program that cannot be traced (see --no-trace)"
            )
        seen = accesses.relevant(seen, self._ignored)
        self.written.update(accesses.left_written(seen, self._files))
        # A task mostly repeats what others did. Only a file can change between its use and now.
        fresh = [access for access in seen if access not in self._noted or access.was_file]
        take(self._states(accesses.dependencies(fresh, self._files)))
        self._noted.update(access for access in fresh if not access.uses & WRITTEN)

    def _observe_failure(self, seen: Sequence[Access] | None) -> set[Dependency]:
        seen = accesses.relevant(seen or (), self._ignored)
        self.written.update(accesses.left_written(seen, self._files))
        tried: set[Dependency] = set()
        for access in seen:
            with contextlib.suppress(IdentityLostError):
                tried |= self._states(accesses.dependencies([access], self._files))
        return tried

    def _states(self, used: Iterable[tuple[str, str]]) -> set[Dependency]:
        return {(str(aspect), path, self._files.state(aspect, path)) for aspect, path in used}


class Witness(Observer):
    """A `TracedIdentity` on a worker. It repeats all that it has seen, since replies get lost.

    It `is_idle` in a run that stores nothing.
    """

    def __init__(
        self,
        digest: bytes,
        given: tuple[str, Sequence[str], Collection[str]],
        declared: Sequence[tuple[str, str]],
        is_idle: bool,
        tell: Callable[[Testimony], None],
    ) -> None:
        site, (role, ignored, own) = travel.here(), given
        super().__init__(role, ignored, Files(site.cache, own))
        self.digest, self._declared, self._is_idle = digest, declared, is_idle
        self._testimony, self._has_news = Testimony(site.worker), False
        site.at_reply.append(lambda: tell(self._testimony) if self._has_news else None)

    def note(self, seen: Sequence[Access] | None) -> None:
        self._has_news = True
        self._take_in(seen)

    def note_failure(self, seen: Sequence[Access] | None) -> None:
        self._has_news = True
        if not self._is_idle:
            self._testimony.tried.update(self._as_clients(self._observe_failure(seen)))

    def testify(self, seen: Sequence[Access] | None) -> Sequence[Access] | None:
        try:
            self._take_in(seen)
        except IdentityLostError as error:
            self._testimony.lost = str(error)
        return self._testimony

    def _take_in(self, seen: Sequence[Access] | None) -> None:
        if self._is_idle:
            return
        sent = {*travel.here().stand_ins.values()}
        used = self._states(one for one in self._declared if one[1] not in sent)
        self._observe(seen, used.update)
        self._testimony.used.update(self._as_clients(used))
        self._testimony.written = self.written

    def _as_clients(self, used: Iterable[Dependency]) -> Iterator[Dependency]:
        site = travel.here()
        for aspect, path, state in used:
            if site.lacks_folder and (aspect, path) == (Aspect.MODULES, "."):
                yield aspect, path, AS_SENT
            elif not f"{path}/".startswith(f"{site.temporary}/"):
                yield aspect, path, state
            for copy, origin in site.stand_ins.items():
                if f"{path}/".startswith(f"{copy}/"):
                    yield aspect, origin + path.removeprefix(copy), AS_SENT
