"""A user who edits snapshots through a writable mount, beside a plain folder that must agree."""

import contextlib
import os
import signal
import subprocess
import threading

from folders import linked, sample, timeless
from operations import Operations
from shell import eventually


def is_served(folder):
    with contextlib.suppress(OSError):
        return os.statvfs(folder) and os.path.ismount(folder)
    return False


class Editor:
    """`plain` is the folder that was stored, and `at` is the mount."""

    def __init__(self, keeper, seed=0):
        self.keeper, self.plain, self.at = keeper, keeper / "data", keeper / "edit"
        self.operations = Operations(linked(sample(self.plain, 1)), seed)

    def mount(self, given="latest", *flags):
        self.process = process = self.keeper.begin(
            "snapshot", "mount", self.at, "--write", given, *flags
        )
        eventually(lambda: is_served(self.at) or process.poll() is not None)
        assert process.poll() is None, process.stderr.read()

    def unmount(self, status=0):
        subprocess.run(["fusermount3", "-u", self.at], check=True)
        return self.keeper.end(self.process, status)

    def kill(self):
        self.process.kill()
        self.keeper.end(self.process, -signal.SIGKILL)

    def close(self):
        subprocess.run(["fusermount3", "-quz", self.at])

    def edit(self, count):
        self.operations.apply(count, self.at)

    def save(self):
        """Unmounts, and requires that all agrees with the plain folder. Gives what it printed."""
        assert timeless(self.at) == timeless(self.plain)
        run = self.unmount()
        self.require_stored(run.text.strip())
        return run

    def require_stored(self, snapshot):
        with self.keeper.restoring(snapshot) as copy:
            assert timeless(copy) == timeless(self.plain)

    @contextlib.contextmanager
    def logging(self, name):
        """Meanwhile a program appends to a file and syncs it, until that fails. Then the mount must
        have gone. The next one must have all that was acknowledged, and the plain folder gets that.
        """
        acknowledged = bytearray((self.plain / name).read_bytes())

        def log(descriptor):
            with contextlib.suppress(OSError):
                while True:
                    line = os.urandom(20).hex().encode() * 50 + b"\n"
                    written = os.pwrite(descriptor, line, at := max(0, len(acknowledged) - 7))
                    os.fsync(descriptor)
                    acknowledged[at:] = line[:written] + acknowledged[at + written :]
            with contextlib.suppress(OSError):
                os.close(descriptor)

        program = threading.Thread(target=log, args=[os.open(self.at / name, os.O_WRONLY)])
        program.start()
        yield program
        program.join()
        self.mount()
        found = (self.at / name).read_bytes()
        assert found.startswith(acknowledged[:-7])
        (self.plain / name).write_bytes(found)
