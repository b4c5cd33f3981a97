"""From a call of `delta_scan` or `iceberg_scan` to a table."""

import contextlib
import os

from refold import _core
from refold.cache.stamp import Stamp
from refold.errors import RefoldError
from refold.inputs.place import Found
from refold.jobs.sql.formats import listing
from refold.jobs.sql.formats.files import FileLister, both_input_and_output
from refold.jobs.sql.formats.format import Inference
from refold.jobs.sql.formats.lakes import delta, iceberg
from refold.jobs.sql.formats.lakes.contents import LakeContents, type_of, unsupported_type
from refold.jobs.sql.formats.lakes.deletes import deleted_in
from refold.jobs.sql.formats.lakes.log import TableLog
from refold.jobs.sql.formats.lakes.state import LakeState, unsupported
from refold.jobs.sql.formats.parquet.files import ParquetFiles
from refold.jobs.sql.formats.parquet.opening import table_of
from refold.jobs.sql.formats.parquet.store import ParquetStore
from refold.jobs.sql.formats.parquet.table import ParquetTable
from refold.jobs.sql.formats.parsed import absolute
from refold.jobs.sql.formats.path_columns import PathColumns
from refold.jobs.sql.formats.reference import Reference
from refold.jobs.sql.formats.table import ListedFiles, Wants
from refold.jobs.sql.formats.table_logs import DELTA_LOG, patterns_of, root_of


def open_lake(
    reference: Reference,
    wants: Wants,
    store: ParquetStore,
    inference: Inference,
    lister: FileLister,
) -> ParquetTable:
    function, options = reference.function, {**reference.options}
    reader = delta if function == "delta_scan" else iceberg
    filename = options.pop("filename", None)
    options = {name: value for name, value in options.items() if value is not None}
    for name, value in options.items():
        if not isinstance(value, reader.OPTIONS.get(name, ())):
            raise RefoldError(f"refold does not support the option {name}={value!r} of {function}")
    root = root_of(function, reference.patterns)
    listing.watch(patterns := patterns_of(function, root), (), lister.places, lister.watched)
    found = listing.matches(patterns, (), lister.places)
    if not found and lister.places.is_local(root):
        # A glob passes over a folder that may not be read.
        with contextlib.suppress(FileNotFoundError, NotADirectoryError):
            os.listdir(os.path.join(root, DELTA_LOG if reader is delta else "metadata"))
    inference.scanner.vouch_for(found)
    log = TableLog(function, root, found, lister.places, inference.cache)
    state: LakeState = reader.state_of(log, options)
    for field in state.fields:
        if wants(field.name) and (kind := unsupported_type(field)):
            raise unsupported(root, f"the type {kind} in its column {field.name}")

    data, target = _found(state, log), lister.target
    if target and len(target.without(data, root)) < len(data):
        raise both_input_and_output(target.given)
    files = ParquetFiles([function, absolute(root)], data, {}, store, inference)
    contents = LakeContents(files, state)
    contents.deleted = deleted_in(state, log, files)
    columns = {one.name: type_of(one) for one in state.fields}
    from_path = PathColumns({}, "filename" if filename is True else filename or None)
    from_path = from_path.beside(columns, {})._replace(hive=contents.partitions)
    listed = ListedFiles(patterns, found)
    return table_of(reference, contents, from_path, from_path.added_to(columns), wants, log=listed)


def _found(state: LakeState, log: TableLog) -> list[Found]:
    places, version = log.places, int.from_bytes(_core.digest(state.id.encode())[:7]) + 1
    local = [one.path for one in state.files if places.is_local(one.path)]
    stamps, found = dict(zip(local, Stamp.each(local), strict=True)), []
    for path, size, _, sequence, *_ in state.files:
        place = None if path in stamps else places.of(path)
        if not (
            stamp := place.stamp_of_listed(path, size, version + sequence)
            if place
            else stamps[path]
        ):
            raise log.missing(path)
        found.append(Found(path, stamp, True))
    return found
