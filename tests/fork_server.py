"""A process that has imported refold, and forks once for each command that it is sent.

    fork_server.py SOCKET_FD

A request is a command's three streams, then a JSON line with its arguments, folder and environment.
The reply is a line with the child's process id, and another with its exit status.
"""

import atexit
import contextlib
import faulthandler
import gc
import importlib
import json
import os
import pkgutil
import runpy
import socket
import sys
import threading
import time

import duckdb

import refold
from refold.cache import build
from refold.jobs.sql.bind import functions
from refold.jobs.sql.duck.connection import Connection

# refold trusts a file's times once they are 20 ms old. A new Python takes longer to start.
_TICK_SECONDS = 0.021


def preload():
    """All but the cluster's modules, since Dask reads its settings as it is imported."""
    for module in pkgutil.walk_packages(refold.__path__, "refold."):
        if not any(part in module.name for part in ("cluster", "__main__")):
            with contextlib.suppress(ImportError):
                importlib.import_module(module.name)


def work_out_constants():
    """Once for this process and its forks, and not for each command or each test's new cache."""
    build.name()
    with duckdb.connect(config={"threads": 1}) as raw:
        catalog = json.dumps(functions._catalog(Connection(raw, {}, {})))
    functions._catalog = lambda _: json.loads(catalog)


def _await_command(link):
    """It returns only in a child, which then stands where the command would have started."""
    while streams := socket.recv_fds(link, 1, 3)[1]:
        due = time.monotonic() + _TICK_SECONDS
        with link.makefile("rb") as requests:
            request = json.loads(requests.readline())
        if not (child := os.fork()):
            link.close()
            _take_over(streams, **request)
            time.sleep(max(0, due - time.monotonic()))
            return
        for stream in streams:
            os.close(stream)
        link.sendall(b"%d\n" % child)
        link.sendall(b"%d\n" % os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))
    sys.exit()


def _take_over(streams, argv, folder, environment):
    for number, stream in enumerate(streams):
        os.dup2(stream, number)
        os.close(stream)
    os.chdir(folder)
    os.environ.clear()
    os.environ.update(environment)
    sys.argv, sys.orig_argv = argv, [sys.executable, *argv]
    sys.path[0] = os.path.dirname(argv[0])


def _run_and_exit():
    """It ends as Python does, but takes no module apart, which would copy every page."""
    status = 0
    try:
        runpy.run_path(sys.argv[0], run_name="__main__")
    except SystemExit as ending:
        if not isinstance(status := ending.code or 0, int):
            raise
    threading._shutdown()
    atexit._run_exitfuncs()
    sys.stdout.flush()
    sys.stderr.flush()
    os._exit(status)


if __name__ == "__main__":
    preload()
    work_out_constants()
    faulthandler.enable()
    gc.freeze()
    _await_command(socket.socket(fileno=int(sys.argv[1])))
    _run_and_exit()
