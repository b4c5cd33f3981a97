"""One command in a process of its own. It is forked, which spares it the time of its imports."""

import contextlib
import os
import runpy
import select
import signal
import socket
import sys
import tempfile
import time
import traceback

import refold
from internals import chunks_of
from refold.cache import store
from refold.cache.stamp import Observation, Stamp
from refold.cli.main import main
from refold.identity.traced import TracedIdentity
from refold.inputs.scan import Scanner

_CHUNK_SIZE = 1024
_CRASHED = 70


def _without_ctime():
    Scanner._is_unchanged = lambda _, known, found: known.observed.stamp[:3] == found.stamp[:3]


def _with_a_prefix_for_the_whole():
    Observation.up_to = lambda self, size: self._replace(size=min(size or self.size, self.size))


def _without_writing_back():
    def take(file):
        stamp = Stamp.of(file if isinstance(file, str) else file.fileno())
        return Observation(stamp, time.time_ns() > stamp.ctime + 20_000_000, stamp.size)

    Observation.take = staticmethod(take)


def _without_dependencies():
    TracedIdentity._changes = lambda *_: iter(())
    TracedIdentity.was_touched = lambda *_: False


def _without_checksum():
    def pin(cache, digest):
        with contextlib.suppress(FileNotFoundError):
            store.link(cache.result_path(digest), path := cache.scratch.new_path())
            cache._pinned[digest] = path
        return digest in cache._pinned

    store.Cache._pin = pin


# Each takes one of refold's safeguards away, to show that the campaign notices.
BREAKS = {
    "unchanged-file": _without_ctime,
    "growing-file": _with_a_prefix_for_the_whole,
    "mapped-file": _without_writing_back,
    "identity": _without_dependencies,
    "checksum": _without_checksum,
}


class Child:
    """One that `pauses` waits between its first look at a file and its first use of the chunks."""

    def __init__(self, argv, pauses=False):
        self.argv = argv
        self._gate = socket.socketpair() if pauses else ()
        self._files = [tempfile.TemporaryFile() for _ in range(2)]  # noqa: SIM115
        sys.stdout.flush()
        if not (pid := os.fork()):
            os._exit(self._run())
        self._pid, self._handle = pid, os.pidfd_open(pid)

    def _run(self):
        try:
            for descriptor, file in enumerate(self._files, 1):
                os.dup2(file.fileno(), descriptor)
            # Small chunks give small files deep trees. A snapshot's are fixed.
            is_snapshot = any("snapshot" in word for word in self.argv)
            chunks_of(None if is_snapshot else _CHUNK_SIZE).__enter__()
            if self._gate:
                self._pause_before_loading()
            if self.argv[0] != sys.executable:
                return main(self.argv)
            sys.path.insert(0, os.getcwd())
            runpy.run_path(self.argv[1], run_name="__main__")
            sys.stdout.flush()
        except SystemExit as ending:
            return ending.code
        except refold.RefoldError as error:
            print(error, file=sys.stderr)
            return 1
        except BaseException:
            traceback.print_exc()
            return _CRASHED
        return 0

    def _pause_before_loading(self):
        load, gate = Scanner._load_or_read, self._gate[1]

        def paused(*arguments):
            with contextlib.suppress(BlockingIOError):
                gate.send(b".", socket.MSG_DONTWAIT)
            # It waits only once, since the answer stays unread.
            gate.recv(1, socket.MSG_PEEK)
            return load(*arguments)

        Scanner._load_or_read = paused

    @contextlib.contextmanager
    def paused(self, within):
        """The block runs while it waits, or after its end if it never comes to that."""
        select.select([self._handle, self._gate[0]], [], [], within)
        try:
            yield
        finally:
            self._gate[0].send(b".")

    def has_ended(self, within):
        return bool(select.select([self._handle], [], [], within)[0])

    def end(self):
        """Kill it if it still runs. Gives its status, its output and its errors."""
        os.kill(self._pid, signal.SIGKILL)
        status = os.waitstatus_to_exitcode(os.waitpid(self._pid, 0)[1])
        os.close(self._handle)
        for end in self._gate:
            end.close()
        with self._files[0] as output, self._files[1] as errors:
            output.seek(0)
            errors.seek(0)
            return status, output.read(), errors.read().decode(errors="replace")
