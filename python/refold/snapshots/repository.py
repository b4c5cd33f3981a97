"""A repository, and the records of its snapshots. `docs/formats.md` is the specification."""

import datetime
import json
import os
import re
import shlex
import string
from collections.abc import Sequence
from typing import NamedTuple

from refold import _core, text
from refold.errors import RefoldError, UsageError
from refold.snapshots.origin import Origin
from refold.snapshots.store import UNFINISHED, Store, store_at

# A repository has the first format until a snapshot needs a later one.
_FORMATS = (1, 2)
LATEST = "latest"
LARGEST_RECORD = 64 << 20

_MARKER = "refold-repository"
_RECORDS = "snapshots"
_RECORD_NAME = re.compile(r"[0-9a-f]{8}-[0-9a-f]{16}")
_SHORTEST_ID = 4
_REQUESTS_AT_ONCE = 16


class SnapshotRecord(NamedTuple):
    """What a repository's file says of a snapshot."""

    # ISO 8601, in UTC.
    time: str
    host: str
    folder: str
    tags: Sequence[str]
    files: int
    size: int
    # The top folder's entry, in hex.
    root: str


class Snapshot(NamedTuple):
    """A snapshot's record, with its name."""

    # Of its record: a serial number, and the ID.
    name: str
    record: SnapshotRecord
    root: _core.Entry

    @classmethod
    def of(cls, name: str, record: SnapshotRecord) -> "Snapshot":
        if not (root := _core.Entry.root(bytes.fromhex(record.root))):
            raise DamagedRecordError(name)
        return cls(name, record, root)

    @property
    def id(self) -> str:
        return id_of(self.name)

    @property
    def origin(self) -> Origin:
        return Origin(self.record.host, self.record.folder)

    @property
    def time(self) -> datetime.datetime:
        return datetime.datetime.fromisoformat(self.record.time)


def id_of(name: str) -> str:
    return name.partition("-")[2]


class DamagedRecordError(RefoldError):
    """A snapshot's record that cannot be read."""

    def __init__(self, name: str) -> None:
        super().__init__(
            f"the record of the snapshot {id_of(name)} is damaged.\n"
            f"Put {_RECORDS}/{name} back from a copy, or run: refold snapshot forget {id_of(name)}"
        )


