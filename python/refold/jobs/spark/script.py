"""One run of `refold spark`: the script runs in this process, as its driver."""

import contextlib
import itertools
import os
import runpy
import sys
import traceback
from collections.abc import Iterator, Sequence
from importlib.machinery import PathFinder

from refold.cache.keys import key_of
from refold.errors import RefoldError, ScriptExitError, UsageError
from refold.functions import origin
from refold.jobs.spark import pyspark
from refold.jobs.spark.action import Application
from refold.jobs.spark.context import SparkContext
from refold.jobs.spark.session import WouldCompute
from refold.run.driver import Driver
from refold.watch.watchlist import Watchlist


def run_script(argv: Sequence[str], driver: Driver) -> None:
    driver.watched.add_file(argv[0])
    if not os.path.isfile(argv[0]):
        raise UsageError(f"the script {argv[0]} does not exist, or is not a file")
    pyspark.stand_in()
    name = key_of("spark", os.getcwd(), argv)
    SparkContext._given = application = Application(name, driver)
    is_finished = False
    try:
        with _as_main(argv, driver.watched):
            _run(os.path.abspath(argv[0]))
        is_finished = True
    except WouldCompute:
        driver.report.note("the script stops at its first stage with work to do; more may follow")
    finally:
        SparkContext._given = SparkContext._active_spark_context = None
        application.close(is_finished)
    sys.stdout.flush()


def _run(path: str) -> None:
    try:
        runpy.run_path(path, run_name="__main__")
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
    frames = traceback.extract_tb(error.__traceback__)[1:]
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
def _as_main(argv: Sequence[str], watched: Watchlist) -> Iterator[None]:
    """Under `--watch` the next run must find the process as this one did."""
    before = sys.argv, [*sys.path], {*sys.modules}, os.getcwd(), {**os.environ}
    sys.argv = list(argv)
    sys.path[: not sys.flags.safe_path] = [os.path.dirname(os.path.realpath(argv[0]))]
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
