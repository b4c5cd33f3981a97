"""Mounts one snapshot for writing, and makes a new snapshot of what it then holds.

The mount has a writer's claim, so that what it stores ahead is not swept. If the claim lapses, that
is stored again from the staging folder.
"""

import contextlib
import datetime
import functools
import threading
from collections.abc import Callable, Sequence
from typing import NamedTuple

from refold import _core, text
from refold.errors import RefoldError
from refold.snapshots import holds, mount, staging
from refold.snapshots.claims import ClaimLostError, writing
from refold.snapshots.create import checked_tags
from refold.snapshots.pages import paged
from refold.snapshots.repository import Repository, Snapshot
from refold.snapshots.staging import About, Staging
from refold.snapshots.store import Store, StoreWrapper
from refold.snapshots.working import Watcher, watched

_TIDY_SECONDS = 0.2


class MountRequest(NamedTuple):
    """The options of `refold snapshot mount --write`."""

    folder: str
    given: str
    tags: Sequence[str]


class _BaseLostError(RefoldError):
    """Changes to a snapshot whose data has been freed."""

    def __init__(self, base: Snapshot, where: Staging) -> None:
        super().__init__(
            f"the changes to {base.id} cannot be saved, since it was forgotten and its data freed. "
            f"The bytes that were written lie in {where.path}, which you can delete."
        )


class _Renewable(StoreWrapper):
    """The store under a writer's claim, which is taken anew if it has lapsed."""

    def __init__(self, store: Store, warn: Callable[[str], None]) -> None:
        super().__init__(store)
        self._take, self._claims = functools.partial(writing, store, warn), contextlib.ExitStack()
        self.renew()

    def renew(self) -> None:
        self.close()
        self._store = self._claims.enter_context(self._take())

    def close(self) -> None:
        self._claims.close()


class _Quiet(NamedTuple):
    """A watcher that shows only warnings."""

    warn: Callable[[str], None]

    def begin(self, size: int | None) -> None: ...
    def advance(self, size: int) -> None: ...


class WritableMount:
    """One snapshot and the changes to it, from before the mount until they are saved."""

    def __init__(
        self, repository: Repository, request: MountRequest, warn: Callable[[str], None]
    ) -> None:
        self._repository, self._request, self._warn = repository, request, warn
        self._tags, self._stored = checked_tags(request.tags), 0
        mount.prepare(request.folder)
        with contextlib.ExitStack() as stack:
            self._claim = stack.enter_context(
                contextlib.closing(_Renewable(repository.store, warn))
            )
            self._reader = _core.Reader(paged(self._claim))
            self._staging, self.base, self._folders = self._resume() or self._begin()
            stack.callback(self._staging.close)
            holds.place(self._claim, self._staging.name, self.base)
            self.close = stack.pop_all().close

    def _open(self, where: Staging, base: Snapshot) -> "_core.MountedFolders":
        seconds, warn = int(base.time.timestamp()), functools.lru_cache(100)(self._warn)
        try:
            return _core.MountedFolders.writable(self._reader, base.root, seconds, where.path, warn)
        except (OSError, _core.InvalidError) as error:
            cause = error.strerror if isinstance(error, OSError) else error
            raise RefoldError(
                f"cannot use the changes in {where.path}: {cause}\n"
                "To mount the snapshot without them, move that folder away."
            ) from None

    def _begin(self) -> tuple[Staging, Snapshot, "_core.MountedFolders"]:
        base = self._repository.find(self._request.given)
        where = Staging.new(About(self._repository.place, self._request.given, base))
        return where, base, self._open(where, base)

    def _resume(self) -> tuple[Staging, Snapshot, "_core.MountedFolders"] | None:
        """What an earlier mount of the same snapshot, or under the same name, has left."""
        given, resumed = self._request.given, None
        with staging.abandoned() as left:
            held = holds.names(self._claim) if left else []
            for where, (place, named, base) in [*left]:
                if place != self._repository.place and where.name not in held:
                    continue
                if not (folders := self._open(where, base)).has_changes():
                    self._discard(where)
                elif not self._is_there(base):
                    holds.lift(self._claim, where.name)
                    self._warn(str(_BaseLostError(base, where)))
                elif not resumed and (named == given or self._repository.may_mean(given, base)):
                    self._warn(f"resuming with the changes that a mount of {base.id} has left")
                    left[:] = [one for one in left if one[0] is not where]
                    resumed = where, base, folders
                else:
                    self._warn(
                        f"a mount of {base.id} has left changes. --write {base.id} resumes it."
                    )
        return resumed

    def _is_there(self, base: Snapshot) -> bool:
        """Whether the repository has all of its data. A hold may have been lifted or ignored."""
        return base.name in self._repository.names() or watched(
            functools.partial(self._reader.has_all, base.root), _Quiet(self._warn)
        )

    def _discard(self, where: Staging) -> None:
        holds.lift(self._repository.store, where.name)
        where.remove()

    def serve(self, when_ready: Callable[[], None]) -> None:
        """Until it is unmounted, or Ctrl-C."""
        is_in_use = True
        try:
            with mount.serving(self._folders, self._request.folder) as has_ended:
                when_ready()
                self._store_ahead(has_ended)
                is_in_use = False
        except RefoldError:
            if not self._folders.has_changes():
                self.discard()
            raise
        if (names := sorted(self._folders.freeze())) and is_in_use:
            shown = text.some([*map(text.printable, names)])
            self._warn(f"still open for writing, and saved as far as it was written: {shown}")

    def _store_ahead(self, has_ended: threading.Event) -> None:
        pause = _TIDY_SECONDS
        while not has_ended.wait(_TIDY_SECONDS):
            if self._folders.tidy():
                try:
                    self._stored += watched(self._folders.save_ahead, _Quiet(self._warn))
                    pause = _TIDY_SECONDS
                except (RefoldError, OSError) as error:
                    if pause == _TIDY_SECONDS:
                        self._warn(f"the changes stay on this disk for now: {error}")
                    has_ended.wait(pause := min(2 * pause, 30))

    def save(self, watcher: Watcher) -> tuple[Snapshot, int]:
        """The new snapshot, and the bytes that were stored for it. Call `discard` after it."""
        try:
            return self._save(watcher)
        except _BaseLostError:
            raise
        except (RefoldError, OSError) as error:
            raise RefoldError(
                f"no snapshot was made: {error}\nThe changes are kept in {self._staging.path}.\n"
                "To save them, run the same command again, and unmount."
            ) from None

    def discard(self) -> None:
        self._discard(self._staging)

    def _save(self, watcher: Watcher) -> tuple[Snapshot, int]:
        while True:
            try:
                root, version, more_files, more_size, stored = watched(self._folders.save, watcher)
                old = self.base.record
                record = old._replace(
                    time=datetime.datetime.now(datetime.UTC).isoformat(),
                    tags=self._tags,
                    files=old.files + more_files,
                    size=old.size + more_size,
                    root=root.hex(),
                )
                snapshot = self._repository.add(record, version, self._claim)
                return snapshot, self._stored + stored
            except ClaimLostError as error:
                watcher.warn(f"{error}, so it stores its changes again")
                self._claim.renew()
                if not self._is_there(self.base):
                    raise _BaseLostError(self.base, self._staging) from None
                self._folders.forget_saves()
