"""Starts a run again when the ground moves under it.

What finished in one attempt is in the cache for the next, so starting again costs little.
"""

import contextlib
import sqlite3
from collections.abc import Callable, Iterator, Set
from typing import NamedTuple, TypeVar

from refold import text
from refold.cache import evict, store
from refold.cache.scratch import Scratch
from refold.cache.store import Cache
from refold.errors import (
    IdentityLostError,
    InputChangedError,
    ReaderGoneError,
    RefoldError,
    ResultLostError,
    UsageError,
)
from refold.inputs.places import Places
from refold.options import Options
from refold.report import history
from refold.report.report import Report

T = TypeVar("T")

_SCANS = 4
_IDENTITIES = 2
_LOSSES = 8


class Attempt(NamedTuple):
    options: Options
    cache: Cache
    report: Report
    places: Places
    # Inputs that were found to differ from their records.
    doubted: Set[str] = frozenset()
    # If set, why the job has no identity that holds still. Nothing is then reused.
    unstable: str | None = None
    # How often a cluster has lost a result that the run was using.
    losses: int = 0


def attempt_until_done(work: Callable[[Attempt], T], options: Options, report: Report) -> T:
    def afresh(attempt: Attempt) -> T:
        report.restart()
        return work(attempt)

    with contextlib.closing(Attempts(options, report)) as attempts:
        return attempts.until_done(afresh, is_last=True)


class Attempts:
    """A run's work, in one piece or in several. They share a cache while it can be used."""

    def __init__(self, options: Options, report: Report, places: Places | None = None) -> None:
        self._options, self._report = options, report
        report.watched.add_snapshot(options)
        self._places = places or Places(options)
        self._folder = options.cache_dir or store.default_folder()
        self._cap = evict.configured_cap()
        self._closing = contextlib.ExitStack()
        self._cache: Cache | None = None
        # If set, why a temporary cache stands in.
        self._problem: str | None = None

    def close(self) -> None:
        self._cache = None
        self._closing.close()

    def until_done(self, work: Callable[[Attempt], T], is_last: bool) -> T:
        if not self._problem:
            try:
                if not self._cache:
                    self._cache = Cache(self._folder, self._report.warn)
                    self._closing.callback(self._cache.close)
                first = Attempt(self._options, self._cache, self._report, self._places)
                return _attempt_within_cap(work, first, self._cap, is_last)
            except (OSError, sqlite3.Error) as error:
                # Front ends give the user's own files their own errors, so this one is the cache's.
                with contextlib.suppress(OSError, sqlite3.Error):
                    self.close()
                self._problem = getattr(error, "strerror", None) or str(error)
                self._report.warn(
                    f"cannot use the cache in {self._folder} ({self._problem}), "
                    "so this run keeps nothing"
                )
        return self._without_cache(work)

    def _without_cache(self, work: Callable[[Attempt], T]) -> T:
        report = self._report
        try:
            self._cache = self._cache or self._closing.enter_context(temporary_cache(report))
            value = _attempt(work, Attempt(self._options, self._cache, report, self._places))
        except (OSError, sqlite3.Error) as error:
            raise RefoldError(
                f"cannot use the temporary folder either: {error}\n"
                "Make room, or name other places with --cache-dir and TMPDIR."
            ) from None
        report.incremental = False
        report.reasons = [f"the cache in {self._folder} cannot be used: {self._problem}"]
        return value


@contextlib.contextmanager
def temporary_cache(report: Report, parent: str | None = None) -> Iterator[Cache]:
    import tempfile

    with (
        contextlib.closing(Scratch(parent or tempfile.gettempdir(), "refold-cache-")) as scratch,
        contextlib.closing(Cache(scratch.path, report.warn)) as cache,
    ):
        yield cache


def _attempt_within_cap(work: Callable[[Attempt], T], first: Attempt, cap: int, is_last: bool) -> T:
    try:
        value = _attempt(work, first)
    except (RefoldError, ReaderGoneError, KeyboardInterrupt) as error:
        # Another attempt would be started for an error of the cache's.
        with contextlib.suppress(sqlite3.Error):
            _leave_history(first, error)
            # A job that fails every night must not fill the disk either.
            evict.evict(first.cache, cap)
        raise
    try:
        _tidy_up(first, cap, is_last)
    except (OSError, sqlite3.Error) as error:
        # The answer may have been printed, so there must be no other attempt.
        first.report.warn(f"cannot tidy the cache in {first.cache.folder} ({error})")
    return value


def _tidy_up(first: Attempt, cap: int, is_last: bool) -> None:
    if is_last:
        _leave_history(first, None)
    fits = first.options.dry_run or evict.evict(first.cache, cap)
    if not (fits or first.cache.index.was_rebuilt):
        first.report.warn(
            f"this job's results do not fit in the cache's cap of {text.size(cap)}, so the next "
            "run starts from scratch. Raise REFOLD_CACHE_SIZE."
        )


def _leave_history(attempt: Attempt, error: BaseException | None) -> None:
    if not attempt.options.dry_run and not isinstance(error, UsageError):
        failure = None if error is None else str(error) or "it was stopped before its end"
        history.save(attempt.cache, attempt.report, failure)


def _attempt(work: Callable[[Attempt], T], attempt: Attempt) -> T:
    scans = identities = 1
    while True:
        try:
            return work(attempt)
        except InputChangedError as error:
            if scans == _SCANS:
                raise
            scans += 1
            attempt = attempt._replace(doubted={*attempt.doubted, error.path})
        except ResultLostError:
            if attempt.losses == _LOSSES:
                raise
            attempt = attempt._replace(losses=attempt.losses + 1)
        except IdentityLostError as error:
            if identities == _IDENTITIES:
                attempt.report.warn(f"{error}, so nothing is reused")
                attempt = attempt._replace(unstable=str(error))
            identities += 1
