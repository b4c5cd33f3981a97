"""From what some Parquet files hold to a table, which the run then counts among its inputs."""

import itertools
from collections.abc import Mapping, Sequence

from refold.inputs.place import Found
from refold.jobs.sql.formats.doubts import Doubt
from refold.jobs.sql.formats.files import MULTI_FILE_OPTIONS
from refold.jobs.sql.formats.format import Inference
from refold.jobs.sql.formats.mirror import Mirror
from refold.jobs.sql.formats.parquet import plain
from refold.jobs.sql.formats.parquet.contents import TableContents
from refold.jobs.sql.formats.parquet.files import ParquetFiles
from refold.jobs.sql.formats.parquet.leaves import FileHistory
from refold.jobs.sql.formats.parquet.scan import LeafScan
from refold.jobs.sql.formats.parquet.store import ParquetStore
from refold.jobs.sql.formats.parquet.table import ParquetReader, ParquetTable
from refold.jobs.sql.formats.parsed import absolute
from refold.jobs.sql.formats.path_columns import PathColumns
from refold.jobs.sql.formats.reference import Reference
from refold.jobs.sql.formats.table import ListedFiles, Schema, TableFiles, Wants, label_of
from refold.report.report import InputVersion


def open_plain(
    reference: Reference,
    found: Sequence[Found],
    wants: Wants,
    store: ParquetStore,
    inference: Inference,
    mirror: Mirror,
) -> ParquetTable:
    """Raises `UnsupportedError` for files that DuckDB must read on its own."""
    inference.database.require_known_settings()
    options = {n: value for n, value in reference.options.items() if n not in MULTI_FILE_OPTIONS}
    files = ParquetFiles([*map(absolute, reference.patterns)], found, options, store, inference)
    columns, doubts = plain.columns_of(files, bool(reference.options.get("union_by_name")), wants)
    from_path = PathColumns.of(files.paths, reference, mirror, inference.database.main)
    from_path = from_path.beside(columns, reference.options)
    contents = plain.PlainContents(files, columns, from_path)
    return table_of(reference, contents, from_path, from_path.added_to(columns), wants, doubts)


def table_of(
    reference: Reference,
    contents: TableContents,
    from_path: PathColumns,
    columns: Mapping[str, str],
    wants: Wants,
    doubts: Mapping[str, Sequence[Doubt]] = {},
    log: ListedFiles | None = None,
) -> ParquetTable:
    """Its size is that of the columns which are wanted."""
    files, inference = contents.files, contents.files.inference
    used = frozenset(name for name in columns if wants(name))
    sizes = [*map(sum, files.sizes(contents.projections([*used])))]
    fields = zip(sizes, itertools.repeat(None), contents.names())
    versions = dict(zip(files.paths, map(InputVersion._make, fields), strict=True))
    label, scanner = label_of(reference), inference.scanner
    changes = scanner.take_in(files.found, versions, files.unproven(), label)
    history = FileHistory(changes.new, scanner.contents_before(changes.edited, label))
    is_sampled = bool(inference.sampling)
    listed = TableFiles(reference, files.found, (), changes, is_sampled, wants, None, log=log)
    reader = ParquetReader(files.store.per_process(), LeafScan(files.options, from_path))
    rows = sum(map(sum, files.rows_of)) - sum(map(int.bit_count, contents.deleted.values()))
    schema = Schema({**contents.columns}, reader, (), rows=rows, doubts=doubts)
    return ParquetTable(listed, schema, from_path, columns, sum(sizes), contents, history, used, {})
