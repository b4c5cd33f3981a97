"""The front end of `refold python`: a program in which DuckDB's connections are refold's."""

import contextlib
import functools
import os
from collections.abc import Iterator, Sequence
from typing import Any

import _duckdb
import duckdb

from refold.cache.keys import key_of
from refold.jobs.sql.connect.connection import RefoldConnection, adopt, as_function
from refold.jobs.sql.connect.router import Setup, WouldRun
from refold.jobs.sql.duck.database import plain_connect
from refold.run.action import FrontEnd
from refold.run.program import run_program

# The module's functions that go to the default connection without asking its class.
_METHODS = "execute", "executemany", "cursor", "duplicate", "register", "interrupt"


class PythonProgram(FrontEnd[Sequence[str], None]):
    """A script or `-m` and a module, with its arguments. Each statement is a run of its own."""

    is_checked = False

    @staticmethod
    def name(request: Sequence[str]) -> bytes:
        return key_of("python", os.getcwd(), request)

    def forecast(self) -> None:
        try:
            self.compute()
        except WouldRun:
            self.run.report.note(
                "the program stops at its first statement on files; more may follow"
            )

    def compute(self) -> None:
        run = self.run
        run.retry.forbid("the program had begun.\nIt is not started again.")
        run.report.forgo_reuse()
        with _standing_in(Setup(run.options, lambda: run.report, run.watched)):
            run_program(self.request, run.watched)
        if not run.report.figures().input_bytes:
            run.report.explain_if_unexplained("no statement has read a file")


@contextlib.contextmanager
def _standing_in(setup: Setup) -> Iterator[None]:
    plain_default = _duckdb.default_connection

    @functools.wraps(plain_connect)
    def connect(*given: Any, **named: Any) -> RefoldConnection:
        return adopt(plain_connect(*given, **named), setup, is_new=not (given or named))

    def default_connection() -> RefoldConnection:
        return adopt(plain_default(), setup)

    replaced = {"connect": connect, "default_connection": default_connection}
    places = [(duckdb, name, one) for name, one in replaced.items()]
    places += [(duckdb, name, as_function(name)) for name in _METHODS]
    places += [(_duckdb, "default_connection", default_connection)]
    with contextlib.ExitStack() as undo:
        for module, name, function in places:
            undo.callback(setattr, module, name, getattr(module, name))
            setattr(module, name, function)
        # Under `--watch`, the next run starts with a new one.
        undo.callback(lambda: duckdb.set_default_connection(plain_connect()))
        yield
