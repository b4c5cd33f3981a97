"""A folder that holds a job's answer for each distinct question, in the cache or under a key.

One log holds the settled answers. A process's answers go to a pending log of their own as they
arrive, and from there to the settled one, unless they are withdrawn. A pending log whose writer
has died counts as settled, as far as its name says that they were checked. The rest go to a log of
unchecked answers, which serve nobody until a run has checked them.

Invariant: the settled log only grows or is replaced whole, so reading it needs no lock.
"""

import array
import contextlib
import fcntl
import itertools
import json
import os
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from typing import IO, Any

from refold import _core
from refold.cache.stamp import Stamp
from refold.errors import RefoldError

VERSION = 1
_KIND = b"refold answers "
_HEAD = b"%b%d\n" % (_KIND, VERSION)
_LOG, _ABOUT, _PENDING, _UNCHECKED = "answers", "about.json", "pending-", "unchecked-"
# A pending log whose name ends in the offset up to which it is checked.
_ASKING = "asking-"
_FRAME = len(_core.encode_answer(b"", b""))
_SYNC_SECONDS = 1.0

IsStale = Callable[[bytes], object]
Visit = Callable[[bytes, bytes], object]


def read_about(folder: str) -> dict[str, Any]:
    """It is empty if it is missing or damaged, which loses no answer."""
    try:
        with open(os.path.join(folder, _ABOUT), "rb") as file:
            about = json.load(file)
    except (FileNotFoundError, NotADirectoryError, ValueError):
        return {}
    return about if isinstance(about, dict) else {}


