"""The cache: an index, and result files named by their content.

Invariant: whatever is handed out has just been checked against its hash, and a result is a hard
link in this run's own scratch folder. So damage is only ever a miss, and another run's eviction
cannot take a result away in mid-run.

Cost: one index read for an entry, and one hash of the file for a result.
"""

import contextlib
import errno
import os
import shutil
import sys
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from refold import _core, machine
from refold.cache.entry import Entries
from refold.cache.index import Index
from refold.cache.result import Holders, Result
from refold.cache.scratch import Scratch, is_held, remove_if_abandoned
from refold.cache.stamp import Stamp
from refold.errors import CacheError, RefoldError

# What all builds of refold must agree on to share a folder: its layout, the index's tables, and the
# entries that `refold cache` lists. Every other entry serves only the build that wrote it.
FORMAT = "v1"
_TAG = "Signature: 8a477f597d28d172789f06886806bc55\n# refold's cache. It is safe to delete.\n"
_BLOCK = 4096
_WORTH_THREADS = 8 << 20
_WRITE_FAILURES = errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.EROFS, errno.EIO


def default_folder() -> str:
    if folder := os.environ.get("REFOLD_CACHE_DIR"):
        return folder
    if sys.platform == "darwin":
        return os.path.expanduser("~/Library/Caches/refold")
    return os.path.join(
        os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"), "refold"
    )


def make_root(folder: str) -> str:
    """The folder in `folder` that has this format, and that only its user can enter."""
    os.makedirs(folder, mode=0o700, exist_ok=True)
    root = os.path.join(folder, FORMAT)
    with contextlib.suppress(FileExistsError):
        os.mkdir(root, 0o700)
        with open(os.path.join(root, "CACHEDIR.TAG"), "w") as tag:
            tag.write(_TAG)
    status = os.stat(root)
    if status.st_uid != os.geteuid():
        raise PermissionError(0, "It belongs to another user", root)
    if status.st_mode & 0o077:
        os.chmod(root, status.st_mode & 0o700)
    return root


