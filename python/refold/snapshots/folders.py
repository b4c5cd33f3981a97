"""Finds paths in a snapshot, and the differences between two."""

import os
import stat
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from refold import _core
from refold._core import Entry
from refold.errors import RefoldError
from refold.snapshots.repository import Snapshot

# As on Linux.
_MOST_LINKS = 40

Names = tuple[str, ...]


class LostError(RefoldError):
    """A path whose data the repository has lost."""

    def __init__(self, path: str, snapshot: Snapshot) -> None:
        super().__init__(
            f"{path} is damaged or missing in the snapshot {snapshot.id}, or that has just been "
            "forgotten.\n`refold snapshot verify` names all that is affected."
        )


class Folders:
    """The tree of folders in one snapshot."""

    def __init__(self, reader: _core.Reader, snapshot: Snapshot) -> None:
        self.reader, self.snapshot = reader, snapshot
        self._listings: dict[Names, Mapping[str, Entry]] = {}

    def listing(self, names: Names, folder: Entry) -> dict[str, Entry]:
        if (entries := self.reader.listing(folder)) is None:
            raise LostError("/".join(names or ".") + "/", self.snapshot)
        return {os.fsdecode(entry.name): entry for entry in entries}

    def children(self, names: Names) -> Mapping[str, Entry]:
        """`names` lead through no link. Anything but a folder has none."""
        if names not in self._listings:
            entry = self.entry(names)
            self._listings[names] = (
                self.listing(names, entry) if _is_folder(entry) and entry else {}
            )
        return self._listings[names]

    def entry(self, names: Names) -> Entry | None:
        return self.children(names[:-1]).get(names[-1]) if names else self.snapshot.root

    def resolve(self, path: str) -> Names | None:
        """The way to `path` without links. None if there is none within the snapshot."""
        names: Names = ()
        pending, links = path.split("/")[::-1], 0
        while pending:
            name = pending.pop()
            if name in ("", ".", ".."):
                if not _is_folder(self.entry(names)) or (name == ".." and not names):
                    return None
                names = names[:-1] if name == ".." else names
            elif not (entry := self.children(names).get(name)):
                return None
            elif stat.S_ISLNK(entry.mode):
                if (content := self.reader.content(entry)) is None:
                    raise LostError(path, self.snapshot)
                target, links = os.fsdecode(content), links + 1
                if os.path.isabs(target):
                    names, target = (), os.path.relpath(target, self.snapshot.record.folder)
                if links > _MOST_LINKS:
                    return None
                pending += target.split("/")[::-1]
            else:
                names = (*names, name)
        return names


class Difference(NamedTuple):
    """A path that differs between two snapshots."""

    # Added, removed, changed, mode, or xattrs.
    change: str
    # A folder's ends in a slash.
    path: str


def differences(old: Folders, new: Folders) -> Iterator[Difference]:
    """By path. Times and owners do not count, and equal folders are not looked into."""
    pending: list[tuple[Names, Entry | None, Entry | None]]
    pending = [((), old.snapshot.root, new.snapshot.root)]
    while pending:
        names, before, now = pending.pop()
        if before and now and stat.S_IFMT(before.mode) != stat.S_IFMT(now.mode):
            pending += (names, None, now), (names, before, None)
            continue
        is_folder = _is_folder(before or now)
        path = "/".join(names or ".") + "/" * is_folder
        if not (before and now):
            yield Difference("added" if now else "removed", path)
        elif before.digest != now.digest and not is_folder:
            yield Difference("changed", path)
        elif before.mode != now.mode:
            yield Difference("mode", path)
        elif not before.has_xattrs_of(now):
            yield Difference("xattrs", path)
        if is_folder and not (before and now and before.digest == now.digest):
            theirs = old.listing(names, before) if before else {}
            ours = new.listing(names, now) if now else {}
            for name in sorted(theirs.keys() | ours.keys(), key=os.fsencode, reverse=True):
                pending.append(((*names, name), theirs.get(name), ours.get(name)))


def _is_folder(entry: Entry | None) -> bool:
    return bool(entry and stat.S_ISDIR(entry.mode))
