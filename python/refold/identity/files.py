"""The state of a file or folder that a job depends on, as a short string.

Equal states mean that the job would see the same thing. They hold no times and, under the working
folder, no absolute paths, so they survive a fresh checkout. `Aspect.METADATA` is the exception.
"""

import copy
import enum
import errno
import os
import re
import stat
from collections.abc import Callable, Collection

from refold import _core
from refold.cache.entry import BytesKind
from refold.cache.scratch import STAGING_PREFIX
from refold.cache.stamp import Observation, Stamp
from refold.cache.store import Cache
from refold.identity import environment
from refold.watch.watchlist import Watchlist

MISSING = errno.errorcode[errno.ENOENT]
_MODULE_SUFFIXES = (".py", ".pyc", ".so", ".pth", ".dist-info", ".egg-info")
_LARGEST_GENERATED = 64 << 10
_INSTALLED = re.compile(r"/(usr/(?!src/)|lib\d*/|etc/|s?bin/)|.*/lib/python3|.*/site-packages/")
# In a state, what follows it is true of one machine's copy alone.
LOCAL = " | "
# By a file's path: its stamp, and the digest that it had with that stamp.
_CONTENT = BytesKind("content", is_history=True)


class Aspect(enum.StrEnum):
    """What matters about a path."""

    # What it is, and if it is a file, its content.
    FILE = "f"
    # The same, less the comments and the layout of Python source.
    CODE = "c"
    NAMES = "n"
    # The names in it that Python could import.
    MODULES = "m"
    # Everything below it.
    TREE = "t"
    # As `FILE`, with all that `stat` tells and its real path.
    METADATA = "s"
    # The job wrote it, so it must still be there.
    WRITTEN = "w"
    # These are no paths: a variable that the job names, an address that it connected to, and a
    # value that its front end knows by name, such as a setting.
    VARIABLE = "v"
    CONNECTION = "k"
    VALUE = "u"


