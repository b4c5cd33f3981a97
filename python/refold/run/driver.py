"""The one life cycle of a run, for every front end.

    open the cache ─▶ list ─▶ run record ─▶ perform (`action.py`) ─▶ commit ─▶ history ─▶ evict
          ▲                                    │
          └──────── start again (`retry.py`) ──┘

Invariant: once an answer has been given out, nothing starts again. A later failure of the cache is
only a warning.
"""

import contextlib
import time
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any

from refold import text
from refold.cache import evict, store
from refold.cache.scratch import Scratch
from refold.cache.store import Cache
from refold.errors import CacheError, ReaderGoneError, RefoldError, UsageError, explained
from refold.inputs.places import Places
from refold.options import Options
from refold.report import history
from refold.report.report import Report
from refold.run.action import A, FrontEnd, R, Replayable, perform
from refold.run.record import RunRecord
from refold.run.retry import PRINTED, RETRIED, Retry
from refold.run.run import Run
from refold.watch.watchlist import Watchlist

if TYPE_CHECKING:
    from refold.watch.ahead import Lookahead

# Saving what is live takes longer with each action, so it gets only this share of the time.
_KEEPING_SHARE = 0.02


def drive(kind: type[FrontEnd[R, A]], request: R, options: Options, report: Report) -> A | None:
    """A whole run of one action. Gives its answer, or None in a dry run."""
    with contextlib.closing(Driver(options, report)) as driver:
        return driver.perform(kind, request)


