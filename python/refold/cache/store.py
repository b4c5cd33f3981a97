"""The cache: an index, and result files named by their content.

Invariant: whatever is handed out has just been checked against its hash, and a result is a hard
link in this run's own scratch folder. So damage is only ever a miss, and another run's eviction
cannot take a result away in mid-run.

Cost: one index read for an entry, and one hash of the file for a result.
"""

import contextlib
import json
import os
import shutil
import sys
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

from refold import _core
from refold.cache.index import Index
from refold.cache.scratch import Scratch, is_held, remove_if_abandoned
from refold.cache.stamp import Stamp

# Every format in the cache has this version. Raise it with any change to one, or to what a task
# gives for the same input.
FORMAT = "v1"
_TAG = "Signature: 8a477f597d28d172789f06886806bc55\n# refold's cache. It is safe to delete.\n"
_BLOCK = 4096
_WORTH_THREADS = 8 << 20


class Result(NamedTuple):
    """A handle on what `map` or `merge` gave. `notes` are the job's own, and must suit JSON."""

    digest: bytes
    path: str
    notes: dict[str, Any]

    @classmethod
    def of(cls, path: str, notes: dict[str, Any]) -> "Result":
        return cls(_core.digest_file(path), path, notes)


def default_folder() -> str:
    if folder := os.environ.get("REFOLD_CACHE_DIR"):
        return folder
    if sys.platform == "darwin":
        return os.path.expanduser("~/Library/Caches/refold")
    return os.path.join(
        os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"), "refold"
    )


def discard_index(folder: str) -> None:
    for suffix in ("-wal", "-shm", ""):
        with contextlib.suppress(FileNotFoundError):
            os.unlink(os.path.join(folder, FORMAT, "index.sqlite" + suffix))


class Cache:
    def __init__(self, folder: str, warn: Callable[[str], None]) -> None:
        self.folder = os.path.realpath(folder)
        self.root = os.path.join(self.folder, FORMAT)
        self._warn = warn
        self._results = os.path.join(self.root, "results")
        self._answers = os.path.join(self.root, "answers")
        self._pinned: dict[bytes, str] = {}
        # The entries that this run relies on, which its job's record keeps live.
        self.kept: set[bytes] = set()

        self._make_folders()
        if not os.access(self.root, os.W_OK):
            raise PermissionError(0, "It is read-only", self.root)
        had_results = os.path.exists(self._results) or os.path.exists(self._answers)
        self.index = Index(os.path.join(self.root, "index.sqlite"), self._note_damage)
        if self.index.is_new and had_results:
            self._note_damage()
            self.remove_strays()
        self.scratch = Scratch(self.root, "run-")

    def _make_folders(self) -> None:
        os.makedirs(self.folder, mode=0o700, exist_ok=True)
        with contextlib.suppress(FileExistsError):
            os.mkdir(self.root, 0o700)
            with open(os.path.join(self.root, "CACHEDIR.TAG"), "w") as tag:
                tag.write(_TAG)
        status = os.stat(self.root)
        if status.st_uid != os.geteuid():
            raise PermissionError(0, "It belongs to another user", self.root)
        if status.st_mode & 0o077:
            os.chmod(self.root, status.st_mode & 0o700)

    def own_folder(self) -> str:
        """The highest folder that holds the cache and nothing of the user's."""
        return self.folder if os.listdir(self.folder) == [FORMAT] else self.root

    def _note_damage(self) -> None:
        self._warn(f"part of the cache in {self.folder} was damaged or missing, and is rebuilt")

    def load(self, key: bytes) -> Any:
        value = self.index.get(key)
        return None if value is None else json.loads(value)

    def save(self, key: bytes, value: object, refs: Iterable[bytes] = ()) -> None:
        self.index.put(key, json.dumps(value, separators=(",", ":")).encode(), refs)

    def result_path(self, digest: bytes) -> str:
        name = digest.hex()
        return os.path.join(self._results, name[0], name)

    def answers_path(self, name: bytes) -> str:
        return os.path.join(self._answers, name.hex())

    def answers_in_use(self) -> set[bytes]:
        return {name for name in self._named("answers") if is_held(self.answers_path(name))}

    def _named(self, folder: str) -> list[bytes]:
        import glob

        paths = glob.glob(os.path.join(folder, 64 * "[0-9a-f]"), root_dir=self.root)
        return [bytes.fromhex(os.path.basename(path)) for path in paths]

    def count(self, name: bytes, size: int) -> None:
        """Let eviction know of a result, or of a folder of answers."""
        blocks = -(-size // _BLOCK)
        self.index.query("INSERT OR REPLACE INTO results VALUES (?, ?)", name, blocks * _BLOCK)

    def remove(self, name: bytes) -> None:
        """A result, or a folder of answers that no run has open."""
        with contextlib.suppress(FileNotFoundError):
            os.unlink(self.result_path(name))
        remove_if_abandoned(self.answers_path(name))
        if not os.path.exists(self.answers_path(name)):
            self.index.query("DELETE FROM results WHERE digest = ?", name)

    def remove_strays(self) -> None:
        """The results and answers that the index does not know of."""
        for name in [*self._named(os.path.join("results", "?")), *self._named("answers")]:
            if not self.index.query("SELECT 1 FROM results WHERE digest = ?", name):
                self.remove(name)

    def add(self, result: Result) -> None:
        """Keep a result that a task wrote in the scratch folder."""
        # The row comes first, so that a crash leaves no file that eviction does not know of.
        self.count(result.digest, os.path.getsize(result.path))
        path, link = self.result_path(result.digest), self.scratch.new_path()
        os.makedirs(os.path.dirname(path), exist_ok=True)
        _link(result.path, link)
        os.replace(link, path)
        self._pinned[result.digest] = result.path

    def fetch(self, listed: Sequence[tuple[str, dict[str, Any]]]) -> list[Result] | None:
        """The results with these digests in hex and these notes, if all are intact."""
        named = [(bytes.fromhex(digest), notes) for digest, notes in listed]
        wanted = {digest for digest, _ in named} - self._pinned.keys()
        if len(wanted) < 2 or sum(map(self._size, wanted)) < _WORTH_THREADS:
            intact = all(map(self._pin, wanted))
        else:
            from concurrent.futures import ThreadPoolExecutor

            with ThreadPoolExecutor(os.cpu_count()) as threads:
                intact = all(threads.map(self._pin, wanted))
        return [Result(d, self._pinned[d], notes) for d, notes in named] if intact else None

    def _size(self, digest: bytes) -> int:
        stamp = Stamp.if_any(self.result_path(digest))
        return stamp.size if stamp else 0

    def _pin(self, digest: bytes) -> bool:
        path = self.scratch.new_path()
        with contextlib.suppress(FileNotFoundError, PermissionError):
            _link(self.result_path(digest), path)
            if _core.digest_file(path) == digest:
                self._pinned[digest] = path
                return True
        # With no row it was evicted, which is no fault.
        if self.index.query("SELECT 1 FROM results WHERE digest = ?", digest):
            self._note_damage()
        return False

    def close(self) -> None:
        self.scratch.close()
        self.index.close()


def _link(source: str, target: str) -> None:
    try:
        os.link(source, target)
    except OSError:
        # Some file systems have no hard links. Any other cause fails the copy too.
        shutil.copyfile(source, target)