class Answers:
    """A folder's answers, open for one run.

    `is_durable` syncs to disk. A stored answer that `is_stale` counts as missing.

    Nothing is written, and the folder need not exist, until there is something to keep.
    """

    def __init__(self, folder: str, is_durable: bool, is_stale: IsStale | None = None) -> None:
        self.folder = folder
        self.about = read_about(folder)
        self.index = _core.AnswerIndex()
        self.is_durable = is_durable
        self.is_damaged = False
        self._is_stale = is_stale
        self._path = os.path.join(folder, _LOG)
        self._logs: list[int] = []
        # The settled log's number and inode, and how far it has been read.
        self._log, self._inode, self._end = -1, -1, 0
        # By name, the number and the end of each pending log whose writer has died.
        self._abandoned: dict[str, tuple[int, int]] = {}
        self._in_use: int | None = None
        self._lock = threading.RLock()
        with contextlib.suppress(FileNotFoundError):
            self._hold()
            self.catch_up()

    def _hold(self) -> None:
        """The folder is not removed while a run holds it."""
        if self._in_use is None:
            self._in_use = os.open(self.folder, os.O_RDONLY)
            fcntl.flock(self._in_use, fcntl.LOCK_SH)

    def close(self) -> None:
        for log in self._logs:
            self.index.detach(log)
        self._logs = []
        if self._in_use is not None:
            os.close(self._in_use)
            self._in_use = None

    def size(self) -> int:
        stamps = map(Stamp.if_any, (os.path.join(self.folder, name) for name in self._names()))
        return sum(stamp.size for stamp in stamps if stamp)

    def _names(self) -> list[str]:
        return sorted(os.listdir(self.folder)) if os.path.isdir(self.folder) else []

    def catch_up(self) -> None:
        """Take in what other runs have settled or left behind."""
        with self._lock:
            self._read_settled(self._is_stale)
            for name in self._names():
                if name.startswith(_ASKING):
                    self._part_if_abandoned(name)
            for name in self._names():
                if name.startswith(_PENDING) and name not in self._abandoned:
                    self._load_if_abandoned(name)

    def _read_settled(self, is_stale: IsStale | None) -> None:
        with contextlib.suppress(FileNotFoundError), open(self._path, "rb") as file:
            if (inode := Stamp.of(file.fileno()).inode) != self._inode:
                self._log, self._inode, self._end = self._attach(file), inode, len(_HEAD)
            self._end = self._load(self._log, self._end, is_stale)

    def _part_if_abandoned(self, name: str) -> None:
        """Into a pending log and an unchecked one. Until that has worked, it serves nobody."""
        path, (unique, _, checked) = os.path.join(self.folder, name), name.rpartition(".")
        with contextlib.suppress(OSError, ValueError), open(path, "r+b") as file:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            if file.read(1):
                self.set_apart(file, int(checked))
                os.rename(path, os.path.join(self.folder, unique.replace(_ASKING, _PENDING)))

    def set_apart(self, file: IO[bytes], start: int) -> None:
        """Move a pending log's entries, from the offset `start` on, to a log of unchecked ones."""
        if os.fstat(file.fileno()).st_size > start:
            with self._new_log(_UNCHECKED) as unchecked:
                while block := os.pread(
                    file.fileno(), 1 << 20, start - len(_HEAD) + unchecked.tell()
                ):
                    _write(unchecked, block)
                self.sync(unchecked)
            file.truncate(start)

    def unchecked(self) -> Iterator["UncheckedLog"]:
        """Those logs that no process is writing. The caller closes each."""
        for name in [name for name in self._names() if name.startswith(_UNCHECKED)]:
            with contextlib.ExitStack() as stack:
                try:
                    file = stack.enter_context(open(os.path.join(self.folder, name), "rb", 0))
                    fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                except (FileNotFoundError, BlockingIOError):
                    continue
                # Its writer locks it before it writes.
                if not (file.read(1) and os.fstat(file.fileno()).st_nlink):
                    continue
                stack.pop_all()
            yield UncheckedLog(self, file)

    def hold_back(self) -> "UncheckedLog":
        """A new log for answers that must not serve yet."""
        return UncheckedLog(self, self._new_log(_UNCHECKED))

    def _load_if_abandoned(self, name: str) -> None:
        with (
            contextlib.suppress(FileNotFoundError, BlockingIOError),
            open(os.path.join(self.folder, name), "rb") as file,
        ):
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
            try:
                # Its writer makes it under the folder's lock, and locks it before it writes.
                if file.read(1):
                    log = self._attach(file)
                    self._abandoned[name] = log, self._load(log, len(_HEAD), self._is_stale)
            finally:
                fcntl.flock(file, fcntl.LOCK_UN)

    def _attach(self, file: IO[bytes]) -> int:
        head = os.pread(file.fileno(), len(_HEAD), 0)
        if not _HEAD.startswith(head):
            if self.is_durable and head.startswith(_KIND):
                raise RefoldError(f"{file.name} was written by a newer refold. Upgrade to read it.")
            self.is_damaged = True
        self._logs.append(self.index.attach(file))
        return self._logs[-1]

    def _load(self, log: int, start: int, is_stale: IsStale | None) -> int:
        end, is_damaged = self.index.load(log, start, is_stale)
        self.is_damaged |= is_damaged
        return end

    def each(self, visit: Visit, only_used: bool = False) -> None:
        """Hand `visit` each question with its latest answer."""
        for log in self._logs:
            self.index.current(log, len(_HEAD), only_used, visit)

    def lock_file(self, name: str) -> IO[bytes]:
        os.makedirs(os.path.dirname(self.folder), mode=0o700, exist_ok=True)
        os.makedirs(self.folder, mode=0o700, exist_ok=True)
        self._hold()
        return open(os.path.join(self.folder, name), "ab")

    @contextlib.contextmanager
    def _changing(self) -> Iterator[None]:
        with self._lock, self.lock_file("lock") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            self.catch_up()
            for name, (log, end) in list(self._abandoned.items()):
                self._settle(os.path.join(self.folder, name), log, end, self._is_stale)
                del self._abandoned[name]
            yield

    def begin(self, is_checked: bool = True) -> "PendingLog":
        """Unless each answer `is_checked` as it is added, only those that are vouched for count."""
        with self._changing():
            file = self._new_log(_PENDING) if is_checked else self._new_log(_ASKING, len(_HEAD))
            return PendingLog(self, file, self._attach(file), is_checked)

    def _new_log(self, kind: str, *ending: object) -> IO[bytes]:
        # Names sort by age, so that of two that are left behind the later one counts.
        name = ".".join(map(str, [f"{kind}{time.time_ns():020}-{os.urandom(4).hex()}", *ending]))
        file = open(os.path.join(self.folder, name), "x+b", buffering=0)  # noqa: SIM115
        fcntl.flock(file, fcntl.LOCK_EX)
        file.write(_HEAD)
        self._sync_folder()
        return file

    def settle(self, path: str, log: int, end: int) -> None:
        """Move the entries of a pending log, up to `end`, to the settled one."""
        with self._changing():
            self._settle(path, log, end, None)

    def _settle(self, path: str, log: int, end: int, is_stale: IsStale | None) -> None:
        if os.path.exists(path):
            self._move(path, end)
            self._read_settled(is_stale)
        self._logs.remove(log)
        self.index.detach(log)

    def _move(self, path: str, end: int) -> None:
        with open(path, "rb") as pending, open(self._path, "ab") as log:
            # What follows the last intact entry is what a crash left of an earlier move.
            is_new = log.tell() < len(_HEAD)
            log.truncate(0 if is_new else self._end)
            log.write(_HEAD * is_new)
            pending.seek(len(_HEAD))
            while block := pending.read(max(0, min(1 << 20, end - pending.tell()))):
                log.write(block)
            self.sync(log)
        self._sync_folder()
        os.unlink(path)

    def compact(self, only_used: bool) -> None:
        """Write the settled log again, without damage and without the answers it has replaced."""
        with self._changing(), self._replacing(_LOG) as file:
            file.write(_HEAD)
            self.each(lambda *pair: file.write(_core.encode_answer(*pair)), only_used)

    def adopt(self, other: "Answers") -> None:
        """Add all the answers of another folder."""
        with contextlib.closing(self.begin()) as pending:
            other.each(lambda question, answer: pending.add([question], [answer]))

    def describe(self, **fields: object) -> None:
        with self._changing(), self._replacing(_ABOUT) as file:
            self.about = {**read_about(self.folder), "format": VERSION, **fields}
            file.write(json.dumps(self.about, indent=1).encode())

    @contextlib.contextmanager
    def _replacing(self, name: str) -> Iterator[IO[bytes]]:
        path = os.path.join(self.folder, name)
        with open(path + ".new", "wb") as file:
            yield file
            self.sync(file)
        os.replace(path + ".new", path)
        self._sync_folder()

    def sync(self, file: IO[bytes]) -> None:
        file.flush()
        if self.is_durable:
            _core.sync(file)

    def _sync_folder(self) -> None:
        if self.is_durable and self._in_use is not None:
            _core.sync(self._in_use)


