"""A run's input: it scans the files, and tells what has changed since the job's last run."""

import contextlib
import functools
import threading
from collections.abc import Iterator, Mapping, Sequence

from refold import text
from refold.cache.stamp import Observation, Stamp
from refold.engine.executor import Executor
from refold.inputs import records
from refold.inputs.place import Found
from refold.inputs.reader import Errand
from refold.inputs.records import Marking
from refold.inputs.scan import Scanner, is_large, share_out
from refold.inputs.source import Source
from refold.report.report import Seen
from refold.run import changes
from refold.run.changes import Changes
from refold.run.driver import Attempt
from refold.run.notes import Memory
from refold.s3.url import is_s3


class Intake:
    def __init__(self, attempt: Attempt, executor: Executor, memory: Memory) -> None:
        self._attempt, self._executor, self._memory = attempt, executor, memory
        self._cache, self._report = attempt.cache, attempt.report
        # Those of the last scan.
        self.changes = Changes()
        self.paths: set[str] = set()
        # By path, the stamp that stands for all that this run has read of a file, if one does.
        self.settled: dict[str, Stamp | None] = {}

    def scan(
        self, files: Sequence[Found], sizes: Mapping[str, int], label: str = "", block: int = 0
    ) -> list[Source]:
        attempt = self._attempt
        scanner = Scanner(self._cache, attempt.options, attempt.places, attempt.doubted, sizes)
        try:
            self._read(scanner, scanner.look_up(files, block))
        finally:
            self._report.scanned_bytes += scanner.scanned_bytes
        sources = [scanner.source(found.path) for found in files]
        self.count([(source.path, source.size) for source in sources])
        for source in sources:
            self._note(source.path, source.observed)
        now = changes.contents(sources)
        before = self._memory.last.get(f"files{label}", {})
        self.changes = Changes.between(before or now, now)
        for source, found in zip(sources, files, strict=True):
            # With a stamp, `refold why` counts the file's lines.
            stamp, earlier = None if found.as_stored else found.stamp, before.get(found.path)
            self._report.trail.inputs[found.path] = Seen(
                source.size, stamp, earlier, source.content
            )
        if f"files{label}" not in self._memory.next:
            self._report.files_left += self.changes.left
        self._memory.next[f"files{label}"] = now
        if not any(found.as_stored for found in files) and (twins := changes.twins(now)):
            self._report.warn_of_input(f"{text.some(twins)} hold the same lines, which count twice")
        if odd := [f"{s.path} seems to be {s.disguise}" for s in sources if s.disguise]:
            self._report.warn_of_input(f"{text.some(odd)}, but the job gets the bytes as they are")
        return sources

    def observe(self, files: Sequence[Found]) -> None:
        """Called before something other than a task reads files that have not been scanned."""
        for found in files:
            if self._attempt.places.is_local(found.path):
                self._note(found.path, Observation.if_any(found.path))
            else:
                self._note(found.path, Observation.of_remote(found.stamp))

    def _note(self, path: str, observed: Observation | None) -> None:
        holds = observed and observed.proves(self.settled.get(path, observed.stamp))
        self.settled[path] = observed.stamp if observed and holds else None

    def _read(self, scanner: Scanner, errands: Sequence[Errand]) -> None:
        def submit(batch: Sequence[Errand], threads: int) -> None:
            task = functools.partial(scanner.reader.read, batch, threads)
            self._executor.submit(task, lambda readings, _: scanner.take(batch, readings))

        if not self._executor.is_remote:
            for errand in [errand for errand in errands if is_large(errand.found)]:
                submit([errand], self._executor.workers)
                self._executor.drain()
            errands = [errand for errand in errands if not is_large(errand.found)]
        for batch in share_out(errands):
            submit(batch, 1)
        self._executor.drain()

    def mark_records(self, markings: Sequence[Marking]) -> None:
        """See to it that no split of these files ends within a CSV record."""
        index, refresh = self._cache.index, self._attempt.options.refresh

        def take(marking: Marking, earlier: bytes, marked: tuple[bytes, bytes], _: float) -> None:
            if marked[1] != earlier:
                index.put(marking.key(), marked[1])
            source, size = marking.source, marking.source.size
            source.regroup(marked[0])
            if source.size < size:
                self._report.warn_of_input(
                    f"{source.path} ends within quotes, so --complete-lines leaves its last "
                    f"{text.size(size - source.size)} for the next run"
                )

        for marking in [one for one in markings if one.source.may_part_records()]:
            self._cache.kept.add(key := marking.key())
            memo = b"" if refresh else index.get(key) or b""
            if marked := records.from_memo(marking, memo):
                take(marking, memo, marked, 0.0)
            else:
                task = functools.partial(
                    records.marked, marking.source.whole(), marking.layout, memo
                )
                self._executor.submit(task, functools.partial(take, marking, memo))
        self._executor.drain()

    def count(self, sizes: Sequence[tuple[str, int]]) -> None:
        """Add these files to the size of the input, unless an earlier call has."""
        self._report.input_bytes += sum(size for path, size in sizes if path not in self.paths)
        self.paths.update(path for path, _ in sizes)


@contextlib.contextmanager
def scanning_ahead(files: Sequence[Found], attempt: Attempt) -> Iterator[None]:
    """Scan the large ones among `files` meanwhile, so that the job finds their records."""
    scanner = Scanner(attempt.cache, attempt.options, attempt.places, frozenset(), {})
    is_trusting = not (attempt.options.refresh or attempt.doubted or attempt.options.cluster)

    def is_worth_it(found: Found) -> bool:
        if not attempt.places.is_local(found.path):
            # The copy of what is read from S3 would be lost.
            return not is_s3(found.path)
        observed = Observation.if_any(found.path)
        return bool(observed and observed.settled)

    def scan() -> None:
        # The job's own scan meets the same fault, if it still reads that file.
        with contextlib.suppress(Exception):
            large = [f for f in files if is_trusting and is_large(f) and is_worth_it(f)]
            scanner.scan(large, attempt.options.threads)

    (thread := threading.Thread(target=scan)).start()
    try:
        yield
    finally:
        thread.join()
        attempt.report.scanned_bytes += scanner.scanned_bytes
