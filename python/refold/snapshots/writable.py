"""Mounts one snapshot for writing, and makes a new snapshot of what it then holds.

The mount has a writer's claim, so that what it stores ahead is not swept. If the claim lapses, that
is stored again from the staging folder.
"""

import contextlib
import datetime
import functools
import os
import shlex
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
                elif not resumed and (named == given or self._repository.may_mean(given, base)):
                    self._warn(f"resuming with the changes that a mount of {base.id} has left")
                    left[:] = [one for one in left if one[0] is not where]
                    resumed = where, base, folders
                else:
                    self._warn(
                        f"a mount of {base.id} has left changes. --write {base.id} resumes it."
                    )
        return resumed

    def _discard(self, where: Staging) -> None:
        holds.lift(self._repository.store, where.name)
        where.remove()

    def serve(self, when_ready: Callable[[], None]) -> None:
        """Until it is unmounted, or Ctrl-C."""
        try:
            with mount.serving(self._folders, self._request.folder) as has_ended:
                try:
                    when_ready()
                    self._store_ahead(has_ended)
                finally:
                    is_in_use = not has_ended.is_set()
                    self._write_back()
        except RefoldError:
            if not self._folders.has_changes():
                self._discard(self._staging)
            raise
        if (names := sorted(self._folders.freeze())) and is_in_use:
            shown = text.some([*map(text.printable, names)])
            self._warn(f"still open for writing, and saved as far as it was written: {shown}")

    def _store_ahead(self, has_ended: threading.Event) -> None:
        pause = _TIDY_SECONDS
        while not has_ended.wait(_TIDY_SECONDS):
            if self._folders.tidy():
                try:
                    self._stored += watched(self._folders.save_closed, _Quiet(self._warn))
                    pause = _TIDY_SECONDS
                except (RefoldError, OSError) as error:
                    if pause == _TIDY_SECONDS:
                        self._warn(f"the changes stay on this disk for now: {error}")
                    has_ended.wait(pause := min(2 * pause, 30))

    def _write_back(self) -> None:
        """Have the kernel hand over what programs have stored through `mmap`."""
        if os.path.realpath(self._request.folder) in mount.mount_points():
            with contextlib.suppress(OSError):
                _core.sync_file_system(self._request.folder)

    def save(self, watcher: Watcher) -> tuple[Snapshot, int]:
        """The new snapshot, and the bytes that were stored for it."""
        try:
            created = self._save(watcher)
        except (RefoldError, OSError) as error:
            again = shlex.join(["refold", "snapshot", "mount", self._request.folder, "--write"])
            raise RefoldError(
                f"no snapshot was made: {error}\nThe changes are kept in {self._staging.path}.\n"
                f"To save them, mount and unmount again: {again} {self.base.id}"
            ) from None
        self._discard(self._staging)
        return created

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
                self._folders.forget_saves()
