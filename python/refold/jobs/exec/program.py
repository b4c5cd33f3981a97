"""Starts the user's program as a shell would have, natively or with the runtime preloaded."""

import contextlib
import os
import shutil
import signal
import stat
import struct
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from refold import _core
from refold.cache.stamp import Stamp
from refold.errors import RefoldError
from refold.jobs.exec.journal import spelt_out

# For the program's descriptors, the ones that stand in for them.
Redirections = Mapping[int, int]

_LOADER = "/lib64/ld-linux-x86-64.so.2"
_X86_64 = 62
_PT_INTERP = 3
# Python or refold ignores these, and a program would inherit that.
_RESTORED = signal.SIGPIPE, signal.SIGXFSZ, signal.SIGTTIN, signal.SIGTTOU
_FROM_THE_KEYBOARD = signal.SIGINT, signal.SIGQUIT
_FORWARDED = *_FROM_THE_KEYBOARD, signal.SIGTERM, signal.SIGHUP, signal.SIGUSR1, signal.SIGUSR2


class CannotFollowError(Exception):
    """A reason why the program must run natively. It has had no effect yet."""


class Program:
    """The user's program, with its arguments."""

    def __init__(self, argv: Sequence[str]) -> None:
        path = argv[0] if "/" in argv[0] else shutil.which(argv[0])
        if not path or not (stamp := Stamp.if_any(path)):
            advice = f" Write ./{argv[0]} for the file here." if os.path.isfile(argv[0]) else ""
            raise RefoldError(f"cannot run {argv[0]}: there is no such program.{advice}")
        self.argv, self.path, self.stamp = [*argv], path, stamp
        self.was_interrupted = False

    def run(self, redirections: Redirections, more: Mapping[str, str] = {}) -> int:
        """Gives its exit status, or minus the signal that ended it."""
        # A name may come twice, once as bytes, and the loader takes the later one.
        environment: dict[Any, Any] = {**_environment(), **more}
        actions = [(os.POSIX_SPAWN_DUP2, given, own) for own, given in redirections.items()]
        started: list[int] = []
        with self._forwarding_signals(started):
            try:
                pid = os.posix_spawn(
                    self.path, self.argv, environment, file_actions=actions, setsigdef=_RESTORED
                )
            except OSError as error:
                raise RefoldError(f"cannot run {self.argv[0]}: {error.strerror}") from None
            started.append(pid)
            return os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])

    def run_with_runtime(self, redirections: Redirections, folder: str) -> int:
        """`folder` has the plan, and gets the journal."""
        self._inspect()
        with contextlib.ExitStack() as undo:
            try:
                library = undo.enter_context(open(_core.file_for_runtime(), "w+b"))
                size = library.write(_core.exec_runtime())
                library.flush()
                undo.callback(_core.fix_addresses, _core.fix_addresses(True))
            except OSError as error:
                problem = f"this system does not let refold fix its addresses: {error.strerror}"
                raise CannotFollowError(problem) from None
            # The length of this name decides where the loader puts what follows it.
            preloaded = f"/proc/self/fd{library.fileno():/>11}"
            # The kernel would note the current core in each thread's memory.
            tunables = os.environ.get("GLIBC_TUNABLES"), "glibc.pthread.rseq=0"
            more = {
                "REFOLD_RUNTIME": f"{library.fileno():010}{folder}",
                "LD_PRELOAD": f"{preloaded} {os.environ.get('LD_PRELOAD', '')}",
                "LD_BIND_NOW": "1",
                "GLIBC_TUNABLES": ":".join(filter(None, tunables)),
            }
            status = self.run(redirections, more)
            if reason := os.pread(library.fileno(), 4096, size):
                raise CannotFollowError(spelt_out(os.fsdecode(reason)))
            return status

    def _inspect(self) -> None:
        """Only whether the runtime would be loaded. It looks at the rest itself."""
        if not _core.exec_runtime():
            raise CannotFollowError("refold exec needs Linux on x86-64, with glibc")
        if self.stamp.mode & (stat.S_ISUID | stat.S_ISGID):
            raise CannotFollowError("the program changes its user or group")
        try:
            loader = _loader_of(self.path)
        except (OSError, ValueError, struct.error):
            raise CannotFollowError("the program is a script, or no x86-64 binary") from None
        if not loader:
            raise CannotFollowError("the program is statically linked")
        if os.path.realpath(loader) != os.path.realpath(_LOADER):
            raise CannotFollowError(f"the program has a C library of its own, with {loader}")

    @contextlib.contextmanager
    def _forwarding_signals(self, started: Sequence[int]) -> Iterator[None]:
        def forward(number: int, _: object) -> None:
            self.was_interrupted |= number in (signal.SIGINT, signal.SIGTERM)
            # A terminal has sent it to both.
            if started and not (number in _FROM_THE_KEYBOARD and os.isatty(2)):
                with contextlib.suppress(ProcessLookupError):
                    os.kill(started[0], number)

        heard = [one for one in _FORWARDED if signal.getsignal(one) != signal.SIG_IGN]
        before = [(number, signal.signal(number, forward)) for number in heard]
        try:
            yield
        finally:
            for number, handler in before:
                signal.signal(number, handler)


def _environment() -> dict[bytes, bytes]:
    """As refold got it. In the C locale, Python adds a variable of its own."""
    with contextlib.suppress(OSError), open("/proc/self/environ", "rb") as file:
        parts = (entry.partition(b"=") for entry in file.read().split(b"\0"))
        return {name: value for name, equals, value in parts if name and equals}
    return dict(os.environb)


def _loader_of(path: str) -> str | None:
    with open(path, "rb") as file:
        magic, machine, table, width, count = struct.unpack("<5s13xH12xQ14xHH", file.read(58))
        if (magic, machine) != (b"\x7fELF\x02", _X86_64):
            raise ValueError
        for number in range(count):
            header = os.pread(file.fileno(), 40, table + number * width)
            kind, offset, size = struct.unpack("<I4xQ16xQ", header)
            if kind == _PT_INTERP:
                return os.fsdecode(os.pread(file.fileno(), min(size, 4096), offset).rstrip(b"\0"))
    return None
