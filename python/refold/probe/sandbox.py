"""Where a probe's processes run. They send nothing, and leave no file changed or made.

The tracer does the confining. Where there is none, they run as any task does.
"""

import contextlib
import os
from collections.abc import Sequence

from refold import _core
from refold.identity import accesses
from refold.identity.traced import TracedIdentity
from refold.options import Tracing
from refold.process.access import Access
from refold.process.launcher import Launcher, obstacle_to_tracing

# Seven years and a half. The month, the day, the weekday and each part of the time all differ.
_FAR_AHEAD = ((2726 * 24 + 7) * 60 + 13) * 60 + 29


class AccessRecorder:
    """A stand-in for an identity, which holds what its processes have touched."""

    def __init__(self, identity: TracedIdentity) -> None:
        self.digest = identity.digest
        # None once something has gone unseen.
        self.seen: list[Access] | None = []

    def note(self, seen: Sequence[Access] | None) -> None:
        if seen is None:
            self.seen = None
        elif self.seen is not None:
            self.seen += seen

    note_failure = note


class Sandbox(Launcher):
    """A launcher of confined processes. `at_close` ends what was started in it."""

    def __init__(self, is_ahead: bool) -> None:
        super().__init__(Tracing(no_trace=bool(obstacle_to_tracing())))
        self.at_close = contextlib.ExitStack()
        self.notes: dict[TracedIdentity, AccessRecorder] = {}
        self._clock_ahead = _FAR_AHEAD * is_ahead
        self._tracers: list[_core.Tracer] = []

    def new_tracer(self) -> _core.Tracer:
        self._tracers.append(tracer := _core.Tracer.confining(self._clock_ahead, False))
        return tracer

    def notes_for(self, identity: TracedIdentity) -> AccessRecorder:
        return self.notes.setdefault(identity, AccessRecorder(identity))

    def connection(self) -> str | None:
        """The address at which one of its processes was stopped, along with all the others."""
        seen = (access for one in self._tracers for access in one.accesses(False) or ())
        return next((path for path, uses, _ in seen if uses & _core.CONNECTED), None)

    def made(self) -> set[str]:
        return {path for tracer in self._tracers for path in tracer.made()}


class Sandboxes:
    """A pair of sandboxes: one with the true time, and one whose clock is far ahead.

    They are made when first asked for. Several probes can share them, and so share their workers.
    What those make in the folder `scratch` is refold's own.
    """

    def __init__(self, tracing: Tracing, scratch: str | None = None) -> None:
        self._is_traced = not tracing.no_trace
        self._own = (f"{scratch}/",) if scratch else ()
        self._open: dict[bool, Sandbox] = {}

    def get(self, is_ahead: bool) -> Sandbox:
        if is_ahead not in self._open:
            self._open[is_ahead] = Sandbox(is_ahead)
        return self._open[is_ahead]

    def connection(self) -> str | None:
        return next(filter(None, (one.connection() for one in self._open.values())), None)

    def settle(self) -> None:
        """Tell each identity what it has used. Call it before any of the job's own tasks runs."""
        sandboxes = [*self._open.values()]
        for identity, notes in (item for one in sandboxes for item in one.notes.items()):
            identity.note_consumed(notes.seen)
        paths = (path for one in sandboxes for path in one.made())
        made = tuple(path + "/" for path in paths if not path.startswith(self._own))
        if made or self.connection() or any(one.is_closed for one in sandboxes):
            self.close()
        for one in sandboxes:
            while one.notes:
                identity, notes = one.notes.popitem()
                identity.note(self._lasting(notes.seen, made))

    def _lasting(self, seen: list[Access] | None, made: tuple[str, ...]) -> list[Access] | None:
        if not self._is_traced:
            return [access for access in seen or () if access.uses & _core.CONNECTED]
        kept = seen and [access for access in seen if not f"{access.path}/".startswith(made)]
        return kept and accesses.lasting(kept)

    def close(self) -> None:
        sandboxes, self._open = [*self._open.values()], {}
        for one in sandboxes:
            one.close()
            one.at_close.close()
        remove({path for one in sandboxes for path in one.made()})


def remove(made: set[str]) -> None:
    """What a confined process has made. A folder stays if somebody else has put files in it."""
    for path in sorted(made, reverse=True):
        with contextlib.suppress(OSError):
            (os.rmdir if os.path.isdir(path) and not os.path.islink(path) else os.unlink)(path)
