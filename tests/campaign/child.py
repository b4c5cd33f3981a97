"""One command in a process of its own. It is forked, which spares it the time of its imports."""

import contextlib
import importlib
import os
import pkgutil
import runpy
import select
import signal
import sys
import tempfile
import traceback

import refold
from refold.cache import store
from refold.cli.main import main
from refold.identity.traced import TracedIdentity
from refold.inputs.scan import Scanner
from refold.options import Options

_CHUNK_SIZE = 1024
_CRASHED = 70


def preload():
    # Python itself would run the old helper.py, after an edit within a second that keeps its size.
    sys.dont_write_bytecode = True
    for module in pkgutil.walk_packages(refold.__path__, "refold."):
        if not any(part in module.name for part in ("cluster", "__main__", ".s3")):
            importlib.import_module(module.name)


def _without_ctime():
    Scanner._is_unchanged = lambda _, known, stamp: known.stamp[:3] == stamp[:3]


def _without_dependencies():
    TracedIdentity._changes = lambda *_: iter(())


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
    "identity": _without_dependencies,
    "checksum": _without_checksum,
}


class Child:
    def __init__(self, argv):
        self.argv = argv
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
            if not any("snapshot" in word for word in self.argv):
                defaults = Options._field_defaults | {"chunk_size": _CHUNK_SIZE}
                Options.__new__.__defaults__ = (*defaults.values(),)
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

    def has_ended(self, within):
        return bool(select.select([self._handle], [], [], within)[0])

    def end(self):
        """Kill it if it still runs. Gives its status, its output and its errors."""
        os.kill(self._pid, signal.SIGKILL)
        status = os.waitstatus_to_exitcode(os.waitpid(self._pid, 0)[1])
        os.close(self._handle)
        with self._files[0] as output, self._files[1] as errors:
            output.seek(0)
            errors.seek(0)
            return status, output.read(), errors.read().decode(errors="replace")
