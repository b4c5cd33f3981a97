"""Serves snapshots as a folder, until it is unmounted or the process is told to stop."""

import contextlib
import errno
import functools
import os
import re
import subprocess
import sys
import threading
from collections.abc import Callable, Iterator

from refold import _core
from refold.errors import RefoldError
from refold.snapshots.repository import LATEST, Repository, latest_among

# In /proc/self/mountinfo: the device, the mount point, and after a dash the type and the source.
_OURS = re.compile(rb"^\S+ \S+ (\S+) \S+ (\S+) .* - fuse refold ", re.MULTILINE)


def mount_points() -> dict[str, bytes]:
    """Where refold has mounts, live or killed, with the device of each."""
    with contextlib.suppress(FileNotFoundError), open("/proc/self/mountinfo", "rb") as table:
        return {_unescaped(point): device for device, point in _OURS.findall(table.read())}
    return {}


def _unescaped(point: bytes) -> str:
    return os.fsdecode(re.sub(rb"\\([0-7]{3})", lambda code: bytes([int(code[1], 8)]), point))


def prepare(folder: str) -> None:
    """Make sure that `folder` is there and empty. A mount that was killed there is taken away."""
    if sys.platform != "linux":
        raise RefoldError("mount needs Linux. `refold snapshot restore` works anywhere.")
    try:
        path = os.path.realpath(folder)
        if path in mount_points() and _is_dead(folder):
            subprocess.run(["fusermount3", "-quz", "--", path])
        with contextlib.suppress(FileExistsError):
            os.makedirs(folder)
        if path in mount_points():
            raise RefoldError(f"{folder} has a mount already. `fusermount3 -u` takes it away.")
        if os.listdir(folder):
            raise RefoldError(f"{folder} is not empty, and a mount would hide what it holds")
    except OSError as error:
        raise RefoldError(f"cannot use {error.filename or folder}: {error.strerror}") from None


def _is_dead(folder: str) -> bool:
    try:
        os.statvfs(folder)
    except OSError as error:
        return error.errno == errno.ENOTCONN
    return False


@contextlib.contextmanager
def serving(folders: "_core.MountedFolders", folder: str) -> Iterator[threading.Event]:
    """Mounted within the block, which Ctrl-C ends. The event tells of an unmount from outside."""
    # Between mounting and serving, any look at the folder would wait for ever.
    path = os.path.realpath(folder)
    try:
        mounted = _core.Mount(folders, folder)
    except OSError as error:
        raise RefoldError(
            f"cannot mount on {folder}: {error.strerror or error}\n"
            "It takes /dev/fuse, and fusermount3 from the package fuse3."
        ) from None
    device, has_ended = mount_points().get(path), threading.Event()

    def serve() -> None:
        try:
            mounted.serve()
        finally:
            has_ended.set()

    try:
        threading.Thread(target=serve, daemon=True).start()
        with contextlib.suppress(KeyboardInterrupt):
            yield has_ended
    finally:
        # It may have been detached, and another mount may have taken its place.
        if not has_ended.is_set() and mount_points().get(path) == device:
            # What programs have stored through `mmap` is still with the kernel.
            with contextlib.suppress(OSError):
                _core.sync_file_system(path)
            mounted.unmount()


def mount(
    repository: Repository, folder: str, warn: Callable[[str], None], when_ready: Callable[[], None]
) -> None:
    """Show every snapshot, read-only."""
    warn_once = functools.cache(warn)

    def roots() -> list[tuple[str, int, _core.Entry, bool]]:
        snapshots, damaged = repository.snapshots()
        try:
            latest = latest_among(snapshots, damaged, LATEST)
        except RefoldError as error:
            latest = None
            warn_once(f"the mount has no {LATEST}: {str(error).splitlines()[0]}")
        return [(one.id, int(one.time.timestamp()), one.root, one is latest) for one in snapshots]

    prepare(folder)
    folders = _core.MountedFolders.read_only(repository.reader(keeps_pages=True), roots, warn)
    with serving(folders, folder) as has_ended:
        when_ready()
        has_ended.wait()
