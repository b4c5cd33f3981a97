"""The folder in which commands run, and how their programs are found there.

As in Hadoop's local mode, that is the working folder, with shipped files under their short names.
If that adds names, commands run in a folder of links instead, so that the user's own gains
no names but those that the commands make.
"""

import contextlib
import os
import shutil
import stat
from collections.abc import Iterable, Iterator, Sequence

from refold.cache.scratch import Scratch
from refold.cache.stamp import Stamp
from refold.errors import RefoldError
from refold.identity.accesses import first_line, shebang
from refold.process.access import Access
from refold.serialize import PerProcess, ShippedPath

Argv = tuple[str, ...]

# Interpreters follow a link to a script and look for its modules there, so scripts are copied.
_LARGEST_COPY = 1 << 20


class Workplace:
    """The working folder of one run's commands."""

    def __init__(self, shipped: Sequence[tuple[str, str]], scratch: str) -> None:
        for _, path in shipped:
            if not os.access(path, os.R_OK):
                raise RefoldError(f"the shipped file {path} does not exist or cannot be read")
        self._cwd = os.getcwd()
        self._scratch = scratch
        self._shipped = {name: os.path.abspath(path) for name, path in shipped}
        # For each stand-in that is no link, the stamp of what it stands for.
        self._stamps: dict[str, Stamp] = {}
        adds_names = any(os.path.abspath(name) != path for name, path in self._shipped.items())
        self.folder = os.path.join(scratch, "workplace") if adds_names else None
        self.temporary = os.path.join(scratch, "tmp")

    def per_process(self, scratch: Scratch) -> "PerProcess[Workplace]":
        shipped = [(name, ShippedPath(path)) for name, path in self._shipped.items()]
        return PerProcess(self, os.urandom(8), _elsewhere, shipped, scratch)

    def prepare(self) -> None:
        os.makedirs(self.temporary)
        if not self.folder:
            return
        os.mkdir(self.folder)
        self._stamps[self.folder] = Stamp.of(self._cwd)
        for name in {*os.listdir(), *self._shipped}:
            source, stand_in = self._locate(name), os.path.join(self.folder, name)
            stamp = Stamp.of(source) if name in self._shipped else None
            if stamp and stat.S_ISREG(stamp.mode) and stamp.size <= _LARGEST_COPY:
                self._stamps[stand_in] = stamp
                shutil.copy(source, stand_in)
            else:
                os.symlink(source, stand_in)

    def bring_back(self) -> list[str]:
        """Move what commands made in the folder of links to the working folder, and name it."""
        made = []
        for entry in list(os.scandir(self.folder)) if self.folder else ():
            if not entry.is_symlink() and entry.name not in self._shipped:
                try:
                    made.append(shutil.move(entry.path, entry.name))
                except OSError as error:
                    raise RefoldError(f"cannot keep the job's {entry.name}: {error}") from None
        return made

    def _locate(self, relative: str) -> str:
        first, slash, rest = relative.removeprefix("./").partition("/")
        return (self._shipped.get(first) or os.path.join(self._cwd, first)) + slash + rest

    def as_users(self, accesses: Iterable[Access]) -> Iterator[Access]:
        """The same accesses in terms of the user's files, less the run's temporary ones."""
        for access in accesses:
            path, uses, stamp = access
            if self.folder and (path + "/").startswith(self.folder + "/"):
                origin = self._locate(path[len(self.folder) + 1 :]).rstrip("/") or "/"
                yield Access(origin, uses, self._stamps.get(path, stamp))
            elif not (path + "/").startswith(self._scratch + "/"):
                yield access

    def resolve(self, role: str, argv: Argv, search_path: str) -> tuple[Argv, str]:
        """The arguments to start, and the user's file that the first of `argv` names.

        Like Hadoop, this looks in the working folder before PATH. Hadoop also makes a program
        there executable; refold starts its interpreter instead, and leaves the file as it is.
        """
        if self.folder:
            argv = tuple(os.path.join(self._cwd, a) if a.startswith("../") else a for a in argv)
        name = argv[0]
        here = name if os.path.isabs(name) else self._locate(name)
        if os.path.isfile(here):
            spelt = name if "/" in name else os.path.join(".", name)
            return (*_interpreter(role, here), spelt, *argv[1:]), here
        for folder in search_path.split(":") if "/" not in name else ():
            program = os.path.abspath(os.path.join(folder, name))
            if os.path.isfile(program) and os.access(program, os.X_OK):
                return (*_interpreter(role, program), program, *argv[1:]), program
        raise RefoldError(
            f"the {role}'s program {name} is neither in the working folder nor on PATH.\n"
            "Commands get no shell; for pipes and variables use sh -c '...'."
        )


@contextlib.contextmanager
def _elsewhere(shipped: Sequence[tuple[str, str]], scratch: Scratch) -> Iterator[Workplace]:
    (workplace := Workplace(shipped, scratch.new_path())).prepare()
    yield workplace
    workplace.bring_back()


def _interpreter(role: str, program: str) -> list[str]:
    line, executable = first_line(program), os.access(program, os.X_OK)
    if line.startswith(b"#!") and line.endswith(b"\r\n"):
        raise RefoldError(f"the {role}'s #! line in {program} ends in CRLF. Save it with LF.")
    if line.startswith(b"#!"):
        return [] if executable else shebang(program)
    if b"\0" in line or not line:
        return []
    # As Java does with a script that has no #! line.
    return ["/bin/sh"]