class Driver:
    """The driver of one run: of one action, or of a script's, which share a cache and a report."""

    def __init__(
        self,
        options: Options,
        report: Report,
        watched: Watchlist | None = None,
        lookahead: "Lookahead | None" = None,
    ) -> None:
        self.options, self.report, self._lookahead = options, report, lookahead
        self.watched = watched or Watchlist(is_on=False)
        self.watched.add_snapshot(options)
        self._started, self._places = time.perf_counter(), Places(options)
        self._folder = options.cache_dir or store.default_folder()
        self._cap = evict.configured_cap()
        self._closing = contextlib.ExitStack()
        self._cache: Cache | None = None
        # If set, why a temporary cache stands in.
        self._problem: str | None = None
        self._run: Run | None = None
        self._retry = Retry()
        self._has_answered = False
        self._next_keep = 0.0

    def perform(
        self,
        kind: type[FrontEnd[R, A]],
        request: R,
        is_last: bool = True,
        show: Callable[[A], None] | None = None,
    ) -> A | None:
        """Gives the action's answer, or None in a dry run. Unless it `is_last`, call `finish`.

        `show` gets the answer once the run is committed, so a reader that leaves costs nothing.
        """
        self._retry.reset()

        def attempt(run: Run) -> A | None:
            answer = self._attempt(run, lambda: kind(request, run), is_last)
            if show and answer is not None:
                self._retry.forbid(PRINTED)
                show(answer)
            if is_last:
                with self._tidying(run.cache):
                    self._conclude(run, None)
            return answer

        while True:
            try:
                return self._until_settled(kind.name(request), attempt)
            except CacheError as error:
                self._give_up_cache(error)
            except OSError as error:
                raise explained(error) from error

    def finish(self) -> None:
        """End a run of several actions that has gone well."""
        if run := self._run:
            with self._tidying(run.cache):
                run.close()
                self._commit(run)
                self._conclude(run, None)
            self._run = None

    def close(self) -> None:
        with self._closing:
            if (run := self._run) and self._has_answered and not self.options.dry_run:
                with contextlib.suppress(CacheError):
                    run.notes.keep()
            self._drop_run()

    def _until_settled(self, name: bytes, attempt: Callable[[Run], A]) -> A:
        while True:
            run = self._run = self._run or self._new_run(name)
            try:
                try:
                    with run.cache.errors():
                        return attempt(run)
                except RETRIED as error:
                    self._retry.learn(error)
            except (RefoldError, ReaderGoneError, KeyboardInterrupt) as error:
                # A job that fails every night must not fill the disk either.
                with contextlib.suppress(CacheError, OSError):
                    if run.notes.is_pending and not self.options.dry_run:
                        run.notes.keep()
                    self._conclude(run, error)
                raise
            if reason := self._retry.no_reuse:
                self.report.warn(f"{reason}, so nothing is reused")
            run.drop_checks()
            if not self._has_answered:
                self._drop_run()
                self.report.restart()

    def _attempt(self, run: Run, make: Callable[[], FrontEnd[Any, A]], is_last: bool) -> A | None:
        with contextlib.closing(run) if is_last else contextlib.nullcontext():
            answer, was_served = self._serve_or_perform(make())
        self._has_answered = True
        with self._tidying(run.cache):
            if not is_last:
                self._keep(run)
                return answer
            self._run = None
            if not was_served:
                self._commit(run)
            elif not self.options.dry_run:
                run.cache.index.mark_used(run.name)
        return answer

    def _serve_or_perform(self, action: FrontEnd[Any, A]) -> tuple[A | None, bool]:
        """The answer, and whether the run record gave it."""
        options, run = self.options, action.run
        if not isinstance(action, Replayable) or self._retry.no_reuse:
            return perform(action, run), False
        if (signature := action.signature()) is None:
            return perform(action, run), False
        record = RunRecord(run.cache, run.name, signature, options)
        shows_more = options.dry_run and (action.has_plan or self._lookahead)
        if (last := record.last) and not (options.check or shows_more):
            results = record.results(action.footprint(last.notes))
            if results is not None:
                record.retell(self.report)
                return None if options.dry_run else action.replay(last.notes, results), True
        answer = perform(action, run)
        # At once, or the record could vouch for what someone else has made of the output.
        with self._tidying(run.cache):
            if not options.dry_run and (left := action.footprint_of(answer)):
                record.save(left, run.scanner.settled, self.report)
        return answer, False

    def _commit(self, run: Run) -> None:
        if not self.options.dry_run:
            run.notes.commit()

    def _keep(self, run: Run) -> None:
        if not self.options.dry_run and (start := time.monotonic()) >= self._next_keep:
            run.notes.keep()
            self._next_keep = start + (time.monotonic() - start) / _KEEPING_SHARE
        self._evict(run.cache, warns=True)

    def _conclude(self, run: Run, error: BaseException | None) -> None:
        if not (self.options.dry_run or self._problem or isinstance(error, UsageError)):
            failure = None if error is None else str(error) or "it was stopped before its end"
            history.save(run.cache, run.name, self.report, failure)
        self._evict(run.cache, warns=error is None)

    def _evict(self, cache: Cache, warns: bool) -> None:
        fits = self.options.dry_run or self._problem or evict.evict(cache, self._cap)
        if warns and not (fits or cache.index.was_rebuilt):
            self.report.warn(
                f"this job's results do not fit in the cache's cap of {text.size(self._cap)}, so "
                "the next run starts from scratch. Raise REFOLD_CACHE_SIZE."
            )

    @contextlib.contextmanager
    def _tidying(self, cache: Cache) -> Iterator[None]:
        try:
            yield
        except (CacheError, OSError) as error:
            self.report.warn(f"cannot tidy the cache in {cache.folder} ({error})")

    def _new_run(self, name: bytes) -> Run:
        if not self._cache:
            folder = self._temporary_folder() if self._problem else self._folder
            self._cache = Cache(folder, self.report.warn, self.options.refresh)
            self._cache.takes_columns = not self.options.dry_run
            self._closing.callback(self._cache.close)
        if self._problem:
            self.report.forgo_reuse()
            self.report.explain(f"the cache in {self._folder} cannot be used: {self._problem}")
        return Run(
            name,
            self.options,
            self._cache,
            self.report,
            self._places,
            self.watched,
            self._retry,
            self._started,
            self._lookahead,
        )

    def _temporary_folder(self) -> str:
        import tempfile

        try:
            scratch = Scratch(tempfile.gettempdir(), "refold-cache-")
        except OSError as error:
            raise CacheError(str(error)) from None
        self._closing.callback(scratch.close)
        return scratch.path

    def _drop_run(self) -> None:
        run, self._run = self._run, None
        if run:
            run.close()

    def _give_up_cache(self, error: CacheError) -> None:
        if self._problem:
            raise RefoldError(
                f"cannot use the temporary folder either: {error}\n"
                "Make room, or name other places with --cache-dir and TMPDIR."
            ) from None
        self._retry.require_other_cache(error, self._folder)
        with contextlib.suppress(CacheError, OSError), self._closing:
            self._drop_run()
        self._cache, self._problem = None, str(error)
        self.report.restart()
        self.report.warn(
            f"cannot use the cache in {self._folder} ({error}), so this run keeps nothing"
        )