class Cache:
    """A cache folder, open for one run. Under `refresh`, what earlier runs computed is a miss."""

    def __init__(self, folder: str, warn: Callable[[str], None], refresh: bool = False) -> None:
        self.folder = os.path.realpath(folder)
        self.warn = warn
        self._pinned: dict[bytes, str] = {}
        # Those who have the results that tasks give, if tasks run elsewhere.
        self.holders: Holders | None = None
        # Parsed columns take much room, which a run that will not evict must not use.
        self.takes_columns = True
        try:
            self.root = make_root(self.folder)
            self._results = os.path.join(self.root, "results")
            self._answers = os.path.join(self.root, "answers")
            if not os.access(self.root, os.W_OK):
                raise CacheError("It is read-only")
            path = os.path.join(self.root, "index.sqlite")
            self.index = Index(path, self.note_damage, self._note_new_index)
            self.index.open()
            self.scratch = Scratch(self.root, "run-")
        except OSError as error:
            raise CacheError(error.strerror or str(error)) from None
        self.entry = Entries(self.index, refresh)

    @contextlib.contextmanager
    def errors(self) -> Iterator[None]:
        """Turns an `OSError` in the block into a `CacheError`, if this cache is the cause.

        Tasks write into the scratch folder with their own code, so theirs are among those.
        """
        try:
            yield
        except OSError as error:
            names = (error.filename, error.filename2)
            paths = [os.fsdecode(name) for name in names if isinstance(name, str | bytes)]
            is_here = any(f"{path}/".startswith(f"{self.folder}/") for path in paths)
            # A write to an open file names no path. Those to the user's files have own errors.
            is_write = not paths and error.errno in _WRITE_FAILURES
            if is_here or is_write or not os.path.isdir(self.scratch.path):
                raise CacheError(error.strerror or str(error)) from None
            raise
        except RefoldError as error:
            # DuckDB and javac tell of a file that they could not write only in words.
            causes = (os.strerror(number) for number in _WRITE_FAILURES)
            cause = next((one for one in causes if one in str(error)), None)
            if cause and f"{self.scratch.path}/" in str(error):
                raise CacheError(cause) from None
            raise

    def own_folder(self) -> str:
        """The highest folder that holds the cache and nothing of the user's."""
        return self.folder if os.listdir(self.folder) == [FORMAT] else self.root

    def note_damage(self) -> None:
        self.warn(f"part of the cache in {self.folder} was damaged or missing, and is rebuilt")

    def _note_new_index(self) -> None:
        if self.count_strays():
            self.note_damage()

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

    def keep_result(self, result: Result) -> None:
        """Make live a result to which no entry refers."""
        self.entry.live.add(result.digest)

    def keep_answers(self, name: bytes, size: int) -> None:
        """Make a folder of answers live, and count it towards the cap."""
        self.entry.live.add(name)
        self._count(name, size)

    def _count(self, name: bytes, size: int) -> None:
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

    def count_strays(self) -> int:
        """Let eviction know of the results and answers that the index lacks. Says how many."""
        # A row comes before its file, so the files are listed first.
        results, answers = self._named(os.path.join("results", "?")), self._named("answers")
        known = {name for (name,) in self.index.query("SELECT digest FROM results")}
        sizes = {name: self._size(name) for name in {*results} - known}
        for name in {*answers} - known:
            with (
                contextlib.suppress(FileNotFoundError),
                os.scandir(self.answers_path(name)) as files,
            ):
                sizes[name] = sum(file.stat().st_size for file in files)
        for name, size in sizes.items():
            self._count(name, size)
        return len(sizes)

    def add(self, result: Result) -> None:
        """Keep a result that a task wrote in the scratch folder. A worker keeps its own."""
        if not isinstance(result.place, str):
            return
        # The row comes first, so that a crash leaves no file that eviction does not know of.
        self._count(result.digest, os.path.getsize(result.path))
        path, staged = self.result_path(result.digest), self.scratch.new_path()
        os.makedirs(os.path.dirname(path), exist_ok=True)
        link(result.path, staged)
        os.replace(staged, path)
        self._pinned[result.digest] = result.path

    def fetch(self, listed: Sequence[tuple[str, dict[str, Any]]]) -> list[Result] | None:
        """The results with these digests in hex and these notes, if all are intact."""
        named = [(bytes.fromhex(digest), notes) for digest, notes in listed]
        wanted = {digest for digest, _ in named} - self._pinned.keys()
        held = {}
        if self.holders:
            sizes = {one: self.holders.size_of(one) for one in wanted if not self._size(one)}
            held = {one: size for one, size in sizes.items() if size is not None}
            wanted -= held.keys()
        if len(wanted) < 2 or sum(map(self._size, wanted)) < _WORTH_THREADS:
            intact = all(map(self._pin, wanted))
        else:
            from concurrent.futures import ThreadPoolExecutor

            with ThreadPoolExecutor(machine.available_cores()) as threads:
                intact = all(threads.map(self._pin, wanted))
        if not intact:
            return None
        return [
            Result(one, self.holders, notes, held[one])
            if self.holders and one in held
            else Result(one, self._pinned[one], notes)
            for one, notes in named
        ]

    def _size(self, digest: bytes) -> int:
        stamp = Stamp.if_any(self.result_path(digest))
        return stamp.size if stamp else 0

    def _pin(self, digest: bytes) -> bool:
        path = self.scratch.new_path()
        with contextlib.suppress(FileNotFoundError, PermissionError):
            link(self.result_path(digest), path)
            if _core.digest_file(path) == digest:
                self._pinned[digest] = path
                return True
        # With no row it was evicted, which is no fault.
        if self.index.query("SELECT 1 FROM results WHERE digest = ?", digest):
            self.note_damage()
        return False

    def close(self) -> None:
        self.scratch.close()
        self.index.close()


def link(source: str, target: str) -> None:
    try:
        os.link(source, target)
    except OSError:
        # Some file systems have no hard links. Any other cause fails the copy too.
        shutil.copyfile(source, target)
