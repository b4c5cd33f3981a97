"""The map side as the engine's job: a mapper for each split, and the combiner as `merge`."""

import copy
import os
import sys
from collections.abc import Callable, Iterable, Sequence
from typing import IO

from refold import _core, text
from refold.cache.result import Result
from refold.cache.scratch import Scratch
from refold.engine.job import EarlierMerge, Identity, Split, Verdict
from refold.errors import RefoldError
from refold.inputs.places import url_of
from refold.inputs.tree import Node
from refold.jobs.stream import counters
from refold.jobs.stream.command import Command, task_variables
from refold.jobs.stream.counters import Counters
from refold.jobs.stream.prepared import Prepared
from refold.jobs.stream.settings import Settings
from refold.shuffle import runs
from refold.shuffle.runs import Run
from refold.travel import Recipe


class StreamJob:
    """A result is one sorted run with every partition's keys."""

    merge_identity = b""
    start_up_share = 1 / 8
    batch_size = 0

    def __init__(
        self,
        settings: Settings,
        identity: Identity,
        mapper: Command,
        combiner: Command | None,
        scratch: Scratch,
    ) -> None:
        side = settings.map
        self.identity = identity
        self.min_split, self.split_limit = settings.min_split, 0
        self.merges = side.aggregate or combiner is not None
        self.shares_splits = not side.sees_paths
        self.records = _core.Records(side.comparator, scratch.path)
        self._settings, self._side = settings, side
        self._mapper = mapper
        self._combiner = combiner
        self._scratch = scratch
        self._last_context = b""

    def on_worker(self) -> Recipe:
        return StreamJob, (
            self._settings,
            self.identity,
            self._mapper,
            self._combiner,
            self._scratch,
        )

    def for_whole_files(self) -> "StreamJob":
        """As in Hadoop's local mode, each leaf is one task, with one pass of the combiner."""
        job = copy.copy(self)
        job.min_split, job.split_limit, job.shares_splits = 0, sys.maxsize, False
        job.merges = self._side.aggregate
        return job

    def context(self, path: str) -> bytes:
        return os.fsencode(url_of(path)) if self._side.sees_paths else b""

    def choose(self, node: Node) -> Verdict:
        return Verdict.USE

    def start_up(self) -> None:
        self._mapper.start_up(_mapper_variables(self._last_context))
        if self._combiner:
            self._combiner.start_up(task_variables())

    def map(self, splits: Sequence[Split]) -> list[Result]:
        return [self._map(split) for split in splits]

    def _map(self, split: Split) -> Result:
        self._last_context = split[0].context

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
        side, out = self._side, self._scratch.new_path()

        def collect(pipe: IO[bytes]) -> Run:
            if side.output_separator is None:
                return Run(out, *self.records.collect(pipe, side.layout, out))
            return Run(out, *_core.collect_lines(pipe, side.layout, side.output_separator, out))

        run, counted = self._mapper.run(_mapper_variables(context), feed, collect, subject)
        if (side.aggregate or self._combiner) and run.keys:
            run, more = self.combine(run, lambda: f"what the mapper gave for {subject()}")
            counted = counters.total([counted, more])
            os.unlink(out)
        return run.result(counters=counted)

    def merge(self, results: Sequence[Result], earlier: EarlierMerge | None) -> Result | None:
        def combine(run: Run) -> Run:
            # Which keys get here depends on earlier runs, so these counters are not kept.
            return self.combine(run, lambda: "its own output, as Hadoop may give it")[0]

        merged = runs.merge(results, earlier, combine, self._scratch)
        return merged.result(counters=counters_of(results)) if merged else None

    def combine(self, run: Run, subject: Callable[[], str]) -> tuple[Run, Counters]:
        side, records, out = self._side, self.records, self._scratch.new_path()
        if not self._combiner:
            try:
                return Run(out, *records.aggregate([run.path], out)), {}
            except _core.InvalidError as error:
                raise RefoldError(f"aggregate failed on {subject()}: {error}") from None
        totals, counted = self._combiner.run(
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
        return Run(out, *totals), counted


def job_of(prepared: Prepared, command: Callable[[str], Command], scratch: Scratch) -> StreamJob:
    """`command` gives the one with a role."""
    combiner = command("combiner") if "combiner" in prepared.argv else None
    return StreamJob(prepared.settings, prepared.map_identity, command("mapper"), combiner, scratch)


def counters_of(results: Iterable[Result]) -> Counters:
    return counters.total(result.notes["counters"] for result in results)


def _mapper_variables(context: bytes) -> dict[str, str]:
    path = {"mapreduce_map_input_file": os.fsdecode(context)} if context else {}
    return task_variables(
        None, mapreduce_map_input_start="0", mapreduce_map_input_length="0", **path
    )
