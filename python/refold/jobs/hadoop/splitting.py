"""A job's input as a tree. Text is cut by its content, and the rest as Hadoop cuts it."""

import json
import os
import re
from collections.abc import Sequence, Set
from typing import Any, NamedTuple

from refold.cache.keys import key_of
from refold.cache.stamp import Stamp
from refold.inputs.place import Found
from refold.inputs.source import CODECS, Source, is_compressed
from refold.inputs.tree import Leaf, Node, Split, at_its_offset, file_tree, tree_over
from refold.jobs.hadoop.readings import NUMBER, OFFSET, PATH
from refold.jobs.hadoop.submission import HadoopSplit, SplitRange, Submission
from refold.probe.sample import by_kind
from refold.run.changes import Changes
from refold.run.inputs import InputScanner


class OwnSplit(NamedTuple):
    """The detail of a leaf that is one of Hadoop's own splits, with its task's number."""

    number: int
    template: bytes
    ranges: Sequence[SplitRange]


class LinesContext(NamedTuple):
    """The context of a text file. It has the path only if the mapper looks at that."""

    template: bytes
    path: str

    def encoded(self) -> bytes:
        return json.dumps([self.template.hex(), self.path]).encode()

    @classmethod
    def decoded(cls, context: bytes) -> "LinesContext":
        template, path = json.loads(context)
        return cls(bytes.fromhex(template), path)


class JobInput:
    """A job's input, which it scans when a tree first needs that. `label` tells it from others'."""

    def __init__(self, job: Submission, scanner: InputScanner, label: str) -> None:
        self._job, self._scanner, self._label = job, scanner, label
        self._has_own_codecs = bool(job.settings.get("io.compression.codecs"))
        # By their paths and whether they are read as they are stored.
        self._sources: dict[tuple[str, bool], Source] = {}
        self.changes = Changes()

    @property
    def has_text(self) -> bool:
        return any(map(self._is_text, self._job.splits))

    def tree(self, by_lines: bool, looks: Set[str]) -> Node | None:
        """A node's name covers as much of its place as the mapper `looks` at."""
        splits = self._job.splits
        own = [(n, one) for n, one in enumerate(splits) if not (by_lines and self._is_text(one))]
        self._scan([one for _, split in own for one in (*split.ranges, *split.named)], True)
        files = self.text_files(looks) if by_lines else []
        return tree_over([*files, *(self._leaf(*numbered, looks) for numbered in own)])

    def text_files(self, looks: Set[str]) -> list[Node]:
        """A file that the job names twice is there twice."""
        text = [one for one in self._job.splits if self._is_text(one)]
        self._scan([one for split in text for one in split.ranges], False)
        starts = (
            (one.for_lines or b"", path)
            for one in text
            for path, start, _ in one.ranges
            if not start
        )
        trees = [
            file_tree(
                self._sources[path, False], LinesContext(template, path * (PATH in looks)).encoded()
            )
            for template, path in sorted(starts)
        ]
        return [*map(at_its_offset, trees)] if OFFSET in looks else trees

    def first_own_split(self) -> Split[Any]:
        split = self._job.splits[0]
        self._scan([*split.ranges, *split.named], True)
        return self._leaf(0, split, set()).pieces()

    def kinds(self) -> Sequence[Sequence[Node]]:
        def kind_of(context: bytes) -> object:
            template, path = LinesContext.decoded(context)
            return template, re.sub(r"\d+", "", path)

        return by_kind(self.text_files({PATH}), kind_of)

    def _is_text(self, split: HadoopSplit) -> bool:
        paths = [path for path, _, _ in split.ranges]
        are_known = all(os.path.splitext(one)[1] in CODECS for one in paths if is_compressed(one))
        return split.for_lines is not None and are_known and not self._has_own_codecs

    def _scan(self, ranges: Sequence[SplitRange], as_stored: bool) -> None:
        """A split may name a file that is not there, as one does that only makes data."""
        ways = {(path, as_stored) for path, _, _ in ranges} - self._sources.keys()
        stamps = {
            path: Stamp.if_any(path)
            for path, _ in sorted(ways)
            if os.path.isfile(path) or not as_stored
        }
        files = [
            Found(_shown(path), stamp or Stamp.of(path), as_stored)
            for path, stamp in stamps.items()
        ]
        if files:
            passing = {_shown(path) for path in stamps if self._job.has_made(path)}
            label = f"{self._label} {as_stored}"
            sources, changes = self._scanner.scan(files, label, decodes=as_stored, passing=passing)
            self._sources |= {
                (path, as_stored): one for path, one in zip(stamps, sources, strict=True)
            }
            self.changes = self.changes.plus(changes)

    def _leaf(self, number: int, split: HadoopSplit, looks: Set[str]) -> Node:
        """A reader may go beyond its range, so the name covers the whole of each file."""
        every = [*split.ranges, *split.named]
        sources = [self._sources.get((path, True)) for path, _, _ in every]
        contents = [source and source.content for source in sources]
        places = [(path * (PATH in looks), *rest) for path, *rest in split.ranges]
        name = key_of("split", split.template, contents, places, number * (NUMBER in looks))
        pieces = [
            source.whole()._replace(offset=start, size=size)
            for source, (_, start, size) in zip(sources, every, strict=True)
            if source
        ]
        detail = OwnSplit(number, split.template, split.ranges)
        return Leaf(name, sum(piece.size for piece in pieces), pieces, detail)


def _shown(path: str) -> str:
    return path.removeprefix(os.path.join(os.getcwd(), ""))
