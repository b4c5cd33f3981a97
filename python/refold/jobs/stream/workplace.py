"""The folder in which commands run, and how their programs are found there.

As in Hadoop's local mode, that is the working folder, with shipped files under their short names.
If that adds names, commands run in a folder of links instead, and the user's own is left alone.
"""

import os
from collections.abc import Sequence

from refold.errors import RefoldError
from refold.identity.accesses import first_line, shebang
from refold.jobs.stream.settings import Argv


class Workplace:
    def __init__(self, shipped: Sequence[tuple[str, str]], scratch: str) -> None:
        for _, path in shipped:
            if not os.path.exists(path):
                raise RefoldError(f"the shipped file {path} does not exist")
        self._cwd = os.getcwd()
        self._scratch = scratch
        self._shipped = {name: os.path.abspath(path) for name, path in shipped}
        adds_names = any(os.path.abspath(name) != path for name, path in self._shipped.items())
        self.folder = os.path.join(scratch, "workplace") if adds_names else None
        self.temporary = os.path.join(scratch, "tmp")

    def prepare(self) -> None:
        os.makedirs(self.temporary)
        if self.folder:
            os.mkdir(self.folder)
            for name in {*os.listdir(), *self._shipped}:
                os.symlink(self._locate(name), os.path.join(self.folder, name))

    def _locate(self, relative: str) -> str:
        first, slash, rest = relative.removeprefix("./").partition("/")
        return (self._shipped.get(first) or os.path.join(self._cwd, first)) + slash + rest

    def origin(self, path: str) -> str | None:
        """The user's file that a traced path stands for; None for the run's temporary files."""
        if self.folder and (path + "/").startswith(self.folder + "/"):
            return self._locate(path[len(self.folder) + 1 :]).rstrip("/")
        return None if (path + "/").startswith(self._scratch + "/") else path

    def resolve(self, role: str, argv: Argv, search_path: str) -> tuple[Argv, str]:
        """The arguments to start, and the user's file that the first of `argv` names.

        Like Hadoop, this looks in the working folder before PATH. Hadoop also makes a program
        there executable; refold starts its interpreter instead, and leaves the file as it is.
        """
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
