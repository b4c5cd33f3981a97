"""Takes a snapshot: packs first, then their index, and the record last."""

import datetime
import fnmatch
import glob
import os
import re
import socket
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

from refold import _core, text
from refold.errors import RefoldError, UsageError
from refold.snapshots.claims import Claim, ClaimLostError, writing
from refold.snapshots.mount import mount_points
from refold.snapshots.origin import Origin
from refold.snapshots.repository import LATEST, Repository, Snapshot, SnapshotRecord
from refold.snapshots.working import Watcher, watched

_LONGEST_TAG, _MOST_TAGS = 200, 100

# A pattern's parts, and whether it is for files too.
_Rule = tuple[list[str], bool]


class Created(NamedTuple):
    """A new snapshot, with the bytes that were read and stored for it."""

    snapshot: Snapshot
    read: int
    stored: int


class SnapshotRequest(NamedTuple):
    """The options of `refold snapshot create`."""

    folder: str
    tags: Sequence[str]
    excluded: Sequence[str]
    # Whether to read the files that seem unchanged too.
    refresh: bool
    device: _core.Device | None = None


def checked_tags(tags: Sequence[str]) -> list[str]:
    if len(tags) > _MOST_TAGS or any(not 0 < len(tag) <= _LONGEST_TAG for tag in tags):
        raise UsageError(f"a snapshot has up to {_MOST_TAGS} tags of 1–{_LONGEST_TAG} characters")
    if LATEST in map(str.lower, tags):
        raise UsageError(f"{LATEST} always means the latest snapshot. Take another tag.")
    return sorted({*tags})


def create(url: str | None, request: SnapshotRequest, watcher: Watcher) -> Created:
    folder, tags, excluded, *_ = request
    if not os.path.isdir(folder):
        problem = "is not a folder" if os.path.exists(folder) else "does not exist"
        raise RefoldError(f"{folder} {problem}")
    request = request._replace(tags=checked_tags(tags))
    rules = [_rule(pattern) for pattern in excluded]
    repository = Repository(url, may_make=True)
    exclude = _exclusion(rules, _own_paths(repository, folder, watcher))
    while True:
        try:
            with writing(repository.store, watcher.warn) as claim:
                return _create(repository, claim, request, exclude, watcher)
        except ClaimLostError as error:
            watcher.warn(f"{error}, so it starts again")


def _create(
    repository: Repository,
    claim: Claim,
    request: SnapshotRequest,
    exclude: Callable[[str, bool], bool] | None,
    watcher: Watcher,
) -> Created:
    folder, tags, _, refresh, device = request
    time = datetime.datetime.now(datetime.UTC).isoformat()
    origin = Origin(socket.gethostname(), os.path.realpath(folder))
    snapshots, _ = repository.snapshots()
    own = [one for one in snapshots if one.origin == origin]
    earlier = ((own or snapshots)[-1].root, bool(own) and not refresh) if snapshots else None
    root, version, files, size, read, stored, special, met_damage = watched(
        lambda work: _core.Reader(claim).create(folder, earlier, exclude, work), watcher, device
    )
    if met_damage:
        watcher.warn("the repository has damage, which `refold snapshot verify` names")
    if special:
        names = text.some([text.printable(str(path)) for path in special])
        watcher.warn(f"pipes, sockets and devices are left out: {names}")

    record = SnapshotRecord(time, *origin, tags, files, size, root.hex())
    return Created(repository.add(record, version, claim), read, stored)


def _own_paths(repository: Repository, folder: str, watcher: Watcher) -> set[str]:
    """Where the repository and refold's mounts lie within the folder."""
    top = os.path.realpath(folder)
    if repository.place == top:
        raise UsageError("the folder is the repository itself. Name another --repo.")

    def within(paths: Iterable[str]) -> set[str]:
        start = os.path.join(top, "")
        return {path.removeprefix(start) for path in paths if path.startswith(start)}

    if mounts := within(mount_points()):
        names = text.some(sorted(map(text.printable, mounts)))
        watcher.warn(f"mounts of snapshots are left out: {names}")
    return mounts | within([repository.place])


def _exclusion(rules: Sequence[_Rule], own: set[str]) -> Callable[[str, bool], bool] | None:
    def is_excluded(path: str, is_folder: bool) -> bool:
        names = path.split(os.sep)
        return path in own or any(_fits(r, names) for r, any_kind in rules if any_kind or is_folder)

    return is_excluded if rules or own else None


def _rule(pattern: str) -> _Rule:
    """As in .gitignore, a slash ties a pattern to the top, or at the end to folders."""
    if pattern.startswith("!") or "[:" in pattern:
        raise UsageError(f"--exclude has no ! and no classes such as [:alpha:], as in {pattern}")
    spelt = re.sub(r"\\(.)", lambda escape: glob.escape(escape[1]), pattern.replace("[^", "[!"))
    parts = [part for part in spelt.split("/") if part not in ("", ".")]
    if not parts or ".." in parts:
        raise UsageError(f"--exclude takes a name or a path within the folder, not {pattern!r}")
    return parts if "/" in pattern.rstrip("/") else ["**", *parts], not pattern.endswith("/")


def _fits(parts: Sequence[str], names: Sequence[str]) -> bool:
    if not parts or not names:
        return not parts and not names
    if parts[0] == "**":
        return any(_fits(parts[1:], names[at:]) for at in range(len(names), -1, -1))
    return fnmatch.fnmatchcase(names[0], parts[0]) and _fits(parts[1:], names[1:])