class FileStates:
    """The source of files' states.

    `own` are the real paths of refold's outputs, which no listing includes.

    Without a cache no file is read, and a stamp stands for its content.
    """

    def __init__(
        self, cache: Cache | None, own: Collection[str], watched: Watchlist | None = None
    ) -> None:
        self._cache = cache
        self._watched = watched
        self._probes = FileStates(None, own) if watched and watched.is_on else None
        self.is_watched = bool(self._probes)
        self._cwd = os.getcwd()
        self._prefix = os.path.join(self._cwd, "")
        self.own = own
        self._states: dict[tuple[str, str], tuple[Stamp, str]] = {}
        self._venvs: dict[str, bool] = {}
        self._values: Callable[[str], str] = lambda _: MISSING

    def with_values(self, values: Callable[[str], str]) -> "FileStates":
        """The same, for a job whose named `values` have these states."""
        other = copy.copy(self)
        other._values = values
        return other

    def portable(self, path: str) -> str:
        return "." if path == self._cwd else path.removeprefix(self._prefix)

    def is_own(self, path: str) -> bool:
        return any(path == own or path.startswith(own + "/") for own in self.own)

    def holds_working_folder(self, path: str) -> bool:
        return self._prefix.startswith(os.path.join(path, ""))

    def is_installed(self, path: str) -> bool:
        """Whether a portable path belongs to the system, a package or a virtual environment."""
        return bool(_INSTALLED.match(path)) or self._is_in_venv(os.path.dirname(path))

    def is_users(self, path: str) -> bool:
        """Whether it is neither installed nor in a tool's folder, such as `~/.cache`."""
        return not (self.is_installed(path) or (os.path.isabs(path) and "/." in path))

    def state(self, aspect: str, path: str) -> str:
        if aspect == Aspect.VARIABLE:
            return environment.state_of(path)
        if aspect == Aspect.VALUE:
            return self._values(path)
        if aspect == Aspect.CONNECTION:
            return ""
        if aspect == Aspect.WRITTEN:
            return "" if os.path.exists(path) else MISSING
        if aspect == Aspect.METADATA:
            return f"{self.state(Aspect.FILE, path)}{LOCAL}{self._metadata(path)}"
        if self._watched and (probes := self._probes):
            self._watched.add(path, lambda: [(path, probes.state(aspect, path))], aspect)
        try:
            stamp = Stamp.of(path)
            known = self._states.get((aspect, path))
            if known and known[0] == stamp:
                return known[1]
            stamp, settled, _ = Observation.take(path)
            state = self._describe(aspect, path, stamp, settled)
        except OSError as error:
            return errno.errorcode.get(error.errno or 0, "error") + self._dangling(path)
        if settled and aspect != Aspect.TREE:
            self._states[aspect, path] = stamp, state
        return state

    def _dangling(self, path: str) -> str:
        """A job can see a link that leads nowhere, and where it points."""
        try:
            return f" {self.portable(os.readlink(path))}"
        except OSError:
            return ""

    def _metadata(self, path: str) -> str:
        """Runtimes examine installed files as they start, whose times differ between machines."""
        if self._watched:
            self._watched.add_file(path)
        try:
            s = os.stat(path)
        except OSError:
            return ""
        if self.is_installed(path):
            return str(s.st_mode)
        return ascii((s.st_mode, s.st_mtime_ns, s.st_ctime_ns, os.path.realpath(path)))

    def _describe(self, aspect: str, path: str, stamp: Stamp, settled: bool) -> str:
        if not stat.S_ISDIR(stamp.mode):
            link = self.portable(os.readlink(path)) if os.path.islink(path) else ""
            is_file = stat.S_ISREG(stamp.mode)
            content = self._content(path, stamp, settled, aspect == Aspect.CODE) if is_file else ""
            return f"{content} {'x' if stamp.mode & 0o111 else '-'} {link}"
        real = os.path.realpath(path)
        if aspect == Aspect.FILE:
            # Listings are recorded under real paths, so a link that leads elsewhere must show.
            return "folder" if real == os.path.abspath(path) else f"folder {self.portable(real)}"
        names = [
            name
            for name in sorted(os.listdir(path))
            if name != "__pycache__"
            and not name.startswith(STAGING_PREFIX)
            and os.path.join(real, name) not in self.own
        ]
        if aspect == Aspect.TREE:
            names = [f"{name} {self.state(aspect, os.path.join(path, name))}" for name in names]
        elif aspect == Aspect.MODULES:
            modules = [name for name in names if _is_importable(path, name)]
            # A folder with no code in it was more likely listed by the job than by an import.
            programs = (os.path.join(path, name) for name in names)
            if modules or real == self._cwd or any(map(_is_program, programs)):
                names = modules
        return _core.digest(*map(os.fsencode, names))[:16].hex()

    def _content(self, path: str, stamp: Stamp, settled: bool, as_code: bool) -> str:
        if not self._cache:
            return stamp.encode().decode()
        kind, digest = (b"code", _digest_code) if as_code else (b"content", _core.digest_file)
        if stamp.size <= _LARGEST_GENERATED and self._is_in_venv(os.path.dirname(path)):
            kind, digest = os.fsencode(self._cwd), self._digest_anywhere
        entry = self._cache.entry(_CONTENT, kind, os.fsencode(os.path.join(self._cwd, path)))
        known_stamp, _, content = (entry.load() or b"").partition(b"\n")
        if known_stamp != stamp.encode():
            content = digest(path)
            if settled:
                entry.save(b"%b\n%b" % (stamp.encode(), content))
        return content[:16].hex()

    def _is_in_venv(self, folder: str) -> bool:
        """Whether it is part of a virtual environment below the working folder."""
        if not folder or os.path.isabs(folder):
            return False
        if folder not in self._venvs:
            is_top = os.path.exists(os.path.join(folder, "pyvenv.cfg"))
            self._venvs[folder] = is_top or self._is_in_venv(os.path.dirname(folder))
        return self._venvs[folder]

    def _digest_anywhere(self, path: str) -> bytes:
        """Installers write the project's path into scripts, `.pth` files and `pyvenv.cfg`."""
        with open(path, "rb") as file:
            return _core.digest(*file.read().split(os.fsencode(self._cwd)))


def _digest_code(path: str) -> bytes:
    import ast

    with open(path, "rb") as file:
        source = file.read()
    try:
        return _core.digest(ascii(ast.dump(ast.parse(source, path))).encode())
    except (SyntaxError, ValueError, RecursionError):
        return _core.digest(source)


def _is_program(path: str) -> bool:
    return os.access(path, os.X_OK) and os.path.isfile(path)


def _is_importable(folder: str, name: str) -> bool:
    """A module, or a folder that holds one. An empty namespace package is of no use to anyone."""
    if name.endswith(_MODULE_SUFFIXES):
        return True
    if not name.isidentifier():
        return False
    try:
        with os.scandir(os.path.join(folder, name)) as entries:
            return any(entry.name.endswith(_MODULE_SUFFIXES) for entry in entries)
    except OSError:
        return False
