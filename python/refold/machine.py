"""What this process may use of its machine."""

import contextlib
import os
import resource
import sys
from collections.abc import Iterator

from refold.errors import RefoldError


def available_cores() -> int:
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


def allow_open_files() -> None:
    """Each task may merge 64 files at once, which outgrows the usual soft limit on many cores."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = 10_240 if hard == resource.RLIM_INFINITY else min(hard, 65_536)
    with contextlib.suppress(ValueError, OSError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, wanted), hard))


def search_path() -> list[str]:
    """`sys.path` for another process, whose working folder may differ."""
    return [os.path.abspath(folder) for folder in sys.path if isinstance(folder, str)]


def data_folder() -> str:
    """Where refold keeps what, unlike the cache, cannot be computed again."""
    if folder := os.environ.get("REFOLD_DATA_DIR"):
        return os.path.realpath(folder)
    usual = "~/Library/Application Support" if sys.platform == "darwin" else "~/.local/share"
    base = os.environ.get("XDG_DATA_HOME") or os.path.expanduser(usual)
    return os.path.realpath(os.path.join(base, "refold"))


@contextlib.contextmanager
def data_folder_errors() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise RefoldError(
            f"cannot use the data folder {data_folder()}: {error.strerror}\n"
            "REFOLD_DATA_DIR names another."
        ) from None
