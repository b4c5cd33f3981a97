"""Runs the `refold` command to its end.

Imports are most of the time of a small run, so the quick tests fork the command from a server that
has done them. It is a new process under LONG=1, and wherever that could make a difference.
"""

import atexit
import contextlib
import functools
import itertools
import json
import os
import signal
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from effort import IS_LONG

REFOLD = str(Path(sys.executable).with_name("refold"))

# Python, the loader and the C library read these as a process starts.
_READ_AT_START = "PYTHON", "LD_", "LC_", "LANG", "TZ"
# Two servers take turns. Their hash seeds differ, as those of two runs do.
_TURNS = itertools.cycle(range(2))


def user_environment():
    """This process's, without what would steer refold or slow Python down."""
    left_out = "REFOLD_", "PYTHONUNBUFFERED", "PYTHONDONTWRITEBYTECODE"
    return {name: value for name, value in os.environ.items() if not name.startswith(left_out)}


def run(arguments, folder, environment, stdin=b"", under=()):
    """Gives a `CompletedProcess` with bytes. `under` is a command that starts refold."""
    argv = [*map(os.fsdecode, [*under, REFOLD, *arguments])]
    # `exec` hands on the environment that the kernel gave its process.
    is_special = under or arguments[0] == "exec"
    if IS_LONG or is_special or _at_start(environment) != _at_start(user_environment()):
        return subprocess.run(argv, cwd=folder, env=environment, input=stdin, capture_output=True)
    try:
        return _server(next(_TURNS), _at_start(environment)).run(argv, folder, environment, stdin)
    except BaseException:
        # Its replies would be out of step.
        _server.cache_clear()
        raise


def _at_start(environment):
    return frozenset(item for item in environment.items() if item[0].startswith(_READ_AT_START))


@functools.cache
def _server(_turn, _variables):
    atexit.register((server := _ForkServer()).close)
    return server


class _ForkServer:
    """The client of one `fork_server.py`."""

    def __init__(self):
        self._link, far = socket.socketpair()
        self._replies = self._link.makefile("rb")
        argv = [sys.executable, Path(__file__).with_name("fork_server.py"), str(far.fileno())]
        # Python sets its streams up by their kind, and those of a command are pipes.
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        with far:
            self._process = subprocess.Popen(
                argv, cwd="/", env=user_environment(), pass_fds=[far.fileno()], **pipes
            )

    def run(self, argv, folder, environment, stdin):
        (inlet, feed), (output, outlet), (errors, error_outlet) = os.pipe(), os.pipe(), os.pipe()
        socket.send_fds(self._link, [b"."], theirs := [inlet, outlet, error_outlet])
        for end in theirs:
            os.close(end)
        request = {"argv": argv, "folder": folder, "environment": environment}
        self._link.sendall(json.dumps(request, default=os.fspath).encode() + b"\n")
        child = self._reply()
        with ThreadPoolExecutor(3) as threads:
            threads.submit(_write, feed, stdin)
            printed = threads.map(_read, [output, errors])
            try:
                return subprocess.CompletedProcess(argv, self._reply(), *printed)
            except BaseException:
                # At the test's time limit, this shows where each of its threads stands.
                with contextlib.suppress(ProcessLookupError):
                    os.kill(child, signal.SIGABRT)
                print(*(one.decode(errors="replace") for one in printed), file=sys.stderr)
                raise

    def _reply(self):
        line = self._replies.readline()
        assert line, self._process.communicate()[1].decode()
        return int(line)

    def close(self):
        with self._process, self._link, self._replies:
            self._process.kill()


def _write(descriptor, data):
    with contextlib.suppress(BrokenPipeError), open(descriptor, "wb") as pipe:
        pipe.write(data)


def _read(descriptor):
    with open(descriptor, "rb") as pipe:
        return pipe.read()
