"""A folder of part files. It appears whole or not at all, and never replaces the user's files."""

import contextlib
import os
from collections.abc import Iterator

from refold import _core, text
from refold.cache.scratch import STAGING_PREFIX, Scratch
from refold.errors import RefoldError
from refold.run.output import SYNCS_AT_ONCE, cannot_write, sync

# It lists the files that refold wrote. Hadoop's input formats and the shell's `*` pass over it.
_MANIFEST = ".refold"
_MANIFEST_HEAD = "refold output 1"


class OutputFolder:
    """The folder that gets a job's part files."""

    def __init__(self, given: str) -> None:
        self._given = given
        self.path = os.path.realpath(given)

    def files(self) -> list[str]:
        """The paths in it. Raises unless refold may replace them all."""
        with cannot_write(f"the output {self._given}"):
            try:
                names = sorted(os.listdir(self.path))
            except FileNotFoundError:
                return []
            ours = self._manifest() if _MANIFEST in names else set()
        paths = [os.path.join(self.path, name) for name in names]
        if others := [
            n for n, p in zip(names, paths, strict=True) if n not in ours or os.path.isdir(p)
        ]:
            raise RefoldError(
                f"the output folder {self._given} holds files that refold did not write: "
                f"{text.some(others)}\nMove them, or name another output."
            )
        return paths

    def _manifest(self) -> set[str]:
        with open(os.path.join(self.path, _MANIFEST), errors="replace") as manifest:
            lines = manifest.read().splitlines()
        return {_MANIFEST, *lines[1:]} if lines[:1] == [_MANIFEST_HEAD] else set()

    @contextlib.contextmanager
    def replacing(self) -> Iterator[str]:
        """An empty folder, which takes the output's place if the block ends well."""
        parent = os.path.dirname(self.path)
        with cannot_write(f"the output {self._given}"):
            os.makedirs(parent, exist_ok=True)
            with contextlib.closing(Scratch(parent, STAGING_PREFIX)) as staging:
                folder = staging.new_path()
                os.mkdir(folder)
                yield folder
                with open(os.path.join(folder, "_SUCCESS"), "w"):
                    names = sorted(os.listdir(folder))
                with open(os.path.join(folder, _MANIFEST), "w") as manifest:
                    manifest.write("\n".join([_MANIFEST_HEAD, *names, ""]))
                _sync_files(folder)
                self._swap(folder, staging)
                sync(parent)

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


def _sync_files(folder: str) -> None:
    from concurrent.futures import ThreadPoolExecutor

    with ThreadPoolExecutor(SYNCS_AT_ONCE) as threads:
        list(threads.map(sync, (os.path.join(folder, name) for name in os.listdir(folder))))
    sync(folder)
