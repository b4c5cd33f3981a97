"""A job's map, merge and reduce tasks, as the engine's jobs."""

import os
import sys
from collections.abc import Callable, Mapping, Sequence, Set
from typing import Any, NamedTuple

from refold import text
from refold.cache.keys import key_of
from refold.cache.result import Result, paths_of
from refold.cache.stamp import Stamp
from refold.engine.job import EarlierMerge, Identity, Job, MergePolicy, Splitting
from refold.errors import InputChangedError, RefoldError
from refold.inputs.source import Piece
from refold.inputs.tree import Leaf, Node, Split, tree_over
from refold.jobs.hadoop import bundles
from refold.jobs.hadoop.readings import OFFSET
from refold.jobs.hadoop.side import JobSide
from refold.jobs.hadoop.splitting import LinesContext, OwnSplit
from refold.report.counters import total

# Fewer runs than this wait for a wider merge above them.
_FEWEST_RUNS = 3
# Merges end once so many in a row have left more than this share of their bytes.
_PAYS, _MOST_USELESS = 0.85, 3
# A merge of more than this share of the input would cost each rerun what it saves the reducer.
_MOST_MERGED = 1 / 4
# Splits cannot be timed while the JVM is still compiling. So there are about so many.
_SPLITS, _SMALLEST_LIMIT, _LARGEST_LIMIT = 256, 512 << 10, 32 << 20


class PlaceUsedError(RefoldError):
    """A mapper's use of its split's path, offset or number, which the split's name lacks.

    The message lists those.
    """

    def looks(self) -> list[str]:
        return str(self).split()


