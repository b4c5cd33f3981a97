"""Holds, which keep a snapshot's data for as long as a mount has changes that rest on it.

A claim ends with its process. A hold outlasts a crash, and the snapshot's own record.
"""

import json
import re
import socket
from typing import NamedTuple

from refold import _core
from refold.errors import RefoldError
from refold.snapshots.repository import LARGEST_RECORD, Snapshot
from refold.snapshots.store import Store

_FOLDER = "holds"
# A hold has the name of its staging folder.
NAME = re.compile(r"[0-9a-f]{32}")


class Hold(NamedTuple):
    """A snapshot that was mounted for writing on a host."""

    id: str
    host: str
    root: _core.Entry


def names(store: Store) -> list[str]:
    return [file.name for file in store.list(_FOLDER) if NAME.fullmatch(file.name)]


def place(store: Store, name: str, snapshot: Snapshot) -> None:
    fields = {"id": snapshot.id, "host": socket.gethostname(), "root": snapshot.record.root}
    store.write(f"{_FOLDER}/{name}", json.dumps(fields).encode() + b"\n")


def lift(store: Store, name: str) -> None:
    store.delete(f"{_FOLDER}/{name}")


def listed(store: Store) -> list[Hold]:
    found = []
    for name in names(store):
        if (data := store.read(f"{_FOLDER}/{name}", 0, LARGEST_RECORD)) is None:
            continue
        try:
            fields = json.loads(data)
            if not (root := _core.Entry.root(bytes.fromhex(fields["root"]))):
                raise ValueError
            found.append(Hold(fields["id"], fields["host"], root))
        except (ValueError, TypeError, KeyError):
            raise RefoldError(
                f"{_FOLDER}/{name} is damaged. Resume the mount that wrote it, or give up on "
                "that with --abandoned."
            ) from None
    return found
