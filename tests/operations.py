"""Seeded random operations on a folder, which two folders must take alike."""

import errno
import mmap
import os
import random
import stat

from edits import prose
from folders import noise

_NAMES = ["a", "b", "c", "long.txt", "digits", "empty", "line\nbreak *", os.fsdecode(b"caf\xe9")]
_SIZES = [0, 1, 100, 4096, 70_000, 300_000]


def _write(path, flags, offset, data):
    descriptor = os.open(path, os.O_WRONLY | os.O_NOFOLLOW | flags, 0o644)
    try:
        return os.pwrite(descriptor, data, offset)
    finally:
        os.close(descriptor)


def _store(path, offset, data):
    with open(path, "r+b") as file, mmap.mmap(file.fileno(), 0) as view:
        # A page fault holds the GIL, which a relay to S3 in this process would need.
        file.read()
        view[offset : offset + len(data)] = data[: max(0, len(view) - offset)]


def _read(path, offset, size):
    with open(path, "rb", buffering=0) as file:
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
        return os.pread(file.fileno(), size, offset)


def _use_after_removal(path, data):
    with open(path, "r+b", buffering=0) as file:
        os.unlink(path)
        os.pwrite(file.fileno(), data, 1)
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
        return file.read()


def _size(path):
    status = os.lstat(path)
    return status.st_size if stat.S_ISREG(status.st_mode) else 0


class Operations:
    """Draws operations that suit the folder `model`. Some fail, as they must in both folders."""

    def __init__(self, model, seed):
        self._model, self._rng = model, random.Random(seed)

    def apply(self, count, other):
        for _ in range(count):
            name, operation = self._draw()
            expected, found = (self._outcome(operation, top) for top in (self._model, other))
            assert found == expected, name

    @staticmethod
    def _outcome(operation, top):
        try:
            return operation(top)
        except OSError as error:
            return errno.errorcode[error.errno]

    def _draw(self):
        rng, paths = self._rng, sorted(self._model.rglob("*"))

        def pick(kinds):
            some = [path for path in paths if any(kind(path.lstat().st_mode) for kind in kinds)]
            return rng.choice(some).relative_to(self._model) if some else "missing"

        file, folder = pick([stat.S_ISREG]), pick([stat.S_ISDIR])
        plain, any_one = pick([stat.S_ISREG, stat.S_ISDIR]), pick([bool])
        new = os.path.join(rng.choice([folder, "."]), rng.choice(_NAMES))
        size = _size(self._model / file) if file != "missing" else 0
        at = rng.choice([0, size, rng.randrange(size + 1), rng.randrange(size + 1), size + 70_000])
        length = rng.choice(_SIZES)
        data = rng.choice([noise(length, rng.random()), prose(length + 1)[:length]])
        mode, name = rng.choice([0o700, 0o755, 0o711]), rng.choice(["user.a", "user.b"])
        operations = [
            ("create", 5, lambda top: _write(top / new, os.O_CREAT | os.O_TRUNC, 0, data)),
            ("write", 8, lambda top: _write(top / file, 0, at, data)),
            ("append", 2, lambda top: _write(top / file, os.O_APPEND, 0, data)),
            ("store", 1, lambda top: size and _store(top / file, at, data)),
            ("truncate", 3, lambda top: os.truncate(top / file, at)),
            ("read", 3, lambda top: _read(top / file, at, length)),
            ("mkdir", 2, lambda top: os.mkdir(top / new)),
            ("rmdir", 1, lambda top: os.rmdir(top / folder)),
            ("unlink", 1, lambda top: os.unlink(top / any_one)),
            ("use after removal", 0.5, lambda top: _use_after_removal(top / file, data)),
            ("rename", 4, lambda top: os.rename(top / any_one, top / new)),
            ("link", 2, lambda top: os.link(top / any_one, top / new, follow_symlinks=False)),
            ("symlink", 1, lambda top: os.symlink(f"nowhere/{length}", top / new)),
            ("chmod", 1, lambda top: os.chmod(top / plain, mode)),
            ("setxattr", 1, lambda top: os.setxattr(top / plain, name, data[:100])),
            ("removexattr", 0.5, lambda top: os.removexattr(top / plain, name)),
        ]
        kind, _, operation = rng.choices(operations, [one[1] for one in operations])[0]
        return f"{kind}: {file=} {any_one=} {new=} {at=} {length=}", operation
