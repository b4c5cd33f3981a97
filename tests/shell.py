"""A user at a shell, with a command that bills for every line that it gets."""

import json
import subprocess
import sys
import textwrap
import time
from types import SimpleNamespace

from command import REFOLD
from project import Project, with_report

_PAID = """
import os, sys, time
print(end=".", file=open({loads!r}, "a"))
bill = open({bill!r}, "ab", buffering=0)
out = sys.stdout.buffer
def paid():
    for line in sys.stdin.buffer:
        bill.write(line.removesuffix(b"\\n") + b"\\n")
        yield line
def happens(name):
    # The tracer passes over such a folder, as it does over an outage or a quota.
    return os.path.exists({events!r} + "/" + name)
"""
UPPER = "for line in paid(): out.write(line.upper())"


def numbered(count, start=0):
    return b"".join(b"line %d\n" % number for number in range(start, start + count))


def eventually(condition, seconds=30):
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.01)
    return value


def _checked(done, status):
    errors, text = (one.decode(errors="replace") for one in (done.stderr, done.stdout))
    assert done.returncode == status, errors
    assert "/refold/" not in errors or "Traceback" not in errors, errors
    return SimpleNamespace(output=done.stdout, text=text, errors=errors)


class Shell(Project):
    """A project in which any `refold` command runs, and whose scripts keep a bill."""

    def __init__(self, root):
        super().__init__(root / "project", root / "cache")
        self.data, self.events = root / "data", root / "__pycache__"
        self.events.mkdir()
        self._bill, self._loads, self._report = root / "bill", root / "loads", root / "report.json"
        self._billed, self._started = 0, []
        self.environment |= {"REFOLD_CACHE_DIR": str(self.cache), "REFOLD_DATA_DIR": str(self.data)}
        self._bill.touch()
        self._loads.touch()

    def script(self, body=UPPER, name="paid.py"):
        """Writes a script whose `paid()` gives its lines. Gives `--` and the command."""
        places = {"bill": self._bill, "loads": self._loads, "events": self.events}
        top = _PAID.format(**{name: str(path) for name, path in places.items()})
        self.write(name, top + textwrap.dedent(body) + "\n")
        return "--", sys.executable, "-S", name

    def billed(self):
        """The lines that were paid for since the last call."""
        lines = self._bill.read_bytes()[self._billed :]
        self._billed += len(lines)
        return sorted(lines.splitlines())

    def loads(self):
        return self._loads.stat().st_size

    def begin(self, *arguments, under=(), stderr=subprocess.PIPE, **variables):
        process = subprocess.Popen(
            [*under, REFOLD, *arguments],
            cwd=self.folder,
            env=self.environment | variables,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=stderr,
        )
        self._started.append(process)
        return process

    def end(self, process, status=0, stdin=b""):
        printed = process.communicate(stdin)
        return _checked(subprocess.CompletedProcess((), process.returncode, *printed), status)

    def refold(self, *arguments, status=0, **more):
        return _checked(self.run(*arguments, **more), status)

    def json(self, *arguments, **more):
        return json.loads(self.refold(*arguments, "--json", **more).output)

    def map(self, *arguments, status=0, **more):
        run = self.refold("map", "--report", self._report, *arguments, status=status, **more)
        return with_report(run, self._report) if status == 0 else run

    def sh(self, line):
        """Runs a pipeline in which `refold` is on PATH."""
        path = f"{REFOLD.removesuffix('/refold')}:{self.environment['PATH']}"
        environment = self.environment | {"PATH": path}
        done = subprocess.run(
            ["bash", "-c", line], cwd=self.folder, env=environment, capture_output=True
        )
        return SimpleNamespace(output=done.stdout, errors=done.stderr.decode())

    def close(self):
        for process in self._started:
            with process:
                process.kill()
