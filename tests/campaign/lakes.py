"""Delta and Iceberg tables that follow a folder of Parquet files.

Their logs are written here, since the formats' own libraries start threads, and the campaign forks.
"""

import json
import zlib


class _Lake:
    """A table whose own files never change. A commit gives it the rows of its `source`."""

    def __init__(self, folder, source):
        self._folder, self._source, self._live, self._version = folder, source, {}, 0
        folder.mkdir()

    def commit(self):
        contents = ((path.name, path.read_bytes()) for path in sorted(self._source.iterdir()))
        now = {f"{name}-{zlib.crc32(data)}.parquet": data for name, data in contents}
        for name, data in now.items():
            if not (self._folder / name).exists():
                (self._folder / name).write_bytes(data)
        if (sizes := {name: len(data) for name, data in now.items()}) != self._live:
            self._log(sizes)
            self._live, self._version = sizes, self._version + 1

    def _publish(self, name, text):
        (staged := self._folder / "commit").write_text(text)
        (self._folder / name).parent.mkdir(exist_ok=True)
        staged.rename(self._folder / name)


class Delta(_Lake):
    def _log(self, sizes):
        actions = [] if self._version else self._opening()
        for name in sorted(self._live.keys() - sizes.keys()):
            actions.append({"remove": {"path": name, "dataChange": True}})
        for name in sorted(sizes.keys() - self._live.keys()):
            added = {"path": name, "size": sizes[name], "modificationTime": 0}
            actions.append({"add": added | {"partitionValues": {}, "dataChange": True}})
        self._publish(f"_delta_log/{self._version:020}.json", "\n".join(map(json.dumps, actions)))

    def _opening(self):
        types = {"k": "integer", "v": "integer", "note": "string"}
        fields = [
            {"name": n, "type": t, "nullable": True, "metadata": {}} for n, t in types.items()
        ]
        about = {
            "id": "campaign",
            "format": {"provider": "parquet", "options": {}},
            "schemaString": json.dumps({"type": "struct", "fields": fields}),
            "partitionColumns": [],
            "configuration": {},
        }
        return [{"protocol": {"minReaderVersion": 1, "minWriterVersion": 2}}, {"metaData": about}]


class Iceberg(_Lake):
    """Each data file has a manifest of its own, which serves for as long as the file is live."""

    def __init__(self, folder, source):
        super().__init__(folder, source)
        self._manifests = {}

    def _log(self, sizes):
        number = self._version + 1
        self._manifests = {
            name: self._manifests.get(name) or self._manifest(name, size, number)
            for name, size in sizes.items()
        }
        snapshot = {
            "snapshot-id": number,
            "sequence-number": number,
            "manifest-list": str(self._avro(f"snap-{number}", [*self._manifests.values()])),
        }
        columns = [*enumerate({"k": "int", "v": "int", "note": "string"}.items(), 1)]
        fields = [{"id": i, "name": n, "type": t, "required": False} for i, (n, t) in columns]
        mapping = [{"field-id": i, "names": [n]} for i, (n, _) in columns]
        about = {
            "format-version": 2,
            "table-uuid": "campaign",
            "location": str(self._folder),
            "current-schema-id": 0,
            "schemas": [{"schema-id": 0, "type": "struct", "fields": fields}],
            "partition-specs": [{"spec-id": 0, "fields": []}],
            "properties": {"schema.name-mapping.default": json.dumps(mapping)},
            "current-snapshot-id": number,
            "snapshots": [snapshot],
        }
        self._publish(f"metadata/v{number}.metadata.json", json.dumps(about))

    def _manifest(self, name, size, number):
        """Writes one, and gives its record in a manifest list."""
        file = {"content": 0, "file_path": str(self._folder / name), "file_format": "PARQUET"}
        file |= {"partition": {}, "file_size_in_bytes": size}
        path = self._avro(f"{number}-{name}", [{"status": 1, "data_file": file}])
        return {
            "manifest_path": str(path),
            "manifest_length": path.stat().st_size,
            "partition_spec_id": 0,
            "sequence_number": number,
        }

    def _avro(self, name, records):
        import fastavro

        with open(path := self._folder / f"{name}.avro", "wb") as file:
            fastavro.writer(file, _schema_of("entry", records[0]), records)
        return path


def _schema_of(name, value):
    if not isinstance(value, dict):
        return {int: "long", str: "string"}[type(value)]
    fields = [{"name": key, "type": _schema_of(key, one)} for key, one in value.items()]
    return {"type": "record", "name": name, "fields": fields}
