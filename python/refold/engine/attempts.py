"""Starts a run again when the ground moves under it.

What finished in one attempt is in the cache for the next, so starting again costs little.
"""

import contextlib
import sqlite3
from collections.abc import Callable, Iterator, Set
from typing import NamedTuple

from refold import text
from refold.cache import evict, store
from refold.cache.index import is_damage
from refold.cache.scratch import Scratch
from refold.cache.store import Cache
from refold.engine import history
from refold.engine.report import Report
from refold.errors import (
    IdentityLostError,
    InputChangedError,
    ReaderGoneError,
    RefoldError,
    UsageError,
)
from refold.options import Options

_SCANS = 4
_IDENTITIES = 2


class Attempt(NamedTuple):
    options: Options
    cache: Cache
    report: Report
    # Inputs that were found to differ from their records.
    doubted: Set[str] = frozenset()
    # If set, why the job has no identity that holds still. Nothing is then reused.
    unstable: str | None = None


def attempt_until_done(work: Callable[[Attempt], None], options: Options, report: Report) -> None:
    folder = options.cache_dir or store.default_folder()
    cap = evict.configured_cap()
    for last_try in (False, True):
        try:
            with contextlib.closing(Cache(folder, report.warn)) as cache:
                _attempt_within_cap(work, Attempt(options, cache, report), cap)
            return
        except sqlite3.Error as error:
            problem = str(error)
            if last_try or not is_damage(error):
                break
            report.warn(f"the cache's index in {folder} was damaged ({error}), and is rebuilt")
            with contextlib.suppress(OSError):
                store.discard_index(folder)
        except OSError as error:
            # Front ends give the user's own files their own errors, so this one is the cache's.
            problem = error.strerror or str(error)
            break

    report.warn(f"cannot use the cache in {folder} ({problem}), so this run keeps nothing")
    try:
        with temporary_cache(report) as cache:
            _attempt(work, Attempt(options, cache, report))
    except (OSError, sqlite3.Error) as error:
        raise RefoldError(
            f"cannot use the temporary folder either: {error}\n"
            "Make room, or name other places with --cache-dir and TMPDIR."
        ) from None
    report.incremental = False
    report.reasons = [f"the cache in {folder} cannot be used: {problem}"]


@contextlib.contextmanager
def temporary_cache(report: Report, parent: str | None = None) -> Iterator[Cache]:
    import tempfile

    with (
        contextlib.closing(Scratch(parent or tempfile.gettempdir(), "refold-cache-")) as scratch,
        contextlib.closing(Cache(scratch.path, report.warn)) as cache,
    ):
        yield cache


def _attempt_within_cap(work: Callable[[Attempt], None], first: Attempt, cap: int) -> None:
    try:
        _attempt(work, first)
    except (RefoldError, ReaderGoneError, KeyboardInterrupt) as error:
        # Another attempt would be started for an error of the cache's.
        with contextlib.suppress(sqlite3.Error):
            _leave_history(first, error)
            # A job that fails every night must not fill the disk either.
            evict.evict(first.cache, cap)
        raise
    _leave_history(first, None)
    if not first.options.dry_run and not evict.evict(first.cache, cap):
        first.report.warn(
            f"this job's results do not fit in the cache's cap of {text.size(cap)}, so the next "
            "run starts from scratch. Raise REFOLD_CACHE_SIZE."
        )


def _leave_history(attempt: Attempt, error: BaseException | None) -> None:
    if not attempt.options.dry_run and not isinstance(error, UsageError):
        failure = None if error is None else str(error) or "it was stopped before its end"
        history.save(attempt.cache, attempt.report, failure)


def _attempt(work: Callable[[Attempt], None], attempt: Attempt) -> None:
    scans = identities = 1
    while True:
        attempt.report.restart()
        try:
            return work(attempt)
        except InputChangedError as error:
            if scans == _SCANS:
                raise
            scans += 1
            attempt = attempt._replace(doubted={*attempt.doubted, error.path})
        except IdentityLostError as error:
            if identities == _IDENTITIES:
                attempt.report.warn(f"{error}, so nothing is reused")
                attempt = attempt._replace(unstable=str(error))
            identities += 1