class MapTasks(NamedTuple):
    """The map and merge tasks of a job.

    `looks` says which of a split's path, offset and number its name covers.
    """

    side: JobSide
    # The template of the empty split that a merge maps first, to set the mapper up.
    template: bytes
    looks: Set[str]
    # Under a probe, it collects the looks that tasks make. Elsewhere a new one is an error.
    found: set[str] | None = None

    def job(self, identity: Identity, size: int, merges: bool) -> Job:
        """The job for an input of `size`. Its split limit is a power of two, so it seldom moves."""
        limit = min(max(1 << (size // _SPLITS).bit_length(), _SMALLEST_LIMIT), _LARGEST_LIMIT)
        merge = self.merge if merges else None
        return Job(identity, self.map, merge, b"", Splitting(limit), _CombinerMerges())

    def map(self, split: Split[Piece]) -> Result:
        def subject() -> str:
            return text.some([piece.describe() for piece in split]) or "a split without files"

        if isinstance(own := split.detail, OwnSplit):
            return self.map_own(own, split, sys.maxsize)
        [piece] = split
        template = LinesContext.decoded(piece.context).template
        path = os.path.abspath(piece.source.path)
        return self.map_lines(template, path, piece.offset, piece.read(), subject)

    def map_lines(
        self, template: bytes, path: str, offset: int, lines: bytes, subject: Callable[[], str]
    ) -> Result:
        """A task on `lines`. Its reader gets a sparse file that has them at their true offset."""
        with open(copy := self.side.scratch.new_path(), "wb") as file:
            file.seek(max(offset - 1, 0))
            file.writelines([b"\n" * bool(offset), lines])
        place = {"path": path, "start": offset, "length": len(lines), "copy": copy}
        try:
            request = {"template": template, "places": [place], "lines": True, "most": sys.maxsize}
            return self._map(request, subject, set(), self.looks)
        finally:
            os.unlink(copy)

    def map_own(self, split: OwnSplit, pieces: Sequence[Piece], most: int) -> Result:
        """A task on one of Hadoop's own splits, of which it reads at `most` so many records."""
        places = [{"path": path, "start": at, "length": size} for path, at, size in split.ranges]
        request = {
            "template": split.template,
            "places": places,
            "number": split.number,
            "most": most,
        }
        paths = [piece.source.path for piece in pieces]
        inputs = {*map(os.path.abspath, paths)}
        try:
            subject = text.some(paths) or f"split {split.number}"
            return self._map(request, lambda: subject, inputs, {*self.looks, OFFSET})
        finally:
            for source in (piece.source for piece in pieces):
                now, then = Stamp.if_any(source.path), source.observed and source.observed.stamp
                if then and not (now and (now.size, now.ctime) == (then.size, then.ctime)):
                    raise InputChangedError(source.path)

    def _map(
        self,
        request: Mapping[str, Any],
        subject: Callable[[], str],
        inputs: Set[str],
        covered: Set[str],
    ) -> Result:
        out = self.side.scratch.new_path()
        given = {"do": "map", "out": out, "probed": self.found is not None, **request}
        reply, folders = self.side.call(given, subject, inputs)
        if self.found is not None:
            self.found.update(reply["looks"])
        elif news := {*reply["looks"]} - covered:
            raise PlaceUsedError(" ".join(news))
        return bundles.bundle(out, reply, folders, request.get("number", 0))

    def merge(self, results: Sequence[Result], _: EarlierMerge | None = None) -> Result:
        out = self.side.scratch.new_path()
        runs = [
            [path, bundles.sizes_of(one)]
            for path, one in zip(paths_of(results), results, strict=True)
        ]
        request = {"do": "merge", "out": out, "runs": runs, "probed": self.found is not None}
        # A combiner may rest on what the mapper sets up, as Pig's does.
        nothing = {"path": "/", "start": 0, "length": 0, "copy": self.side.scratch.new_path()}
        open(str(nothing["copy"]), "w").close()
        before = {"template": self.template, "places": [nothing], "most": 0, "out": f"{out}.0"}
        reply, _folders = self.side.call(request | {"before": before}, lambda: "its own output")
        # Which merges are run depends on earlier runs, so their counters are not kept.
        reply["counters"] = total(one.notes["counters"] for one in results)
        return bundles.bundle(out, reply, (), splits=sum(one.notes["splits"] for one in results))


class _CombinerMerges(MergePolicy):
    """The policy for a combiner: merge while that shrinks, and leave the top to the reducer."""

    def __init__(self) -> None:
        self._splits = self._useless_merges = 0

    def begin(self, splits: int) -> None:
        self._splits = splits

    def is_worth(self, results: Sequence[Result]) -> bool:
        is_large = sum(one.notes["splits"] for one in results) > _MOST_MERGED * self._splits
        has_files = any(one.notes["files"] for one in results)
        is_hopeful = self._useless_merges < _MOST_USELESS
        return len(results) >= _FEWEST_RUNS and is_hopeful and not (is_large or has_files)

    def learn(self, results: Sequence[Result], merged: Result) -> None:
        is_useless = merged.size > _PAYS * sum(one.size for one in results)
        self._useless_merges = self._useless_merges + 1 if is_useless else 0


class Section(NamedTuple):
    """One partition's records in a run."""

    run: Result
    offset: int
    size: int


def partitions_of(results: Sequence[Result], count: int) -> Node | None:
    """A leaf for each. It is named by its content, so an unchanged one is not reduced again."""
    sections: list[list[Section]] = [[] for _ in range(count)]
    names: list[list[str]] = [[] for _ in range(count)]
    for result in results:
        offset = 0
        for number, (size, name) in enumerate(result.notes["sections"]):
            if size:
                sections[number].append(Section(result.only((offset, offset + size)), offset, size))
                names[number].append(name)
            offset += size
    return tree_over(
        [Leaf(key_of("partition", n, names[n]), 0, (), (n, sections[n])) for n in range(count)]
    )


def reduce(side: JobSide, split: Split[Any]) -> Result:
    number, sections = split.detail
    paths = paths_of([one.run for one in sections])
    runs = [[path, one.offset, one.size] for path, one in zip(paths, sections, strict=True)]
    request = {"do": "reduce", "number": number, "runs": runs}
    reply, folders = side.call(request, lambda: f"partition {number}")
    return bundles.bundle(side.scratch.new_path(), reply, folders, number)
