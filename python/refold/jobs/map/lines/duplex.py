"""Both pipes of a process, served by one thread, so that neither can block the other."""

import fcntl
import os
import select
import sys
import termios
from collections.abc import Callable
from typing import IO

from refold import _core
from refold.process.launcher import resize

_ONE_PAGE = 4096


class Duplex:
    """A process's input and output.

    `receive` gets the output as it comes. `BrokenPipeError` says that the process has gone.

    `far_end` is the end of `stdin` that it reads. Only there does macOS tell what is unread.
    """

    def __init__(
        self,
        stdin: IO[bytes],
        far_end: IO[bytes],
        stdout: IO[bytes],
        receive: Callable[[bytes], None],
    ) -> None:
        self._stdin, self._far_end, self._stdout, self._receive = stdin, far_end, stdout, receive
        # A pipe of one page can be written to only when it is empty.
        resize(stdin, _ONE_PAGE)
        resize(stdout, _core.PIPE_SIZE)
        os.set_blocking(stdin.fileno(), False)
        self._size, self._rest = 0, memoryview(b"")
        self._output, self._both = select.poll(), select.poll()
        self._output.register(stdout, select.POLLIN)
        self._both.register(stdout, select.POLLIN)
        self._both.register(stdin, select.POLLOUT)

    def write(self, data: bytes) -> None:
        """Returns when the process has read it all, and what it wrote until then is received."""
        self._size, self._rest = len(data), memoryview(data)
        while True:
            rest = self._rest
            events = dict(self._both.poll())
            is_drained = not rest and events.get(self._stdin.fileno()) and not self._unread()
            if is_drained:
                return self.listen(0)
            if self._stdout.fileno() in events:
                self._read()
            elif not rest:
                # Where a pipe cannot be made small, it has room long before it is empty.
                self.listen(0.001)
            if rest and self._stdin.fileno() in events:
                self._rest = rest[self._stdin.write(rest) or 0 :]

    @property
    def taken(self) -> int:
        """How much of the last write the process has read."""
        return max(0, self._size - len(self._rest) - self._unread())

    def listen(self, seconds: float) -> None:
        """Receive what has come, or what comes first in that time."""
        if self._output.poll(1000 * seconds):
            self._read()

    def finish(self) -> None:
        """End the input, and receive the rest."""
        self._stdin.close()
        while output := self._stdout.read(_core.PIPE_SIZE):
            self._receive(output)

    def _read(self) -> None:
        if not (output := self._stdout.read(_core.PIPE_SIZE)):
            raise BrokenPipeError
        self._receive(output)

    def _unread(self) -> int:
        count = fcntl.ioctl(self._far_end, termios.FIONREAD, bytes(4))
        return int.from_bytes(count, sys.byteorder)
