"""A folder of part files. It appears whole or not at all, and never replaces the user's files."""

import contextlib
import os
from collections.abc import Collection, Iterable, Iterator

from refold import _core, text
from refold.cache.scratch import STAGING_PREFIX, Scratch
from refold.errors import RefoldError
from refold.run.output import SYNCS_AT_ONCE, cannot_write, sync

# It lists the files that refold wrote. Hadoop's input formats and the shell's `*` pass over it.
_MANIFEST = ".refold"
_MANIFEST_HEAD = "refold output 1"


class OutputFolder:
    """The folder that gets a job's part files. The job itself has put those `kept` there."""

    def __init__(self, given: str, kept: Collection[str] = ()) -> None:
        self._given, self._kept = given, kept
        self.path = os.path.realpath(given)

    def files(self) -> list[str]:
        """The paths in it. Raises unless refold may replace them all."""
        with cannot_write(f"the output {self._given}"):
            try:
                names = names_below(self.path)
            except FileNotFoundError:
                return []
            ours = self._manifest() if _MANIFEST in names else set()
        paths = [os.path.join(self.path, name) for name in names]
        if others := [name for name in names if name not in ours and name not in self._kept]:
            raise RefoldError(
                f"the output folder {self._given} holds files that refold did not write: "
                f"{text.some(others)}\nMove them, or name another output."
            )
        return paths

    def holds_any(self, folders: Iterable[str]) -> bool:
        """Whether it is one of these folders, or lies above one."""
        return any(f"{os.path.realpath(one)}/".startswith(f"{self.path}/") for one in folders)

    def _manifest(self) -> set[str]:
        with open(os.path.join(self.path, _MANIFEST), "rb") as manifest:
            lines = os.fsdecode(manifest.read()).split("\n")
        return {_MANIFEST, *lines[1:]} if lines[:1] == [_MANIFEST_HEAD] else set()

    @contextlib.contextmanager
    def replacing(self, marks_success: bool = True) -> Iterator[str]:
        """An empty folder, which takes the output's place if the block ends well."""
        parent = os.path.dirname(self.path)
        with cannot_write(f"the output {self._given}"):
            os.makedirs(parent, exist_ok=True)
            with contextlib.closing(Scratch(parent, STAGING_PREFIX)) as staging:
                folder = staging.new_path()
                os.mkdir(folder)
                yield folder
                if marks_success:
                    open(os.path.join(folder, "_SUCCESS"), "w").close()
                names = names_below(folder)
                with open(os.path.join(folder, _MANIFEST), "wb") as manifest:
                    manifest.write(os.fsencode("\n".join([_MANIFEST_HEAD, *names, ""])))
                _sync_files(folder)
                self._swap(folder, staging)
                sync(parent)

    @contextlib.contextmanager
    def adding(self) -> Iterator[str]:
        """An empty folder, whose files join those of the output if the block ends well."""
        with cannot_write(f"the output {self._given}"):
            os.makedirs(self.path, exist_ok=True)
            with contextlib.closing(Scratch(self.path, STAGING_PREFIX)) as staging:
                os.mkdir(folder := staging.new_path())
                yield folder
                _sync_files(folder)
                for name in names_below(folder):
                    os.makedirs(os.path.dirname(path := f"{self.path}/{name}"), exist_ok=True)
                    os.replace(f"{folder}/{name}", path)
            sync(self.path)

    def _swap(self, folder: str, staging: Scratch) -> None:
        try:
            return os.rename(folder, self.path)
        except OSError:
            # The job may have run for hours since the folder was last looked at.
            if not self.files():
                raise
        os.chmod(folder, os.stat(self.path).st_mode)
        try:
            return _core.exchange(folder, self.path)
        except OSError:
            os.rename(self.path, staging.new_path())
            return os.rename(folder, self.path)


def names_below(folder: str) -> list[str]:
    """The relative paths of all in it but the folders that hold something, in order."""
    names = []
    for entry in sorted(os.scandir(folder), key=lambda entry: entry.name):
        below = names_below(entry.path) if entry.is_dir(follow_symlinks=False) else []
        is_folder = entry.is_dir()
        names += [f"{entry.name}/{name}" for name in below] or [entry.name + "/" * is_folder]
    return names


def _sync_files(folder: str) -> None:
    from concurrent.futures import ThreadPoolExecutor

    with ThreadPoolExecutor(SYNCS_AT_ONCE) as threads:
        list(threads.map(sync, (os.path.join(folder, name) for name in names_below(folder))))
    sync(folder)
