"""Takes a snapshot: packs first, then their index, and the record last."""

import datetime
import fnmatch
import os
import socket
from collections.abc import Callable, Sequence
from typing import NamedTuple

from refold import _core, text
from refold.errors import RefoldError, UsageError
from refold.snapshots.claims import Claim, ClaimLostError, Purpose, claimed
from refold.snapshots.repository import LATEST, Record, Repository, Snapshot
from refold.snapshots.store import FolderStore
from refold.snapshots.working import Watcher, watched

_LONGEST_TAG, _MOST_TAGS = 200, 100


class Created(NamedTuple):
    snapshot: Snapshot
    read: int
    stored: int


def create(
    url: str | None, folder: str, tags: Sequence[str], excluded: Sequence[str], watcher: Watcher
) -> Created:
    if not os.path.isdir(folder):
        problem = "is not a folder" if os.path.exists(folder) else "does not exist"
        raise RefoldError(f"{folder} {problem}")
    if len(tags) > _MOST_TAGS or any(not 0 < len(tag) <= _LONGEST_TAG for tag in tags):
        raise UsageError(f"a snapshot has up to {_MOST_TAGS} tags of 1–{_LONGEST_TAG} characters")
    if LATEST in map(str.lower, tags):
        raise UsageError(f"{LATEST} always means the latest snapshot. Take another tag.")
    repository = Repository(url, may_make=True)
    exclude = _exclusion(excluded, _own_path(repository, folder))
    has_said = False

    def goes_on(waited: float) -> bool:
        nonlocal has_said
        if waited > 2 and not has_said:
            has_said = True
            watcher.warn("waiting for another command, which is freeing space in the repository")
        return True

    while True:
        try:
            with claimed(repository.store, Purpose.WRITE, goes_on) as claim:
                return _create(repository, claim, folder, tags, exclude, watcher)
        except ClaimLostError as error:
            watcher.warn(f"{error}, so it starts again")


def _create(
    repository: Repository,
    claim: Claim,
    folder: str,
    tags: Sequence[str],
    exclude: Callable[[str, bool], bool] | None,
    watcher: Watcher,
) -> Created:
    time = datetime.datetime.now(datetime.UTC).isoformat()
    origin = socket.gethostname(), os.path.realpath(folder)
    snapshots, _ = repository.snapshots()
    own = [one for one in snapshots if (one.record.host, one.record.folder) == origin]
    earlier = ((own or snapshots)[-1].root, bool(own)) if snapshots else None
    root, files, size, read, stored, special = watched(
        lambda work: _core.Reader(claim).create(folder, earlier, exclude, work), watcher
    )
    if special:
        names = text.some([text.printable(str(path)) for path in special])
        watcher.warn(f"pipes, sockets and devices are left out: {names}")

    claim.confirm()
    snapshot = repository.add(Record(time, *origin, sorted({*tags}), files, size, root.hex()))
    try:
        claim.confirm()
    except ClaimLostError:
        # A sweep may have listed the snapshots before this one was among them.
        repository.remove(snapshot.name)
        raise
    return Created(snapshot, read, stored)


def _own_path(repository: Repository, folder: str) -> str | None:
    """Where the repository lies within the folder, if it does."""
    if not isinstance(repository.store, FolderStore):
        return None
    path = os.path.relpath(os.path.realpath(repository.store.folder), os.path.realpath(folder))
    if path == os.curdir:
        raise UsageError("the folder is the repository itself. Name another --repo.")
    return None if path.split(os.sep)[0] == os.pardir else path


def _exclusion(patterns: Sequence[str], own: str | None) -> Callable[[str, bool], bool] | None:
    rules = [_rule(pattern) for pattern in patterns]

    def is_excluded(path: str, is_folder: bool) -> bool:
        names = path.split(os.sep)
        return path == own or any(_fits(r, names) for r, any_kind in rules if any_kind or is_folder)

    return is_excluded if rules or own else None


def _rule(pattern: str) -> tuple[list[str], bool]:
    """As in .gitignore, a slash ties a pattern to the top, or at the end to folders."""
    parts = [part for part in pattern.replace("[^", "[!").split("/") if part not in ("", ".")]
    if not parts or ".." in parts:
        raise UsageError(f"--exclude takes a name or a path within the folder, not {pattern!r}")
    return parts if "/" in pattern.rstrip("/") else ["**", *parts], not pattern.endswith("/")


def _fits(parts: Sequence[str], names: Sequence[str]) -> bool:
    if not parts or not names:
        return not parts and not names
    if parts[0] == "**":
        return any(_fits(parts[1:], names[at:]) for at in range(len(names), -1, -1))
    return fnmatch.fnmatchcase(names[0], parts[0]) and _fits(parts[1:], names[1:])