class _Log:
    """A log of one process's answers, which is locked while it is open."""

    def __init__(
        self, answers: Answers, file: IO[bytes], index: _core.AnswerIndex, log: int
    ) -> None:
        self._answers, self._file, self._index, self._log = answers, file, index, log
        self._path = file.name
        # Where each entry that was added starts, and where the last ends.
        self._starts = array.array("Q", [len(_HEAD)])
        self._synced = time.monotonic()

    def add(self, questions: Sequence[bytes], answers: Sequence[bytes]) -> None:
        self._index.append(self._log, questions, answers)
        sizes = (
            _FRAME + len(q) + len(answer) for q, answer in zip(questions, answers, strict=True)
        )
        self._starts.extend(itertools.accumulate(sizes, initial=self._starts.pop()))
        if time.monotonic() > self._synced + _SYNC_SECONDS:
            self._answers.sync(self._file)
            self._synced = time.monotonic()

    @property
    def count(self) -> int:
        return len(self._starts) - 1

    def each(self, visit: Visit, first: int = 0) -> None:
        self._index.entries(self._log, self._starts[first], visit)

    def cut(self, count: int) -> None:
        """Withdraw all but the first answers."""
        del self._starts[count + 1 :]
        self._file.truncate(self._starts[-1])


class UncheckedLog(_Log):
    """A log of answers that nobody can look up."""

    def __init__(self, answers: Answers, file: IO[bytes]) -> None:
        index = _core.AnswerIndex()
        super().__init__(answers, file, index, index.attach(file))

    def discard(self) -> None:
        with contextlib.suppress(FileNotFoundError):
            os.unlink(self._path)

    def close(self) -> None:
        if not self._file.closed:
            self._index.detach(self._log)
            self._file.close()


class PendingLog(_Log):
    """A log of answers that the run which adds them can look up at once."""

    def __init__(self, answers: Answers, file: IO[bytes], log: int, is_checked: bool) -> None:
        super().__init__(answers, file, answers.index, log)
        # How many are vouched for, unless all are.
        self._checked = None if is_checked else 0
        self.is_kept = True

    def vouch(self, count: int) -> None:
        """The first so many are in their places, and stand even if this process is killed."""
        count = min(count, self.count)
        if self.is_kept and self._checked is not None and count != self._checked:
            path = f"{self._path.rpartition('.')[0]}.{self._starts[count]}"
            os.rename(self._path, path)
            self._path, self._checked = path, count

    def cut(self, count: int) -> None:
        super().cut(count)
        self.vouch(self._checked or 0)

    def set_apart(self) -> None:
        """Those that are not vouched for become unchecked answers."""
        if self.is_kept and self._checked is not None:
            self._answers.set_apart(self._file, self._starts[self._checked])
            self.cut(self._checked)

    def disown(self) -> None:
        """From now on these answers serve this run alone."""
        if self.is_kept:
            self.is_kept = False
            os.unlink(self._path)

    def close(self) -> None:
        """Settle the answers. If that fails they stay where they are, which is as good."""
        with self._file:
            try:
                if self.is_kept:
                    with contextlib.suppress(OSError):
                        self.set_apart()
                        self._answers.settle(self._path, self._log, self._starts[-1])
            finally:
                # The index has a copy of the descriptor, which would hold the lock.
                fcntl.flock(self._file, fcntl.LOCK_UN)


def _write(file: IO[bytes], data: bytes) -> None:
    while data:
        data = data[file.write(data) :]
