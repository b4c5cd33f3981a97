"""Delta and Iceberg tables, as their own libraries write and read them.

Neither library writes deleted rows as such, so those commits are put together here. The libraries
still read them.
"""

import base64
import json
import os
import random
import string
import uuid
import zlib
from pathlib import Path

import deltalake
import fastavro
import pyarrow as pa
import pyarrow.parquet as pq
from pyiceberg import manifest
from pyiceberg.catalog.sql import SqlCatalog
from pyiceberg.table.snapshots import Operation
from pyiceberg.table.update.snapshot import _FastAppendFiles
from pyiceberg.typedef import Record
from pyiceberg.types import DoubleType
from pyroaring import BitMap64

from desk import connect

_ALPHANUMERIC = string.digits + string.ascii_uppercase + string.ascii_lowercase
_TO_Z85 = str.maketrans(
    _ALPHANUMERIC + "!#$%&()*+-;<=>?@^_`{|}~", _ALPHANUMERIC.swapcase() + ".-:+=^!/*?&<>()[]{}@%$#"
)


def beside(table, script):
    """A connection in which `t` is this Arrow table, and `script` with that for its `{t}`."""
    connection = connect()
    connection.register("t", table)
    return script.format(t="t"), None, connection


class Delta:
    """A Delta table in the folder `path`."""

    def __init__(self, path, rows, partitions=(), **settings):
        self.path, self.scan = Path(path), f"delta_scan('{path}')"
        configuration = {f"delta.{name}": value for name, value in settings.items()}
        deltalake.write_deltalake(path, rows, partition_by=partitions, configuration=configuration)
        self._deleted = {}

    @property
    def table(self):
        return deltalake.DeltaTable(self.path)

    def read(self, version=None):
        table = deltalake.DeltaTable(self.path, version)
        return pa.table(
            deltalake.QueryBuilder().register("t", table).execute("SELECT * FROM t").read_all()
        )

    def append(self, rows):
        deltalake.write_deltalake(self.path, rows, mode="append", schema_mode="merge")

    def delete(self, condition):
        self.table.delete(condition)

    def merge(self, rows):
        merger = self.table.merge(rows, "s.id = t.id", source_alias="s", target_alias="t")
        merger.when_matched_update({"v": "s.v"}).when_not_matched_insert_all().execute()

    def compact(self):
        self.table.optimize.compact()

    def checkpoint(self):
        self.table.create_checkpoint()

    def add_column(self, name):
        self.table.alter.add_columns(deltalake.Field(name, "double"))

    def actions(self):
        paths = sorted(self.path.glob("_delta_log/*.json"))
        return [json.loads(line) for path in paths for line in path.read_text().splitlines()]

    def commit(self, *actions):
        path = self.path / f"_delta_log/{self.table.version() + 1:020}.json"
        path.write_text("\n".join(map(json.dumps, actions)))

    def change_schema(self, change, **more):
        about = [one["metaData"] for one in self.actions() if "metaData" in one][-1]
        change((schema := json.loads(about["schemaString"]))["fields"])
        self.commit({"metaData": about | {"schemaString": json.dumps(schema), **more}})

    def delete_rows(self, rng, is_inline=None):
        """Two more of one file, by a deletion vector."""
        path = rng.choice(sorted(self.table.get_add_actions()["path"].to_pylist()))
        add = [one["add"] for one in self.actions() if one.get("add", {}).get("path") == path][-1]
        count = json.loads(add["stats"])["numRecords"]
        rows = self._deleted.setdefault(path, BitMap64())
        rows.update(rng.choices(range(count), k=2))
        data = _vector(rows)
        vector = {"sizeInBytes": len(data), "cardinality": len(rows)}
        if rng.random() < 0.5 if is_inline is None else is_inline:
            vector |= {"storageType": "i", "pathOrInlineDv": _z85(data)}
        else:
            name = uuid.uuid4()
            (self.path / f"deletion_vector_{name}.bin").write_bytes(b"\1" + _framed(data))
            vector |= {"storageType": "u", "pathOrInlineDv": _z85(name.bytes), "offset": 1}
        remove = {"path": path, "dataChange": True, "deletionVector": add.get("deletionVector")}
        self.commit({"remove": remove}, {"add": add | {"deletionVector": vector}})


def _vector(rows):
    return (1681511377).to_bytes(4, "little") + rows.serialize()


def _framed(data):
    return len(data).to_bytes(4) + data + zlib.crc32(data).to_bytes(4)


