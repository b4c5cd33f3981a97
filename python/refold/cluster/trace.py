"""Tracing across machines.

A worker takes the states of the files that its tasks used, and the client holds them against its
own before it stores any result.
"""

import contextlib
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence

from refold.cache.stamp import Stamp
from refold.cluster import site
from refold.errors import IdentityLostError, RefoldError
from refold.identity.files import LOCAL, MISSING, Aspect, FileStates
from refold.identity.observer import Dependency, Observer
from refold.identity.traced import ForeignTrace, TracedIdentity
from refold.process.access import Access

# In place of a state, for what a worker has from the client.
_AS_SENT = "as sent"


class RemoteTrace(ForeignTrace):
    """All that one worker's tasks have used, with the states that those files have there."""

    def __init__(self, worker: str) -> None:
        self.worker = worker
        self.used: set[Dependency] = set()
        self.written: set[str] = set()
        # By tasks that failed.
        self.tried: set[Dependency] = set()
        # If set, why the identity no longer holds.
        self.lost: str | None = None

    def tell(self, identity: TracedIdentity) -> None:
        identity.written |= self.written
        if self.lost:
            raise IdentityLostError(self.lost)
        with contextlib.suppress(IdentityLostError):
            self._as_here(self.tried - identity.verified, identity)
        if (news := self.used - identity.verified) or self.written or not identity.is_saved:
            identity.take(self._as_here(news, identity))
            identity.verified |= news

    def tell_of_failure(self, identity: TracedIdentity) -> None:
        with contextlib.suppress(IdentityLostError):
            self._as_here(self.used - identity.verified, identity)

    def _as_here(self, used: Iterable[Dependency], identity: TracedIdentity) -> set[Dependency]:
        """Raises unless the worker's files are as they are here."""
        found = set()
        for aspect, path, theirs in sorted(used):
            ours = identity.files.state(aspect, path)
            is_same = theirs.partition(LOCAL)[0] == ours.partition(LOCAL)[0]
            if not is_same and (stamp := Stamp.if_any(path)) and stamp.ctime > identity.began:
                raise IdentityLostError(f"{path} changed while the job was running")
            if not is_same and theirs != _AS_SENT:
                raise RefoldError(_difference(path, ours, theirs, self.worker, identity.role))
            found.add((aspect, path, ours))
        return found


class RemoteObserver(Observer):
    """A `TracedIdentity` on a worker. It repeats all that it has seen, since replies get lost.

    It `is_idle` in a run that stores nothing.
    """

    def __init__(
        self,
        digest: bytes,
        given: tuple[str, Sequence[str], Collection[str]],
        declared: Sequence[tuple[str, str]],
        is_idle: bool,
        tell: Callable[[RemoteTrace], None],
    ) -> None:
        here, (role, ignored, own) = site.here(), given
        super().__init__(role, ignored, FileStates(here.cache, own))
        self.digest, self._declared, self._is_idle = digest, declared, is_idle
        self._trace, self._has_news = RemoteTrace(here.worker), False
        here.at_reply.append(lambda: tell(self._trace) if self._has_news else None)

    def note(self, seen: Sequence[Access] | None) -> None:
        self._has_news = True
        self._take_in(seen)

    def note_failure(self, seen: Sequence[Access] | None) -> None:
        self._has_news = True
        if not self._is_idle:
            self._trace.tried.update(self._as_clients(self._observe_failure(seen)))

    def portable(self, seen: Sequence[Access] | None) -> Sequence[Access] | None:
        try:
            self._take_in(seen)
        except IdentityLostError as error:
            self._trace.lost = str(error)
        return self._trace

    def _take_in(self, seen: Sequence[Access] | None) -> None:
        if self._is_idle:
            return
        sent = {*site.here().stand_ins.values()}
        used = self._states(one for one in self._declared if one[1] not in sent)
        self._observe(seen, used.update)
        self._trace.used.update(self._as_clients(used))
        self._trace.written = self.written

    def _as_clients(self, used: Iterable[Dependency]) -> Iterator[Dependency]:
        here = site.here()
        for aspect, path, state in used:
            if here.lacks_folder and (aspect, path) == (Aspect.MODULES, "."):
                yield aspect, path, _AS_SENT
            elif not f"{path}/".startswith(f"{here.temporary}/"):
                yield aspect, path, state
            for copy, origin in here.stand_ins.items():
                if f"{path}/".startswith(f"{copy}/"):
                    yield aspect, origin + path.removeprefix(copy), _AS_SENT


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
