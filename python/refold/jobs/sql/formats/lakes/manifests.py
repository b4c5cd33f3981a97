"""Reads an Iceberg snapshot's manifests. None is read twice.

They are Avro files. `pyiceberg` reads them too, but its import alone takes as long as a rerun.
"""

import functools
import io
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import fastavro

from refold.cache.memo import memos
from refold.errors import RefoldError
from refold.jobs.sql.formats.lakes.log import TableLog
from refold.jobs.sql.formats.lakes.state import blob_text, unsupported

# The status of an entry whose file the snapshot has removed.
_REMOVED = 2


class ManifestEntry(NamedTuple):
    """A data file or a delete file that is live."""

    content: int
    form: str
    path: str
    size: int
    sequence: int
    # The id of its partition spec, and a value for each field of that.
    spec: int
    partition: Sequence[object]
    # For a deletion vector: its data file, and its start and its size within `path`.
    vector: tuple[str, int, int]


def entries(
    log: TableLog, manifest_list: str, locate: Callable[[str], str]
) -> Iterator[ManifestEntry]:
    def read(path: str, spec: int, sequence: int) -> list[ManifestEntry]:
        live = (one for one in _records(log, locate(path)) if one["status"] != _REMOVED)
        return [_entry(one, spec, sequence) for one in live]

    def run(tasks: Sequence[Callable[[], list[ManifestEntry]]]) -> list[list[ManifestEntry]]:
        with log.requests() as pool:
            return [*pool.map(lambda task: task(), tasks)]

    tasks = []
    for one in _records(log, locate(manifest_list)):
        if one.get("key_metadata"):
            raise unsupported(log.root, "encryption")
        given = one["manifest_path"], one["partition_spec_id"], one.get("sequence_number", 0)
        tasks.append(
            (("manifest", *given, one["manifest_length"]), functools.partial(read, *given))
        )
    return (ManifestEntry(*entry) for some in memos(log.cache, tasks, run) for entry in some)


def _records(log: TableLog, path: str) -> list[Any]:
    data = log.read(path)
    try:
        return [*fastavro.reader(io.BytesIO(data))]
    except Exception as error:
        # Each codec has errors of its own.
        raise RefoldError(f"{path} is cut short, or is not valid Avro: {error}") from None


def _entry(record: Any, spec: int, inherited: int) -> ManifestEntry:
    """One without a sequence number has its manifest's."""
    file, sequence = record["data_file"], record.get("sequence_number")
    return ManifestEntry(
        file.get("content", 0),
        file["file_format"].upper(),
        file["file_path"],
        file["file_size_in_bytes"],
        inherited if sequence is None else sequence,
        spec,
        [*map(_plain, file["partition"].values())],
        (
            file.get("referenced_data_file"),
            file.get("content_offset"),
            file.get("content_size_in_bytes"),
        ),
    )


def _plain(value: object) -> object:
    if isinstance(value, bytes):
        return blob_text(value)
    return value if value is None or isinstance(value, int | float) else str(value)