def _z85(data):
    return base64.b85encode(data, pad=True).decode().translate(_TO_Z85)


class Iceberg:
    """An Iceberg table in the folder `path`."""

    def __init__(self, path, rows, partitions=(), **settings):
        self.path, self.scan = Path(path), f"iceberg_scan('{path}')"
        catalog = SqlCatalog("own", uri="sqlite://")
        catalog.create_namespace("all")
        location = f"file://{os.path.abspath(path)}"
        self.table = catalog.create_table("all.t", rows.schema, location, properties=settings)
        with self.table.update_spec() as update:
            for name in partitions:
                update.add_identity(name)
        self.append(rows)

    def read(self, snapshot=None):
        return self.table.scan(snapshot_id=snapshot).to_arrow()

    def append(self, rows):
        self.table.append(rows)

    def delete(self, condition):
        self.table.delete(condition)

    def merge(self, rows):
        self.table.delete(f"id IN ({', '.join(map(str, rows['id'].to_pylist()))})")
        self.table.append(rows)

    def compact(self):
        self.table.overwrite(self.read())

    def checkpoint(self):
        """Manifests are merged from now on."""
        with self.table.transaction() as transaction:
            merging = {"commit.manifest-merge.enabled": "true"}
            transaction.set_properties(merging | {"commit.manifest.min-count-to-merge": "2"})

    def add_column(self, name):
        with self.table.update_schema() as update:
            update.add_column(name, DoubleType())

    def delete_rows(self, rng, content=manifest.DataFileContent.POSITION_DELETES):
        """Two more of one file, by their positions."""
        files = sorted((task.file for task in self.table.scan().plan_files()), key=_order)
        file = rng.choice(files)
        positions = sorted(rng.choices(range(file.record_count), k=2))
        path = self.path.resolve() / f"data/{uuid.uuid4()}-deletes.parquet"
        pq.write_table(pa.table({"file_path": [file.file_path] * 2, "pos": positions}), path)
        deletes = manifest.DataFile.from_args(
            content=content,
            file_path=f"file://{path}",
            file_format=manifest.FileFormat.PARQUET,
            partition=Record(*(file.partition[at] for at in range(len(file.partition)))),
            record_count=2,
            file_size_in_bytes=path.stat().st_size,
        )
        deletes.spec_id = file.spec_id
        with (
            self.table.transaction() as transaction,
            _Deleting(Operation.DELETE, transaction, self.table.io) as commit,
        ):
            commit.append_data_file(deletes)

    def delete_by_vector(self, positions):
        """Of its one file, as version 3 of the format does. An older vector lies beside it."""
        [task] = self.table.scan().plan_files()
        self.delete_rows(random.Random(0))
        older, blob = (_framed(_vector(BitMap64(rows))) for rows in ([0], positions))
        (puffin := self.path.resolve() / "data/rows.puffin").write_bytes(b"PFA1" + older + blob)
        listed = self.table.current_snapshot().manifests(self.table.io)[0]
        with open(path := listed.manifest_path.removeprefix("file://"), "rb") as file:
            [entry] = reader = fastavro.reader(file)
        place = {"content_offset": 4 + len(older), "content_size_in_bytes": len(blob)}
        entry["data_file"] |= {"file_path": str(puffin), "file_format": "puffin", **place}
        entry["data_file"]["referenced_data_file"] = task.file.file_path
        reader.writer_schema["fields"][-1]["type"]["fields"] += [
            {"name": name, "type": ["long", "string"]} for name in (*place, "referenced_data_file")
        ]
        with open(path, "wb") as file:
            fastavro.writer(file, reader.writer_schema, [entry], "zstandard")


def _order(file):
    return repr(file.partition), file.record_count, file.file_size_in_bytes


class _DeletesWriter(manifest.ManifestWriterV2):
    """The writer of a manifest of delete files."""

    def content(self):
        return manifest.ManifestContent.DELETES

    @property
    def _meta(self):
        return super()._meta | {"content": "deletes"}


class _Deleting(_FastAppendFiles):
    """A commit of delete files."""

    def _manifests(self):
        table = self._transaction.table_metadata
        [file] = self._added_data_files
        given = table.specs()[file.spec_id], table.schema(), self.new_manifest_output()
        with _DeletesWriter(*given, self._snapshot_id, "null") as writer:
            added = {"status": manifest.ManifestEntryStatus.ADDED, "data_file": file}
            writer.add(manifest.ManifestEntry.from_args(snapshot_id=self._snapshot_id, **added))
        return [writer.to_manifest_file(), *self._existing_manifests()]
