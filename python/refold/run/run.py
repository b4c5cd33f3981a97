"""What the driver hands a front end: the services of one run.

A front end takes from it what each of its parts needs, and passes on only that. The costly services
are made and imported when first used, so a run with nothing to do never pays for the engine.
"""

import contextlib
import functools
import os
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, TypeVar

from refold.cache.store import Cache, default_folder
from refold.inputs.place import Found
from refold.inputs.places import Places
from refold.options import Options
from refold.report.report import Report
from refold.run.listing import Listing
from refold.run.notes import Notes
from refold.run.output import Sink, is_device, standard_output, writing
from refold.run.overwrite import Target, address_of
from refold.run.retry import PRINTED, Retry
from refold.watch.watchlist import Watchlist

if TYPE_CHECKING:
    from refold.cluster.cluster import Cluster
    from refold.engine.executor import Executor
    from refold.identity.identities import Identities
    from refold.run.changes import Explainer
    from refold.run.evaluator import Evaluator
    from refold.run.inputs import InputScanner
    from refold.watch.ahead import Lookahead

T = TypeVar("T")


class Run:
    """One run of the job with this `name`, on one cache. It began at the time `started`.

    A run from scratch has the `first` one, which it checks, and may have a reason for `no_reuse`.
    """

    def __init__(
        self,
        name: bytes,
        options: Options,
        cache: Cache,
        report: Report,
        places: Places,
        watched: Watchlist,
        retry: Retry,
        started: float,
        lookahead: "Lookahead | None" = None,
        first: "Run | None" = None,
        no_reuse: str | None = None,
    ) -> None:
        self.name, self.options, self.cache, self.report = name, options, cache, report
        self.places, self.watched, self.retry = places, watched, retry
        self.started, self._lookahead, self._first = started, lookahead, first
        self.is_check, self._no_reuse = first is not None, no_reuse
        self.files: Listing = Listing(places, watched, first.files if first else None)
        # What a front end opens for the length of the run.
        self.closing = contextlib.ExitStack()
        self._checks: dict[tuple[int | None, int], Run] = {}
        self._targets: dict[str, Target] = {}
        self._own = contextlib.ExitStack()
        self._sessions: dict[object, Any] = {}

    @property
    def original(self) -> "Run":
        """The run that this one checks, or else itself."""
        return self._first or self

    def session(self, program: object, start: Callable[[], T]) -> T:
        """What all actions of a `program` share while this run lasts. The first calls `start`."""
        if program not in self._sessions:
            self._sessions[program] = start()
        session: T = self._sessions[program]
        return session

    @functools.cached_property
    def notes(self) -> Notes:
        return Notes(self.name, self.cache)

    @functools.cached_property
    def explainer(self) -> "Explainer":
        from refold.run.changes import Explainer

        return Explainer(self.notes, self.report, self.options.refresh)

    @functools.cached_property
    def _cluster(self) -> "Cluster | None":
        if self.options.cluster is None:
            return None
        from refold.cluster.cluster import Cluster

        return Cluster(self.options.cluster, self.options.cache_dir or default_folder())

    @functools.cached_property
    def executor(self) -> "Executor":
        from refold.engine.local import LocalExecutor

        cluster, jobs = self._cluster, self.options.jobs
        made = cluster.executor(jobs, self.cache, self.report) if cluster else LocalExecutor(jobs)
        self._own.callback(made.close)
        return made

    @functools.cached_property
    def scanner(self) -> "InputScanner":
        from refold.run.inputs import InputScanner

        # A file may have grown since the first run read it.
        most = self._first.scanner.scanned if self._first else {}
        return InputScanner(
            self.cache,
            self.options,
            self.places,
            self.executor,
            self.report,
            self.explainer,
            self.retry,
            most,
        )

    @functools.cached_property
    def evaluator(self) -> "Evaluator":
        from refold.run.deadline import Deadline
        from refold.run.evaluator import Evaluator

        deadline = Deadline(self.started, self.options.deadline, self.executor, self.report.warn)
        return Evaluator(
            self.cache,
            self.options,
            self.executor,
            self.report,
            self.notes,
            self.explainer,
            deadline,
            self._lookahead,
        )

    @property
    def no_reuse(self) -> str | None:
        """If set, why the user's code gets no identity that an earlier run had."""
        return self.retry.no_reuse or self._no_reuse

    def identities(
        self, own: tuple[str, ...], ignore_env: tuple[str, ...] = (), no_reuse: str | None = None
    ) -> "Identities":
        """For a job that runs the user's code. `own` are the real paths that the run writes."""
        from refold.identity.identities import Identities

        tracing = self.options.tracing
        tracing = tracing._replace(ignore_env=(*tracing.ignore_env, *ignore_env))
        withhold = self._cluster.withhold if self._cluster else None
        identities = Identities(
            tracing, own, self.cache, self.report, self.watched, no_reuse or self.no_reuse, withhold
        )
        self.closing.callback(identities.conclude)
        return identities

    def own_paths(self, output: str | None = None) -> tuple[str, ...]:
        """The real paths of what the run writes, which no glob may take for input."""
        if self._first:
            return self._first.own_paths(output)
        redirected = filter(os.path.isfile, ("/dev/stdout", "/dev/stderr"))
        given = filter(None, (output, self.options.report, *redirected))
        return (self.cache.own_folder(), *map(address_of, given))

    def target(self, output: str | None) -> Target | None:
        if not output or is_device(output):
            return None
        return self._targets.setdefault(output, Target(output, self.report.warn))

    def input_files(self, pattern: str, output: str | None, own: Sequence[str] = ()) -> list[Found]:
        """Those of a file, a folder or a glob, less the job's `output` and other `own` paths."""
        return self.files.beside(self.target(output), pattern, (*self.own_paths(output), *own))

    def writing(self, output: str | None) -> contextlib.AbstractContextManager[Sink]:
        """The `output` that `input_files` was given. It appears whole, and replaces no input.

        None is standard output. Once anything is printed there, the run does not start again.
        """
        is_guarded = not output or is_device(output) or output in self._targets
        assert is_guarded, "the inputs were listed without this output"
        stdout = standard_output(functools.partial(self.retry.forbid, PRINTED))
        return writing(output, stdout, self.target(output))

    def from_scratch(self, options: Options | None = None, reuses_own: bool = False) -> "Run":
        """A run on the same files with an empty cache, by default with other splits.

        Its work is not reported. It lasts as long as this run, or until that starts again. If it
        `reuses_own` results, one of its actions may serve the next.
        """
        options = (options or self._with_other_splits())._replace(check=False)
        if (key := (options.split_size, options.chunk_size)) not in self._checks:
            report = self.report.aside()
            cache = Cache(self.cache.scratch.new_path(), report.warn)
            self._checks[key] = Run(
                self.name,
                options,
                cache,
                report,
                self.places,
                Watchlist(is_on=False),
                self.retry,
                self.started,
                first=self,
                no_reuse=None if reuses_own else "--check was given",
            )
        return self._checks[key]

    def _with_other_splits(self) -> Options:
        size = self.scanner.size
        limit = max(1, min((self.evaluator.split_limit or size) * 2 // 3, size // 3))
        # Smaller chunks have other ends, and let even a small input be split.
        chunk_size = min(self.options.chunk_size // 2, limit // 4)
        return self.options._replace(split_size=limit, chunk_size=chunk_size)

    def drop_checks(self) -> None:
        while self._checks:
            _, check = self._checks.popitem()
            with contextlib.closing(check.cache):
                check.close()

    def close(self) -> None:
        """End its processes and tasks. Its results stay until the cache is closed."""
        with self._own, self.closing:
            self.drop_checks()
