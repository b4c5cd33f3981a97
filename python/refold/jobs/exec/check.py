"""`--check`: the program runs a second time, natively, from the state that it first found."""

import contextlib
import os
import shutil
import stat
import threading
from typing import IO

from refold import text
from refold.cache.scratch import Scratch
from refold.cache.stamp import Stamp
from refold.errors import RefoldError, UncheckableError
from refold.jobs.exec.journal import Journal
from refold.jobs.exec.program import Program, Redirections
from refold.run.check import require_same
from refold.run.output import Sink, cannot_write, write_all

_PASSED = "a native run gave the same output, files and exit status"
_CAUSES = "the order in which its threads run", "Its files are those of the native run"


class Check:
    """The two runs of a program under `--check`, with what each has printed and written."""

    def __init__(self, scratch: Scratch) -> None:
        self._scratch = scratch
        self._input, self._ours, self._theirs = (scratch.new_path() for _ in range(3))
        self._offset: int | None = None
        self._copies: dict[str, str] = {}

    def redirect(self, files: contextlib.ExitStack) -> Redirections:
        """For the first run: keeps what the program prints, and what it gets from a pipe."""
        redirections = {1: _opened(self._ours, "wb", files)}
        if stat.S_ISREG(mode := os.fstat(0).st_mode):
            self._offset = os.lseek(0, 0, os.SEEK_CUR)
        elif stat.S_ISFIFO(mode) or stat.S_ISSOCK(mode):
            redirections[0], writer = os.pipe()
            files.callback(os.close, redirections[0])
            targets = open(self._input, "wb", 0), open(writer, "wb", 0)  # noqa: SIM115
            threading.Thread(target=_copy_input, args=targets, daemon=True).start()
        return redirections

    def run_natively(self, program: Program, journal: Journal) -> int:
        if obstacle := _obstacle(program, journal):
            raise UncheckableError(f"--check compared nothing, since {obstacle}")
        with cannot_write("the copies that --check needs"), contextlib.ExitStack() as files:
            self._copies = self._take_back_outputs(journal)
            redirections = {1: _opened(self._theirs, "wb", files)}
            if self._offset is not None:
                os.lseek(0, self._offset, os.SEEK_SET)
            elif os.path.exists(self._input):
                redirections[0] = _opened(self._input, "rb", files)
            return program.run(redirections)

    def compare(self, status: int, native_status: int) -> str:
        if native_status != status:
            raise RefoldError(
                f"--check found a difference: the exit status was {status}, "
                f"and that of a native run {native_status}."
            )
        require_same("the output", self._ours, self._theirs, *_CAUSES)
        for path, copy in self._copies.items():
            require_same(path, copy, path, *_CAUSES)
        return _PASSED

    def print_output(self, stdout: Sink) -> None:
        stdout.copy(self._ours)

    def _take_back_outputs(self, journal: Journal) -> dict[str, str]:
        """Gives a copy of each."""
        # The program may have opened /dev/stdout.
        written = [path for path in journal.outputs if os.path.isfile(path) and path != self._ours]
        copies = {path: shutil.copyfile(path, self._scratch.new_path()) for path in written}
        for path in written:
            if (output := journal.outputs[path]).is_new:
                os.unlink(path)
            else:
                os.truncate(path, output.size)
        return copies


def _opened(path: str, mode: str, files: contextlib.ExitStack) -> int:
    return files.enter_context(open(path, mode)).fileno()


def _obstacle(program: Program, journal: Journal) -> str | None:
    if program.was_interrupted:
        return "the run was interrupted"
    if journal.code is None or "released" in journal.said:
        return "the program ran natively, at least in part"
    edited = [path for path, output in journal.outputs.items() if output.size < 0]
    for path, stamp in journal.inputs.items():
        is_own = path in journal.outputs and journal.outputs[path].is_new
        edited += [path] * (
            Stamp.if_any(path) != stamp and not is_own and not path.startswith("/proc/")
        )
    return f"{text.some(edited)} changed, so the program cannot run again" if edited else None


def _copy_input(copy: IO[bytes], pipe: IO[bytes]) -> None:
    with copy, pipe, contextlib.suppress(OSError):
        while data := os.read(0, 1 << 16):
            write_all(copy, data)
            write_all(pipe, data)
