"""A run's input: it scans the files, and tells what has changed since the job's last run."""

import contextlib
import functools
import threading
from collections.abc import Iterable, Iterator, Mapping, Sequence, Set
from typing import NamedTuple

from refold import text
from refold.cache.entry import Entry
from refold.cache.stamp import Observation, Stamp
from refold.cache.store import Cache
from refold.engine.executor import Executor
from refold.inputs import records
from refold.inputs.place import Found
from refold.inputs.places import Places
from refold.inputs.reader import Following, ScanTask
from refold.inputs.records import RECORD_ENDS, Marking
from refold.inputs.scan import Scanner, is_large, share_out
from refold.inputs.source import Source
from refold.options import Options
from refold.report.counts import Counts
from refold.report.report import InputVersion, Report
from refold.run import changes
from refold.run.changes import Changes, Explainer
from refold.run.retry import Retry
from refold.s3.url import is_s3


class Scan(NamedTuple):
    """Some files as the scan saw them, and how they differ from the last run's."""

    sources: list[Source]
    changes: Changes


class InputScanner:
    """The scanner of one run's inputs. It hides what a file has gained beyond its `most`."""

    def __init__(
        self,
        cache: Cache,
        options: Options,
        places: Places,
        executor: Executor,
        report: Report,
        explainer: Explainer,
        retry: Retry,
        most: Mapping[tuple[str, bool], int],
    ) -> None:
        self._cache, self._options, self._places, self._executor = cache, options, places, executor
        self._report, self._explainer, self._retry, self._most = report, explainer, retry, most
        # That of the input, and by path that of each file which has been counted.
        self.size = 0
        self.sizes: dict[str, int] = {}
        # The size that each file had, by its path and whether it was read as it is stored.
        self.scanned: dict[tuple[str, bool], int] = {}
        # By path, the stamp that stands for all that this run has read of a file, if one does.
        self.settled: dict[str, Stamp | None] = {}

    def scan(
        self,
        files: Sequence[Found],
        label: str = "",
        block: int = 0,
        decodes: bool = False,
        following: Following | None = None,
        passing: Set[str] = frozenset(),
    ) -> Scan:
        """`label` tells a job's inputs apart. With a `block`, a new file may be left unread.

        A job that `decodes` its input sees for itself to a file that is not UTF-8. Files that the
        run itself has made are `passing`, and are not compared with the last run's.
        """
        ways = ((found.path, found.as_stored) for found in files if self._most)
        most = {way[0]: self._most[way] for way in ways if way in self._most}
        scanner = Scanner(self._cache, self._options, self._places, self._retry.doubted, most)
        try:
            self._read(scanner, scanner.look_up(files, block, following))
        finally:
            self._report.add(Counts(scanned_bytes=scanner.scanned_bytes))
        sources = [scanner.source(found.path) for found in files]
        self.count([(source.path, source.size) for source in sources])
        versions = {}
        for source, found in zip(sources, files, strict=True):
            self._note(source.path, source.observed)
            self.scanned[found.path, found.as_stored] = source.size
            stamp = None if found.as_stored else found.stamp
            if source.path not in passing:
                versions[source.path] = InputVersion(source.size, stamp, source.content)
        now = {source.path: source.content for source in sources}
        is_unpacked = not any(found.as_stored for found in files)
        if is_unpacked and (same := changes.uncompressed_copies(now)):
            self._report.warn_of_input(f"{text.some(same)} hold the same lines, which count twice")
        odd = [f"{s.path} seems to be {s.disguise}" for s in sources if s.disguise and not decodes]
        if odd:
            self._report.warn_of_input(f"{text.some(odd)}, but the job gets the bytes as they are")
        return Scan(sources, self._explainer.compare_inputs(versions, label))

    def observe(self, files: Sequence[Found]) -> None:
        """Called before something other than a task reads files that have not been scanned."""
        self.count([(found.path, found.stamp.size) for found in files])
        self.vouch_for(files)

    def vouch_for(self, files: Sequence[Found]) -> None:
        """As `observe`, for files that only describe the input."""
        for found in files:
            if self._places.is_local(found.path):
                self._note(found.path, Observation.if_any(found.path))
            else:
                self._note(found.path, Observation.of_remote(found.stamp))

    def take_in(
        self,
        files: Sequence[Found],
        versions: Mapping[str, InputVersion],
        unproven: Iterable[str],
        label: str,
    ) -> Changes:
        """In the place of `scan`, for a format that reads its files itself. It has observed them,
        and the stamps of all but the `unproven` paths stand for what it reads."""
        self.count([(path, one.size) for path, one in versions.items()])
        stamps: dict[str, Stamp | None] = {path: stamp for path, stamp, _ in files}
        differing = [p for p in stamps.keys() & self.settled if self.settled[p] != stamps[p]]
        self.settled |= stamps | dict.fromkeys([*differing, *unproven])
        return self._explainer.compare_inputs(versions, label)

    def contents_before(self, paths: Iterable[str], label: str) -> dict[str, str]:
        """Their names in the job's last run, which had them all."""
        return {path: self._explainer.last_inputs(label)[path] for path in paths}

    def count_scanned(self, size: int) -> None:
        self._report.add(Counts(scanned_bytes=size))

    def count(self, sizes: Sequence[tuple[str, int]]) -> None:
        """Add these files to the size of the input, unless an earlier call has."""
        self.count_as(self.size + sum(size for path, size in sizes if path not in self.sizes))
        self.sizes.update(sizes)

    def count_as(self, size: int) -> None:
        """Take the whole input to have this size, as when only its first records are used."""
        self._report.add(Counts(input_bytes=size - self.size))
        self.size = size

    def _note(self, path: str, observed: Observation | None) -> None:
        holds = observed and observed.proves(self.settled.get(path, observed.stamp))
        self.settled[path] = observed.stamp if observed and holds else None

    def _read(self, scanner: Scanner, unread: Sequence[ScanTask]) -> None:
        def submit(batch: Sequence[ScanTask], threads: int) -> None:
            task = functools.partial(scanner.reader.read, batch, threads)
            self._executor.submit(task, lambda readings, _: scanner.take(batch, readings))

        if self._executor.is_remote:
            unread = [one._replace(copy=None) for one in unread]
        else:
            for one in [one for one in unread if is_large(one.found)]:
                submit([one], self._executor.workers)
                self._executor.drain()
            unread = [one for one in unread if not is_large(one.found)]
        for batch in share_out(unread):
            submit(batch, 1)
        self._executor.drain()

    def mark_records(self, markings: Sequence[Marking]) -> None:
        """See to it that no split of these files ends within a CSV record."""

        def take(
            source: Source, entry: Entry[bytes], old: bytes, marked: tuple[bytes, bytes], _: float
        ) -> None:
            if marked[1] != old:
                entry.save(marked[1])
            size = source.size
            source.regroup(marked[0])
            if source.size < size:
                self._report.warn_of_input(
                    f"{source.path} ends within quotes, so --complete-lines leaves its last "
                    f"{text.size(size - source.size)} for the next run"
                )

        for marking in [one for one in markings if one.source.may_part_records()]:
            source, layout = marking
            entry = self._cache.entry(RECORD_ENDS, source.path, marking.quoting)
            memo = entry.load() or b""
            if marked := records.from_memo(marking, memo):
                take(source, entry, memo, marked, 0.0)
            else:
                task = functools.partial(records.marked, source.whole(), layout, memo)
                self._executor.submit(task, functools.partial(take, source, entry, memo))
        self._executor.drain()

    @contextlib.contextmanager
    def scanning_ahead(self, files: Sequence[Found], following: Following) -> Iterator[None]:
        """Scan the large ones among `files` meanwhile, so that `scan` finds their records."""
        scanner = Scanner(self._cache, self._options, self._places, frozenset(), {})
        is_trusting = not (self._retry.doubted or self._executor.is_remote)

        def is_worth_it(found: Found) -> bool:
            if not self._places.is_local(found.path):
                # The copy of what is read from S3 would be lost.
                return not is_s3(found.path)
            observed = Observation.if_any(found.path)
            return bool(observed and observed.settled)

        def scan() -> None:
            # The job's own scan meets the same fault, if it still reads that file.
            with contextlib.suppress(Exception):
                large = [f for f in files if is_trusting and is_large(f) and is_worth_it(f)]
                scanner.scan(large, self._options.threads, following)

        (thread := threading.Thread(target=scan)).start()
        try:
            yield
        finally:
            thread.join()
            self._report.add(Counts(scanned_bytes=scanner.scanned_bytes))
