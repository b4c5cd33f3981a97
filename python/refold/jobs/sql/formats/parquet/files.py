"""A table's Parquet files, and what their footers and leaves hold.

Each question is asked only when needed, and only of the files for which the cache has no answer.

Cost: a few microseconds for each file that is as it was.
"""

import functools
import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from refold import _core
from refold.cache.memo import memo
from refold.cache.stamp import Observation, tokens_of
from refold.engine.executor import each
from refold.inputs.place import Found
from refold.jobs.sql.duck import syntax
from refold.jobs.sql.duck.connection import Columns
from refold.jobs.sql.formats.format import Inference
from refold.jobs.sql.formats.parquet import ahead
from refold.jobs.sql.formats.parquet.facts import FileFacts
from refold.jobs.sql.formats.parquet.leaf import FilePart, ParquetFile, Projection
from refold.jobs.sql.formats.parquet.store import ParquetStore
from refold.serialize import PerProcess

# A task hashes about so many bytes, and a leaf costs at least as much as so many do.
_HASHED_IN_A_TASK, _LEAST_LEAF = 16 << 20, 32 << 10


class Projections(dict[str, Projection]):
    """The projection to some of a table's columns from each schema, by its digest.

    Under one `name`, a file always has the same columns read, whatever other files there are.
    """

    def __init__(self, name: bytes, each: Mapping[str, Projection]) -> None:
        super().__init__(each)
        self.name = name


class FileSchema(NamedTuple):
    """The columns that some files have."""

    # As DuckDB reads them.
    columns: Columns
    fields: "Sequence[_core._Field]"
    # The index of one such file.
    example: int


