"""Folders to take snapshots of, and all that a snapshot must keep of one."""

import collections
import os
import random
import stat
from pathlib import Path

from edits import prose

FORMATS = Path(__file__).with_name("formats")


def state(folder):
    """By path: the mode, the time, the bytes or the link's target, the extended attributes, and of
    a file with several names all of them.
    """
    found, pending, names = {}, [b"."], collections.defaultdict(set)
    while pending:
        whole = os.path.join(os.fsencode(folder), path := pending.pop())
        status, content = os.lstat(whole), None
        if stat.S_ISDIR(status.st_mode):
            pending += [os.path.join(path, name) for name in os.listdir(whole)]
        elif stat.S_ISLNK(status.st_mode):
            content = os.readlink(whole)
        else:
            with open(whole, "rb") as file:
                content = file.read()
        xattrs = {n: os.getxattr(whole, n) for n in os.listxattr(whole, follow_symlinks=False)}
        names[status.st_ino].add(path)
        found[path] = status.st_mode, status.st_mtime_ns, content, xattrs, names[status.st_ino]
        assert stat.S_ISDIR(status.st_mode) or status.st_size == len(content)
    return found


def timeless(folder):
    return {path: (mode, *rest) for path, (mode, _, *rest) in state(folder).items()}


def size_of(folder):
    return sum(path.stat().st_size for path in folder.rglob("*") if path.is_file())


def noise(size, seed=0):
    return random.Random(seed).randbytes(size)


def sample(folder, version):
    """One of each kind of thing. `tests/formats` holds snapshots of it, so it must not change."""
    (folder / "empty").mkdir(parents=True, exist_ok=True)
    lines = [b"%d%b\n" % (number, b" the same words" * 200) for number in range(600)]
    lines[300] = b"version %d\n" % version
    digits = b"%d" % 7**3000
    files = {
        "long.txt": b"".join(lines),
        "digits": digits[:1000] + b"v%d" % version + digits[1000:],
        "nothing": b"",
        os.fsdecode(b"caf\xe9"): bytes(range(256)),
    }
    for name, content in files.items():
        (folder / name).write_bytes(content)
    if not (folder / "link").is_symlink():
        (folder / "link").symlink_to("long.txt")
    for number, path in enumerate([*sorted(folder.iterdir()), folder]):
        if not path.is_symlink():
            path.chmod(0o750 if path.is_dir() or path.name == "digits" else 0o604)
        os.utime(path, ns=(0, (version + number) * 10**17 + 123), follow_symlinks=False)
    return folder


def linked(folder):
    """Gives a sample what format 2 adds. `tests/formats` holds a snapshot of that too."""
    for name, other in [("digits", "empty/same digits"), ("link", "same link")]:
        if not os.path.lexists(folder / other):
            os.link(folder / name, folder / other, follow_symlinks=False)
    for path in (folder, folder / "empty", folder / "digits"):
        os.setxattr(path, "user.origin", b"\0\xff" + path.name.encode() * (path != folder))
        os.utime(path, ns=(0, 10**18))
    return folder


def repeated():
    """One short chunk, so many times that its list of chunks has pages. It must not change."""
    return (noise(16_500, 378).replace(b"\n", b" ") + b"\n") * 8000


def varied(folder):
    linked(sample(folder, 1))
    (folder / "a/b/c").mkdir(parents=True)
    (folder / "a/b/c/prose").write_bytes(prose(300_000))
    (folder / "a/noise").write_bytes(noise(300_000))
    (folder / "a/line\nbreak *").write_bytes(b"x")
    (folder / "a/nowhere").symlink_to("/no/such/place")
    (folder / "a/up").symlink_to("..")
    os.utime(folder / "a/noise", ns=(0, -123_456_789_012))
    return folder
