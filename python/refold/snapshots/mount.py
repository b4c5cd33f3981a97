"""Serves a repository as a folder, until it is unmounted or the process is told to stop."""

import contextlib
import errno
import functools
import os
import sys
import threading
from collections.abc import Callable

from refold import _core
from refold.errors import RefoldError
from refold.snapshots.repository import LATEST, Repository, latest_among


def mount(
    repository: Repository, folder: str, warn: Callable[[str], None], when_ready: Callable[[], None]
) -> None:
    if sys.platform != "linux":
        raise RefoldError("mount needs Linux. `refold snapshot restore` works anywhere.")

    warn_once = functools.cache(warn)

    def roots() -> list[tuple[str, int, _core.Entry, bool]]:
        snapshots, damaged = repository.snapshots()
        try:
            latest = latest_among(snapshots, damaged, LATEST)
        except RefoldError as error:
            latest = None
            warn_once(f"the mount has no {LATEST}: {str(error).splitlines()[0]}")
        return [(one.id, int(one.time.timestamp()), one.root, one is latest) for one in snapshots]

    reader = repository.reader(keeps_pages=True)
    try:
        with contextlib.suppress(FileExistsError):
            os.makedirs(folder)
        if os.listdir(folder):
            raise RefoldError(f"{folder} is not empty, and a mount would hide what it holds")
    except OSError as error:
        advice = f"\nIf a mount was killed there, run: fusermount3 -u {folder}"
        is_left = error.errno == errno.ENOTCONN
        raise RefoldError(f"cannot use {folder}: {error.strerror}{advice * is_left}") from None
    try:
        mounted = _core.Mount(reader, folder, roots, warn)
    except OSError as error:
        raise RefoldError(
            f"cannot mount on {folder}: {error.strerror or error}\n"
            "It takes /dev/fuse, and fusermount3 from the package fuse3."
        ) from None
    serving = threading.Thread(target=mounted.serve, daemon=True)
    try:
        serving.start()
        when_ready()
        serving.join()
    except KeyboardInterrupt:
        pass
    finally:
        mounted.unmount()
