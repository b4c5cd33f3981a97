"""Writes a snapshot, or one path of it, into a folder."""

import os
from collections.abc import Sequence
from pathlib import Path

from refold import text
from refold.errors import RefoldError
from refold.snapshots.folders import Folders
from refold.snapshots.working import Watcher, watched

_MOST_SHOWN = 20


def restore(
    folders: Folders, path: str, target: str, overwrite: bool, watcher: Watcher
) -> tuple[int, int]:
    """Gives the number of files, and their size."""
    snapshot = folders.snapshot
    within = os.path.relpath(path, snapshot.record.folder) if os.path.isabs(path) else path
    names = Path(os.path.normpath(within)).parts
    if not folders.entry(names):
        raise RefoldError(f"the snapshot {snapshot.id} has no {path}")
    if os.path.lexists(target) and not os.path.isdir(target):
        raise RefoldError(f"{target} is not a folder")
    try:
        os.makedirs(os.path.dirname(os.path.abspath(target)), exist_ok=True)
    except OSError as error:
        raise RefoldError(f"cannot make {error.filename}: {error.strerror}") from None
    only = [*map(os.fsencode, names)]
    files, size, lost, in_the_way, without_xattrs, copied = watched(
        lambda work: folders.reader.restore(snapshot.root, only, target, overwrite, work), watcher
    )
    if in_the_way:
        raise RefoldError(
            f"nothing was restored, since these are in the way:{_lines(in_the_way)}\n"
            "Name another folder, or add --overwrite."
        )
    if without_xattrs:
        watcher.warn(f"the system refused extended attributes of these:{_lines(without_xattrs)}")
    if copied:
        watcher.warn(f"these are copies, since the system refused a hard link:{_lines(copied)}")
    if lost:
        raise RefoldError(
            f"these are damaged or missing in the repository, and were left out:{_lines(lost)}\n"
            "The rest is restored. `refold snapshot verify` names all that is affected."
        )
    return files, size


def _lines(paths: Sequence[Path]) -> str:
    shown = [text.printable(str(path)) for path in sorted(paths)[:_MOST_SHOWN]]
    rest = [f"and {len(paths) - _MOST_SHOWN:,} more"] * (len(paths) > _MOST_SHOWN)
    return "".join(f"\n  {line}" for line in [*shown, *rest])
