"""The map side as the engine's job: a mapper for each split, and the combiner as `merge`."""

import functools
import os
import sys
from collections.abc import Callable, Iterable, Sequence
from typing import IO, NamedTuple

from refold import _core, text
from refold.cache.result import Result
from refold.cache.scratch import Scratch
from refold.engine.job import EarlierMerge, Identity, Job, Splitting
from refold.errors import RefoldError
from refold.identity.observer import Listener
from refold.inputs.places import url_of
from refold.inputs.source import Piece
from refold.inputs.tree import Split
from refold.jobs.stream.command import Facilities, StreamCommand, task_variables
from refold.jobs.stream.prepared import PreparedJob
from refold.jobs.stream.settings import StreamSettings
from refold.report.counters import Counters, total
from refold.shuffle import runs
from refold.shuffle.runs import SortedRun


class MapSideTask(NamedTuple):
    """The mapper and the combiner as tasks. A result is one sorted run for all partitions."""

    settings: StreamSettings
    mapper: StreamCommand
    combiner: StreamCommand | None
    scratch: Scratch

    @classmethod
    def of(cls, prepared: PreparedJob, listener: Listener, facilities: Facilities) -> "MapSideTask":
        mapper = StreamCommand.of("mapper", prepared, listener, facilities)
        argv = prepared.argv.get("combiner")
        combiner = mapper._replace(role="combiner", argv=argv) if argv else None
        return cls(prepared.settings, mapper, combiner, facilities.scratch)

    def by_splits(self, identity: Identity, context: bytes) -> Job:
        """`context` is that of any of the files."""
        side, start_up = self.settings.map, functools.partial(self._start_up, context)
        splitting = Splitting(0, not side.sees_paths, self.settings.min_split, start_up)
        merge = self.merge if side.aggregate or self.combiner else None
        return Job(identity, self.map, merge, splitting=splitting)

    def by_leaves(self, identity: Identity) -> Job:
        """As in Hadoop's local mode, each leaf is one task, with one pass of the combiner."""
        merge = self.merge if self.settings.map.aggregate else None
        return Job(identity, self.map, merge, splitting=Splitting(sys.maxsize))

    def _records(self) -> _core.Records:
        return _core.Records(self.settings.map.comparator, self.scratch.path)

    def _start_up(self, context: bytes) -> None:
        self.mapper.start_up(_mapper_variables(context))
        if self.combiner:
            self.combiner.start_up(task_variables())

    def map(self, split: Split[Piece]) -> Result:
        def feed(pipe: IO[bytes]) -> None:
            for piece in split:
                with piece.open() as file:
                    _core.feed_input(file, piece.offset, piece.size, piece.chunks(), pipe)

        def subject() -> str:
            return text.some([piece.describe() for piece in split], most=10)

        return self.map_with(split[0].context, feed, subject)

    def map_with(
        self, context: bytes, feed: Callable[[IO[bytes]], None], subject: Callable[[], str]
    ) -> Result:
        """One task, on the lines that `feed` writes."""
        side, out = self.settings.map, self.scratch.new_path()

        def collect(pipe: IO[bytes]) -> SortedRun:
            if side.output_separator is None:
                return SortedRun(out, *self._records().collect(pipe, side.layout, out))
            return SortedRun(
                out, *_core.collect_lines(pipe, side.layout, side.output_separator, out)
            )

        run, counted = self.mapper.run(_mapper_variables(context), feed, collect, subject)
        if (side.aggregate or self.combiner) and run.keys:
            run, more = self.combine(run, lambda: f"what the mapper gave for {subject()}")
            counted = total([counted, more])
            os.unlink(out)
        return run.result(counters=counted)

    def merge(self, results: Sequence[Result], earlier: EarlierMerge | None) -> Result | None:
        def combine(run: SortedRun) -> SortedRun:
            # Which keys get here depends on earlier runs, so these counters are not kept.
            return self.combine(run, lambda: "its own output, as Hadoop may give it")[0]

        merged = runs.merge(results, earlier, combine, self.scratch)
        return merged.result(counters=counters_of(results)) if merged else None

    def combine(self, run: SortedRun, subject: Callable[[], str]) -> tuple[SortedRun, Counters]:
        side, records, out = self.settings.map, self._records(), self.scratch.new_path()
        if not self.combiner:
            try:
                return SortedRun(out, *records.aggregate([run.path], out)), {}
            except _core.InvalidError as error:
                raise RefoldError(f"aggregate failed on {subject()}: {error}") from None
        totals, counted = self.combiner.run(
            task_variables(),
            lambda pipe: records.feed([run.path], side.combiner_separator, pipe),
            lambda pipe: records.collect(pipe, side.combiner_layout, out),
            subject,
        )
        if (key := records.first_foreign_key(out, run.path)) is not None:
            raise RefoldError(
                f"the combiner wrote the key {key[:200].decode(errors='replace')!r}, which was not "
                f"in {subject()}.\nA combiner must keep its keys: under Hadoop this one would hand "
                "the reducer unsorted input.\nChange keys in the mapper or in the reducer."
            )
        return SortedRun(out, *totals), counted


def context_of(path: str, settings: StreamSettings) -> bytes:
    return os.fsencode(url_of(path)) if settings.map.sees_paths else b""


def counters_of(results: Iterable[Result]) -> Counters:
    return total(result.notes["counters"] for result in results)


def _mapper_variables(context: bytes) -> dict[str, str]:
    path = {"mapreduce_map_input_file": os.fsdecode(context)} if context else {}
    return task_variables(
        None, mapreduce_map_input_start="0", mapreduce_map_input_length="0", **path
    )
