"""Runs the user's Python program in this process, as `python` would."""

import atexit
import contextlib
import functools
import itertools
import os
import runpy
import sys
import threading
import traceback
from collections.abc import Callable, Iterator, Sequence, Set
from importlib.machinery import PathFinder
from typing import Any

from refold.errors import RefoldError, ScriptExitError, UsageError
from refold.functions import origin
from refold.watch.watchlist import Watchlist


def run_program(argv: Sequence[str], watched: Watchlist) -> None:
    """`argv` starts with a script, or with `-m` and a module. Raises `RefoldError` if it fails."""
    if argv[0] == "-m":
        with _as_main(argv[1:], os.getcwd(), watched):
            _run(lambda: runpy.run_module(argv[1], run_name="__main__", alter_sys=True))
    else:
        watched.add_file(argv[0])
        if not os.path.isfile(argv[0]):
            raise UsageError(f"the script {argv[0]} does not exist, or is not a file")
        with _as_main(argv, os.path.dirname(os.path.realpath(argv[0])), watched):
            _run(lambda: runpy.run_path(os.path.abspath(argv[0]), run_name="__main__"))
    sys.stdout.flush()


@contextlib.contextmanager
def _to_its_end() -> Iterator[None]:
    """A program ends once its threads and its `atexit` handlers have. If they were left to the
    interpreter's own end, they could start no task."""
    before, register, unregister = {*threading.enumerate()}, atexit.register, atexit.unregister
    handlers: list[functools.partial[Any]] = []

    def keep(function: Callable[..., Any], /, *given: Any, **named: Any) -> Any:
        if not origin.is_own(sys._getframe(1).f_globals.get("__name__", "")):
            return register(function, *given, **named)
        handlers.append(functools.partial(function, *given, **named))
        return function

    def drop(function: Callable[..., Any]) -> None:
        unregister(function)
        handlers[:] = [one for one in handlers if one.func != function]

    vars(atexit).update(register=keep, unregister=drop)
    try:
        yield
    finally:
        vars(atexit).update(register=register, unregister=unregister)
        while not isinstance(sys.exception(), KeyboardInterrupt) and (left := _awaited(before)):
            left[0].join()
        with contextlib.ExitStack() as calls:
            for handler in handlers:
                calls.callback(handler)


def _awaited(before: Set[threading.Thread]) -> list[threading.Thread]:
    """The threads of a pool end only with that."""
    pooled = getattr(sys.modules.get("concurrent.futures.thread"), "_threads_queues", ())
    new = (one for one in threading.enumerate() if one not in before and one not in pooled)
    return [one for one in new if not one.daemon]


def _run(main: Callable[[], object]) -> None:
    try:
        with _to_its_end():
            main()
    except SystemExit as leaving:
        if isinstance(leaving.code, int) and leaving.code:
            raise ScriptExitError(
                f"the script exited with status {leaving.code}", leaving.code
            ) from None
        if leaving.code:
            raise RefoldError(str(leaving.code)) from None
    except BrokenPipeError:
        raise
    except RefoldError as error:
        places = [f"\n  at {one.filename}, line {one.lineno}" for one in _own_frames(error)]
        raise RefoldError(f"{error}{''.join(places[-1:])}") from None
    except Exception as error:
        shown = traceback.TracebackException.from_exception(error)
        shown.stack[:] = _own_frames(error)
        raise RefoldError(f"the script failed:\n{''.join(shown.format()).strip()}") from None


def _own_frames(error: BaseException) -> list[traceback.FrameSummary]:
    """Those above the script's first and from its last call of refold on are left out."""
    frames = traceback.extract_tb(error.__traceback__)[2:]
    frames = [frame for frame in frames if "runpy" not in frame.filename]
    return [*itertools.takewhile(lambda frame: not origin.is_refold(frame.filename), frames)]


class _Watching:
    """A finder that watches each of the user's modules before it is read."""

    def __init__(self, watched: Watchlist) -> None:
        self._watched = watched

    def find_spec(self, name: str, path: Sequence[str] | None, target: object = None) -> None:
        spec = PathFinder.find_spec(name, path) if self._watched.is_on else None
        if spec and spec.origin and not origin.is_installed(spec.origin):
            self._watched.add_file(spec.origin)


@contextlib.contextmanager
def _as_main(argv: Sequence[str], first_folder: str, watched: Watchlist) -> Iterator[None]:
    """Under `--watch` the next run must find the process as this one did."""
    before = sys.argv, [*sys.path], {*sys.modules}, os.getcwd(), {**os.environ}
    sys.argv = list(argv)
    sys.path[: not sys.flags.safe_path] = [first_folder]
    # A .pyc can hide an edit that is made within a second.
    sys.dont_write_bytecode = True
    sys.meta_path.insert(0, watching := _Watching(watched))
    try:
        yield
    finally:
        sys.meta_path.remove(watching)
        sys.argv, sys.path[:], modules, folder, variables = before
        if watched.is_on:
            os.chdir(folder)
            os.environ.clear()
            os.environ.update(variables)
            for name in [name for name in {*sys.modules} - modules if origin.is_own(name)]:
                del sys.modules[name]
