"""A table that is all the Parquet files which its patterns match. Columns go by their names."""

import functools
import os
from collections.abc import Mapping, Sequence

from refold.cache.memo import memo
from refold.errors import RefoldError
from refold.jobs.sql.duck import syntax
from refold.jobs.sql.formats.doubts import Doubt
from refold.jobs.sql.formats.options import UNION_ADVICE
from refold.jobs.sql.formats.parquet import drift
from refold.jobs.sql.formats.parquet.contents import TableContents
from refold.jobs.sql.formats.parquet.files import FileSchema, ParquetFiles
from refold.jobs.sql.formats.parquet.leaves import FileHistory, GroupSelection, TableLeaves
from refold.jobs.sql.formats.parquet.scan import LeafScan
from refold.jobs.sql.formats.path_columns import PathColumns
from refold.jobs.sql.formats.table import Wants


class PlainContents(TableContents):
    """Files whose partitions are the folders that they lie in, as `from_path` has those."""

    def __init__(
        self, files: ParquetFiles, columns: Mapping[str, str], from_path: PathColumns
    ) -> None:
        super().__init__(files, columns)
        self._partition = functools.lru_cache(1024)(from_path.partition)

    def source_of(self, name: str) -> object:
        return name.lower()

    def value_of(self, name: str, schema: FileSchema) -> tuple[int | None, str] | None:
        for at, (own, kind) in enumerate(schema.columns):
            if own.lower() == name.lower():
                is_same = kind == self.columns[name]
                return at, f"c{at}" if is_same else f"CAST(c{at} AS {self.columns[name]})"
        return None

    def partition_of(self, index: int, name: str) -> str | None:
        path = self.files.found[index].path
        return self._partition(path[: path.rfind(os.sep) + 1], name)


def columns_of(
    files: ParquetFiles, is_union: bool, wants: Wants
) -> tuple[dict[str, str], dict[str, list[Doubt]]]:
    """With the types that lose nothing, and the doubts about those that have none."""
    types = {
        files.found[one.example].path: {name.lower(): kind for name, kind in one.columns}
        for one in files.schemas.values()
    }
    columns = dict(files.described([one.example for one in files.schemas.values()]))
    if not is_union:
        first_path, first = next(iter(types.items()))
        columns = {name: kind for name, kind in columns.items() if name.lower() in first}
        for path, own in types.items():
            if lacking := first.keys() - own.keys():
                raise RefoldError(
                    f"{path} lacks the column {min(lacking)} of {first_path}.\n{UNION_ADVICE}"
                )
    doubts: dict[str, list[Doubt]] = {}
    for name, common in columns.items() if len(types) > 1 else ():
        kinds = {path: own[name.lower()] for path, own in types.items() if name.lower() in own}
        largest = functools.partial(_largest, files, name) if wants(name) else lambda _: 0.0
        columns[name], doubt = drift.settled(name, kinds, common, largest)
        doubts |= {name: [doubt]} if doubt else {}
    return columns, doubts


def _largest(files: ParquetFiles, name: str, among: Sequence[str]) -> float:
    """The greatest size of a value of that column, in the files that have one of these types."""
    own = {
        digest
        for digest, schema in files.schemas.items()
        if any(one.lower() == name.lower() and kind in among for one, kind in schema.columns)
    }
    indexes = [at for at, schema in enumerate(files.schema_of) if schema in own]

    def look() -> float:
        contents = PlainContents(files, {name: "DOUBLE"}, no_paths := PathColumns({}, None))
        chosen = GroupSelection({at: range(len(files.rows_of[at])) for at in indexes})
        leaves = TableLeaves(
            contents, contents.projections([name]), (), None, chosen, FileHistory()
        )
        parts, _ = files.store.readable(leaves.parts())
        rows = LeafScan(files.options, no_paths).sql(parts, contents.columns)
        query = f"SELECT max(abs({syntax.identifier(name)})) FROM {rows}"
        [(largest,)] = files.inference.database.main.rows(query)
        files.store.require_unchanged(parts)
        return float(largest or 0)

    question = "largest", name, [files.tokens[at] for at in indexes]
    return memo(files.inference.cache, question, look)