class Repository:
    """A store that holds snapshots."""

    def __init__(self, url: str | None, may_make: bool = False) -> None:
        if not (url := os.environ.get("REFOLD_REPO") if url is None else url):
            raise UsageError("name the repository with --repo, or in REFOLD_REPO")
        self.url, self.store = url, store_at(url)
        self._known: dict[str, Snapshot] = {}
        if not self._format():
            self._make(may_make)

    @property
    def place(self) -> str:
        """Its URL or path, in one spelling."""
        is_local = not self.store.is_remote
        return os.path.realpath(os.path.expanduser(self.url)) if is_local else self.url.rstrip("/")

    def _make(self, may: bool) -> None:
        names = {one.name for one in self.store.list("")} - {UNFINISHED, "lost+found"}
        if _MARKER in names:
            return  # Another writer has just made it.
        if {"packs", _RECORDS} <= names:
            raise self._unmarked("missing")
        if not may:
            raise RefoldError(f"there is no repository in {self.url}")
        if names:
            raise RefoldError(
                f"{self.url} is no repository, and holds {text.some(sorted(names))}.\n"
                "Name a new or an empty place."
            )
        self.store.write(_MARKER, _line({"format": _FORMATS[0]}))

    def _format(self) -> int | None:
        if (marker := self.store.read(_MARKER, 0, LARGEST_RECORD)) is None:
            return None
        try:
            version = json.loads(marker)["format"]
        except (ValueError, TypeError, KeyError):
            raise self._unmarked("damaged") from None
        if version not in _FORMATS:
            raise RefoldError(
                f"{self.url} has format {version}, and this refold reads formats up to "
                f"{_FORMATS[-1]}. Upgrade refold."
            )
        return int(version)

    def _unmarked(self, fault: str) -> RefoldError:
        content = json.dumps({"format": _FORMATS[-1]})
        return RefoldError(f"the file {_MARKER} in {self.url} is {fault}. It must hold {content}")

    def reader(self, keeps_pages: bool = False) -> _core.Reader:
        if not (keeps_pages and self.store.is_remote):
            return _core.Reader(self.store)
        from refold.snapshots.pages import paged

        return _core.Reader(paged(self.store))

    def names(self) -> list[str]:
        """Of the records, the latest last."""
        return sorted(filter(_RECORD_NAME.fullmatch, (f.name for f in self.store.list(_RECORDS))))

    def strays(self) -> list[str]:
        """Files among the records that may be renamed ones."""
        names = (file.name for file in self.store.list(_RECORDS) if file.name[0] != ".")
        return sorted(f"{_RECORDS}/{name}" for name in names if not _RECORD_NAME.fullmatch(name))

    def snapshots(self) -> tuple[list[Snapshot], list[str]]:
        """Those that can be read, the latest last, and the names of the damaged records."""
        from concurrent.futures import ThreadPoolExecutor

        damaged = []

        def read(name: str) -> Snapshot | None:
            try:
                return self.read(name)
            except DamagedRecordError:
                damaged.append(name)
                return None

        with ThreadPoolExecutor(_REQUESTS_AT_ONCE) as threads:
            return [*filter(None, threads.map(read, self.names()))], sorted(damaged)

    def read(self, name: str) -> Snapshot | None:
        """None if it has been forgotten."""
        if name not in self._known:
            if (data := self.store.read(f"{_RECORDS}/{name}", 0, LARGEST_RECORD)) is None:
                return None
            self._known[name] = _decode(name, data)
        return self._known[name]

    def name_of(self, given: str) -> str:
        """`given` is an ID or its start, or else `latest` or a tag, as for `latest_among`."""
        start = given.lower()
        is_id = len(start) >= _SHORTEST_ID and all(digit in string.hexdigits for digit in start)
        alike = [name for name in self.names() if id_of(name).startswith(start)] if is_id else []
        is_whole_id = alike and start == id_of(alike[0])
        if not is_whole_id and (latest := latest_among(*self.snapshots(), given)):
            alike.append(latest.name)
        if len(set(alike)) > 1:
            raise RefoldError(f"{given} could be {text.some([*map(id_of, alike)])}. Say which.")
        if not alike:
            raise self._absent(given)
        return alike[0]

    def may_mean(self, given: str, snapshot: Snapshot) -> bool:
        """Whether `given` names this snapshot, which may have been forgotten."""
        if len(given) >= _SHORTEST_ID and snapshot.id.startswith(given.lower()):
            return True
        latest = latest_among(*self.snapshots(), given)
        return latest is not None and latest.id == snapshot.id

    def find(self, given: str) -> Snapshot:
        if not (snapshot := self.read(self.name_of(given))):
            raise self._absent(given)
        return snapshot

    def _absent(self, given: str) -> RefoldError:
        return RefoldError(
            f"{self.url} has no snapshot {given}. `refold snapshot list` shows those it has."
        )

    def add(self, record: SnapshotRecord, needed: int, claim: Store) -> Snapshot:
        """`needed` is the first format that can hold the snapshot's new entries."""
        if needed > (present := self._format() or 0):
            self.store.write(_MARKER, _line({"format": needed}))
        data = _line({"format": max(needed, present), **record._asdict()})
        if len(data) > LARGEST_RECORD:
            raise RefoldError(f"{record.folder} itself has over 32 MiB of extended attributes")
        serial = max((int(name[:8], 16) for name in self.names()), default=0) + 1
        name = f"{serial:08x}-{_id(data)}"
        claim.write(f"{_RECORDS}/{name}", data)
        return _decode(name, data)

    def remove(self, name: str) -> None:
        self.store.delete(f"{_RECORDS}/{name}")


def latest_among(
    snapshots: Sequence[Snapshot], damaged: Sequence[str], given: str
) -> Snapshot | None:
    """The last snapshot that `latest` or a tag stands for, which may be followed by `@ORIGIN`.

    It is an error if they are of several folders, or if a damaged record may be a later one.
    """
    is_tag = any(given in one.record.tags for one in snapshots)
    name, has_origin, rest = (given, "", "") if is_tag else given.partition("@")
    is_latest, wanted = name.lower() == LATEST, rest if has_origin else None
    named = (one for one in snapshots if is_latest or name in one.record.tags)
    matches = [(one, seen) for one in named if (seen := one.origin.as_named_by(wanted))]
    if len(origins := {str(origin): None for _, origin in reversed(matches)}) > 1:
        example = shlex.quote(f"{name}@{next(iter(origins))}")
        raise RefoldError(
            f"{given} could be of several folders: {text.some([*origins])}.\n"
            f"Say which, as in {example}, or give an ID."
        )
    latest = matches[-1][0] if matches else None
    if damaged and (damaged[-1] > latest.name if latest else is_latest):
        raise DamagedRecordError(damaged[-1])
    return latest


def _line(fields: dict[str, object]) -> bytes:
    return json.dumps(fields).encode() + b"\n"


def _id(data: bytes) -> str:
    return _core.digest(data)[:8].hex()


def _decode(name: str, data: bytes) -> Snapshot:
    if _id(data) != id_of(name):
        raise DamagedRecordError(name)
    fields = json.loads(data)
    return Snapshot.of(name, SnapshotRecord(*(fields[field] for field in SnapshotRecord._fields)))
