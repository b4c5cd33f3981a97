"""Reads an Iceberg snapshot's manifests, with `pyiceberg`. None is read twice."""

import functools
import io
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple, NoReturn

from pyiceberg.avro.file import AvroFile
from pyiceberg.io import FileIO, InputFile
from pyiceberg.manifest import ManifestFile, read_manifest_list

from refold.cache.memo import memos
from refold.errors import RefoldError
from refold.jobs.sql.formats.lakes.log import TableLog
from refold.jobs.sql.formats.lakes.state import blob_text

_REQUESTS_AT_ONCE = 16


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


class _LoadedFile(InputFile):
    """A file that has been read."""

    def __init__(self, location: str, data: bytes) -> None:
        super().__init__(location)
        self._data = data

    def __len__(self) -> int:
        return len(self._data)

    def exists(self) -> bool:
        return True

    def open(self, seekable: bool = True) -> Any:
        return io.BytesIO(self._data)


class _LogFiles(FileIO):
    """The library's only way to files, so that it contacts no server on its own."""

    def __init__(self, log: TableLog, locate: Callable[[str], str]) -> None:
        super().__init__()
        self._log, self._locate = log, locate

    def new_input(self, location: str) -> InputFile:
        file = _LoadedFile(location, data := self._log.read(path := self._locate(location)))
        # The library takes the end of a file for that of its records, wherever it comes.
        with AvroFile[Any](file) as avro:
            if not data.endswith(avro.header.sync):
                raise RefoldError(f"{path} is cut short")
        return file

    def new_output(self, location: str) -> NoReturn:
        raise io.UnsupportedOperation("write")

    def delete(self, location: object) -> NoReturn:
        raise io.UnsupportedOperation("delete")


def entries(
    log: TableLog, manifest_list: str, locate: Callable[[str], str]
) -> Iterator[ManifestEntry]:
    files = _LogFiles(log, locate)

    def read(manifest: ManifestFile) -> list[ManifestEntry]:
        if manifest.key_metadata:
            raise RefoldError(f"{manifest.manifest_path} is encrypted")
        return [
            ManifestEntry(
                int(file.content),
                file.file_format.name,
                file.file_path,
                file.file_size_in_bytes,
                entry.sequence_number or 0,
                manifest.partition_spec_id,
                [_plain(file.partition[at]) for at in range(len(file.partition))],
            )
            for entry in manifest.fetch_manifest_entry(files)
            for file in [entry.data_file]
        ]

    def run(tasks: Sequence[Callable[[], list[ManifestEntry]]]) -> list[list[ManifestEntry]]:
        with ThreadPoolExecutor(1 if log.places.is_local(log.root) else _REQUESTS_AT_ONCE) as pool:
            return [*pool.map(lambda task: task(), tasks)]

    tasks = [
        (
            ("manifest", one.manifest_path, one.manifest_length, one.sequence_number),
            functools.partial(read, one),
        )
        for one in read_manifest_list(files.new_input(manifest_list))
    ]
    return (ManifestEntry(*entry) for some in memos(log.cache, tasks, run) for entry in some)


def _plain(value: object) -> object:
    if isinstance(value, bytes):
        return blob_text(value)
    return value if value is None or isinstance(value, int | float) else str(value)