class ParquetFiles:
    """The files that were `found` for the table with this `key`. Each goes by its index.

    DuckDB reads them with these `options`.
    """

    def __init__(
        self,
        key: object,
        found: Sequence[Found],
        options: Mapping[str, object],
        store: ParquetStore,
        inference: Inference,
    ) -> None:
        self.found, self.options, self.store, self.inference = found, options, store, inference
        self._key, self._cache = key, inference.cache
        self.paths = [one.path for one in found]
        self.tokens = tokens_of(self.paths, (one.stamp for one in found))
        # By index, those that have been observed in this run.
        self._observed: dict[int, Observation] = {}
        self._facts: dict[object, FileFacts] = {}
        heads = self._heads()
        # For each file, the digest of its schema and the rows of each of its groups.
        self.schema_of: list[str] = [schema for schema, _ in heads]
        self.rows_of: list[Sequence[int]] = [rows for _, rows in heads]
        firsts = dict(zip(reversed(self.schema_of), range(len(found))[::-1], strict=True))
        self.schemas = {self.schema_of[at]: self._schema(at) for at in sorted(firsts.values())}

    def stored(self, index: int) -> ParquetFile:
        path, stamp, _ = self.found[index]
        observed = self._observed.get(index) or Observation(stamp, True, stamp.size)
        return ParquetFile(path, observed, self.tokens[index])

    def unproven(self) -> list[str]:
        """The paths whose stamps do not stand for what is read."""
        pairs = ((self.found[index], seen) for index, seen in self._observed.items())
        return [found.path for found, seen in pairs if not seen.proves(found.stamp)]

    def _heads(self) -> list[tuple[str, Sequence[int]]]:
        facts = FileFacts(self._cache, self._key, "head", [*self.tokens])

        def read(index: int) -> tuple[str, tuple[str, Sequence[int]]]:
            file = self.store.observe(self.found[index], self.tokens[index])
            self._observed[index], self.tokens[index] = file.observed, file.token
            footer = self.store.footer(file)
            return file.token, (footer.schema_digest()[:16].hex(), footer.rows())

        new = [at for at, token in enumerate(self.tokens) if token not in facts.known]
        facts.learn(dict(self._each(read, new)))
        return [*map(facts.known.__getitem__, self.tokens)]

    def _schema(self, index: int) -> FileSchema:
        def fields() -> "Sequence[_core._Field]":
            return self.store.footer(self.stored(index)).fields()

        own = memo(self._cache, ("Parquet fields", self.schema_of[index]), fields)
        return FileSchema(self.described([index]), own, index)

    def described(self, indexes: Sequence[int]) -> Columns:
        """The columns that DuckDB gives these files together."""
        database = self.inference.database

        def describe() -> Columns:
            paths = [self._cache.scratch.new_path() for _ in indexes]
            for index, path in zip(indexes, paths, strict=True):
                self.store.encoded_footer(self.stored(index)).write_alone(path)
            options = {**self.options, "union_by_name": True, "hive_partitioning": False}
            call = syntax.call("read_parquet", [*map(syntax.exactly, paths)], options)
            with database.worker() as connection:
                return connection.describe(f"FROM {call}")

        if database.unknown_settings():
            return describe()
        schemas = [self.schema_of[index] for index in indexes]
        question = "Parquet columns", database.settings(), self.options, schemas
        return [(name, kind) for name, kind in memo(self._cache, question, describe)]

    def sizes(self, projections: Projections) -> list[Sequence[int]]:
        """For each file, the bytes of each of its leaves. One with no columns counts as a byte."""

        def sizes(footer: _core.ParquetFooter, positions: Sequence[int]) -> Sequence[int]:
            each = (footer.ranges(at, positions) if n else () for at, n in enumerate(footer.rows()))
            return [sum(end - start for start, end in ranges) or 1 for ranges in each]

        return self._of_footers("sizes", projections, sizes)

    def bounds(self, projections: Projections) -> list[Sequence[tuple[Any, Any, int | None]]]:
        """For each file, the core's bounds in each group. The `projections` are of one column."""
        return self._of_footers(
            "bounds", projections, lambda footer, own: footer.bounds(own[0]) if own else ()
        )

    def _of_footers(
        self,
        question: str,
        projections: Projections,
        answer: Callable[[_core.ParquetFooter, Sequence[int]], Any],
    ) -> list[Any]:
        def read(index: int) -> tuple[str, Any]:
            footer = self.store.footer(self.stored(index))
            return self.tokens[index], answer(footer, projections[self.schema_of[index]].positions)

        facts = self._facts_on(question, projections)
        new = [at for at, token in enumerate(self.tokens) if token not in facts.known]
        facts.learn(dict(self._each(read, new)))
        return [*map(facts.known.__getitem__, self.tokens)]

    def digests(self, projections: Projections) -> FileFacts:
        """By token, one for each group. It is empty for a leaf that has not been hashed."""
        return self._facts_on("digests", projections)

    def hash(self, projections: Projections, parts: Sequence[tuple[int, FilePart]]) -> None:
        """Give `digests` those of these parts, each of which comes with the index of its file."""
        facts, store = self.digests(projections), self.store.per_process()
        known = {index: self._hashed_ahead(part) for index, part in parts}
        rest = [
            (index, part._replace(groups=[g for g in part.groups if g.number >= len(known[index])]))
            if known[index]
            else (index, part)
            for index, part in parts
        ]
        tasks = [functools.partial(_digests, store, some) for some in _batches(rest)]
        found = itertools.chain.from_iterable(each(tasks, self.inference.executor))
        new: dict[str, list[bytes]] = {}
        for index, part in parts:
            token = self.tokens[index]
            own = new[token] = [*facts.known.get(token, [b""] * len(self.rows_of[index]))]
            for at in (group.number for group in part.groups):
                own[at] = known[index][at] if at < len(known[index]) else next(found)
        facts.learn(new)
        self.inference.scanner.count_scanned(sum(part.size for _, part in parts))

    def _hashed_ahead(self, part: FilePart) -> Sequence[bytes]:
        if part.file.observed.size < ahead.SMALLEST:
            return ()
        return ahead.entry_of(self._cache, part.file.token, part.projection.positions).load() or ()

    def _facts_on(self, question: str, projections: Projections) -> FileFacts:
        key = question, projections.name
        if key not in self._facts:
            self._facts[key] = FileFacts(self._cache, self._key, key, self.tokens)
        return self._facts[key]

    def _each(self, read: Callable[[int], Any], indexes: Sequence[int]) -> list[Any]:
        return self.store.each(read, indexes, self.found[indexes[0]].path) if indexes else []


def _digests(store: PerProcess[ParquetStore], parts: Sequence[FilePart]) -> list[bytes]:
    return store.value.digests(parts)


def _batches(parts: Sequence[tuple[int, FilePart]]) -> Iterator[list[FilePart]]:
    leaves = [(index, part, group) for index, part in parts for group in part.groups]
    ends = itertools.accumulate(max(group.size, _LEAST_LEAF) for *_, group in leaves)
    pairs = zip(ends, leaves, strict=True)
    for _, batch in itertools.groupby(pairs, lambda pair: pair[0] // _HASHED_IN_A_TASK):
        by_file = itertools.groupby((leaf for _, leaf in batch), lambda leaf: leaf[0])
        each = ([*some] for _, some in by_file)
        yield [some[0][1]._replace(groups=[group for *_, group in some]) for some in each]
