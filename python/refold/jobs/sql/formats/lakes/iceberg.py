"""Reads an Iceberg table's metadata: which version is meant, its schema, and its files."""

import datetime
import gzip
import json
import os
import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from refold.cache.memo import memo
from refold.errors import RefoldError
from refold.inputs.place import Found
from refold.jobs.sql.formats.lakes.log import TableLog
from refold.jobs.sql.formats.lakes.state import (
    FRAME,
    Deletes,
    LakeField,
    LakeFile,
    LakeState,
    blob_text,
    lacking_extra,
    unsupported,
)
from refold.jobs.sql.formats.table_logs import ICEBERG_HINT, ICEBERG_METADATA, located

OPTIONS: Mapping[str, type | tuple[type, ...]] = {
    "version": (str, int),
    "snapshot_from_id": int,
    "snapshot_from_timestamp": (str, datetime.date),
    "allow_moved_paths": bool,
}

_TYPES = {
    **{"string": "VARCHAR", "binary": "BLOB", "boolean": "BOOLEAN", "uuid": "UUID"},
    **{"int": "INTEGER", "long": "BIGINT", "float": "FLOAT", "double": "DOUBLE"},
    **{"date": "DATE", "time": "TIME", "timestamp": "TIMESTAMP", "timestamp_ns": "TIMESTAMP_NS"},
    **{"timestamptz": "TIMESTAMP WITH TIME ZONE", "unknown": "INTEGER"},
}
_NUMBERED = re.compile(r"v?(\d+)[-.]")
_EPOCH = datetime.datetime(1970, 1, 1)
# What a manifest's entry holds.
_DATA, _POSITION_DELETES = 0, 1

_Json = dict[str, Any]


def state_of(log: TableLog, options: Mapping[str, Any]) -> LakeState:
    stamps = repr([(one.path, one.stamp) for one in log.files])
    question = "Iceberg", os.getcwd(), log.root, options, stamps
    try:
        return LakeState.revived(memo(log.cache, question, lambda: _read(log, options)))
    except (LookupError, TypeError, ValueError, EOFError) as error:
        raise RefoldError(f"the metadata of {log.root} is not valid: {error!r}") from None


def _read(log: TableLog, options: Mapping[str, Any]) -> LakeState:
    path = _current(log, options.get("version")).path
    about = _metadata(log, path)
    if about["format-version"] > 3:
        raise unsupported(log.root, f"version {about['format-version']} of Iceberg's format")
    if about.get("encryption-keys"):
        raise unsupported(log.root, "encryption")
    snapshot, schema = _snapshot(log.root, about, options)
    mapping = json.loads(about.get("properties", {}).get("schema.name-mapping.default", "[]"))
    names = dict(_mapped_names(mapping))
    fields = [_field(one["name"], one, names) for one in schema["fields"]]
    state = LakeState(about.get("table-uuid") or about["location"], fields, [])
    if not snapshot:
        return state
    if "manifest-list" not in snapshot:
        raise unsupported(log.root, "a snapshot without a manifest list")
    locate = _locator(log, path, about["location"], snapshot["manifest-list"])
    return _with_files(state, log, about, snapshot, locate)


def _current(log: TableLog, version: object) -> Found:
    """Only a catalog knows for sure. Without one, that is the hint's file, or the last."""
    files = [one for one in log.files if ICEBERG_METADATA.search(one.path)]
    if not files:
        raise RefoldError(f"{log.root} is no Iceberg table: it has no metadata/*.metadata.json")
    if ICEBERG_METADATA.search(log.root):
        return files[0]
    hints = [one.path for one in log.files if one.path.endswith(ICEBERG_HINT)]
    wanted = str(version if version is not None else "").replace("?", "")
    wanted = wanted or (log.read(hints[0]).decode().strip() if hints else "")
    numbered: dict[int, list[Found]] = {}
    for one in files:
        if wanted in (name := os.path.basename(one.path), ICEBERG_METADATA.sub("", name)):
            return one
        if match := _NUMBERED.match(name):
            numbered.setdefault(int(match[1]), []).append(one)
    number = int(wanted) if wanted.isdecimal() else -1 if wanted else max(numbered, default=-1)
    if number not in numbered:
        raise RefoldError(f"{log.root} has no metadata file of the version {wanted or 0}")
    # A hint is written after its commit, and may lag behind.
    while hints and version is None and number + 1 in numbered:
        number += 1
    _require_one_history(log, numbered, number)
    return numbered[number][0]


def _require_one_history(log: TableLog, numbered: Mapping[int, Sequence[Found]], last: int) -> None:
    """A commit that failed leaves its file, and so does a table that was dropped."""
    twins = [one for some in numbered.values() if len(some) > 1 for one in some]
    rivals = numbered[last]
    if len(rivals) == 1:
        looked_at = dict.fromkeys([*rivals, numbered[min(numbered)][0], *twins[:8]])
        rivals = [*{_metadata(log, one.path).get("table-uuid"): one for one in looked_at}.values()]
    if len(rivals) > 1:
        raise RefoldError(
            f"{log.root} has the metadata of several histories, such as {rivals[0].path} and "
            f"{rivals[1].path}.\nGive iceberg_scan the file that the table's catalog names."
        )


def _metadata(log: TableLog, path: str) -> _Json:
    data = log.read(path)
    try:
        return dict(json.loads(gzip.decompress(data) if data.startswith(b"\x1f\x8b") else data))
    except (ValueError, EOFError, gzip.BadGzipFile) as error:
        raise RefoldError(f"{path} is not valid: {error}") from None


def _snapshot(root: str, about: _Json, options: Mapping[str, Any]) -> tuple[_Json | None, _Json]:
    """With its schema. An earlier snapshot has the one that it had then."""
    snapshots = {one["snapshot-id"]: one for one in about.get("snapshots", ())}
    schemas = {one.get("schema-id"): one for one in about.get("schemas", ())}
    schema = schemas.get(about.get("current-schema-id")) or about["schema"]
    wanted, time = options.get("snapshot_from_id"), options.get("snapshot_from_timestamp")
    if wanted is None and time is None:
        current = about.get("current-snapshot-id")
        return None if current in (None, -1) else snapshots[current], schema
    if time is not None:
        if wanted is not None:
            raise RefoldError("give snapshot_from_id or snapshot_from_timestamp, and not both")
        instant = datetime.datetime.fromisoformat(str(time))
        until = instant.replace(tzinfo=instant.tzinfo or datetime.UTC).timestamp()
        log = [one for one in about.get("snapshot-log", ()) if one["timestamp-ms"] / 1000 <= until]
        wanted = log[-1]["snapshot-id"] if log else None
    if wanted not in snapshots:
        raise RefoldError(f"{root} has no snapshot {wanted if time is None else f'as of {time}'}")
    return snapshots[wanted], schemas.get(snapshots[wanted].get("schema-id"), schema)


def _mapped_names(mapping: Sequence[_Json]) -> list[tuple[int, list[str]]]:
    own = [(one["field-id"], one["names"]) for one in mapping if "field-id" in one]
    return own + [pair for one in mapping for pair in _mapped_names(one.get("fields") or ())]


def _field(name: str, given: _Json, names: Mapping[int, Sequence[str]]) -> LakeField:
    kind, default = given["type"], given.get("initial-default")
    field = LakeField(name, "", given["id"], names.get(given["id"], ()))
    match kind:
        case {"type": "struct"}:
            children = [_field(one["name"], one, names) for one in kind["fields"]]
        case {"type": "list" | "map" as nested}:
            parts = ["element"] if nested == "list" else ["key", "value"]
            children = [_field(p, {"id": kind[f"{p}-id"], "type": kind[p]}, names) for p in parts]
        case _:
            own = _TYPES.get(re.sub(r"fixed\[ *\d+ *]", "binary", kind), f"?{kind}")
            if re.fullmatch(r"decimal\( *\d+, *\d+ *\)", kind):
                own = kind.upper().replace(" ", "")
            if default is not None:
                default = blob_text(bytes.fromhex(default)) if own == "BLOB" else str(default)
            return field._replace(kind=own, default=default)
    own = kind["type"].upper() if default is None else f"?{kind['type']} with a default"
    return field._replace(kind=own, children=children)


def _locator(log: TableLog, path: str, location: str, example: str) -> Callable[[str], str]:
    """Metadata names each file in full. A table that has been moved has them beside it."""
    old, new = location.rstrip("/") + "/", os.path.dirname(os.path.dirname(path)) or os.curdir
    is_beside = example.startswith(old) and log.stamp_if_any(f"{new}/{example[len(old) :]}")

    def locate(address: str) -> str:
        if is_beside and address.startswith(old):
            return f"{new}/{address[len(old) :]}"
        return located(address, log.root)

    return locate


def _with_files(
    state: LakeState, log: TableLog, about: _Json, snapshot: _Json, locate: Callable[[str], str]
) -> LakeState:
    try:
        from refold.jobs.sql.formats.lakes import manifests
    except ImportError:
        raise lacking_extra(log.function, "iceberg") from None

    columns = {one.id: one for one in state.fields}
    specs = {one["spec-id"]: one["fields"] for one in about.get("partition-specs", ())}
    files, deletes, vectors = [], [], {}
    for entry in manifests.entries(log, snapshot["manifest-list"], locate):
        if entry.content == _DATA and entry.form == "PARQUET":
            spec = specs[entry.spec] if specs else about["partition-spec"]
            partition = {
                column.name: _text(value, column.kind)
                for one, value in zip(spec, entry.partition, strict=True)
                if one["transform"] == "identity" and (column := columns.get(one.get("source-id")))
            }
            own = entry.size, partition, entry.sequence, entry.path
            files.append(LakeFile(locate(entry.path), *own))
        elif entry.content == _POSITION_DELETES and entry.form == "PARQUET":
            deletes.append(Deletes("positions", locate(entry.path), sequence=entry.sequence))
        elif entry.content == _POSITION_DELETES and entry.form == "PUFFIN":
            spelt, start, size = entry.vector
            vectors[spelt] = Deletes("vector", locate(entry.path), start, size - FRAME)
        else:
            is_known = entry.content in (_DATA, _POSITION_DELETES)
            raise unsupported(log.root, f"{entry.form} files" if is_known else "equality deletes")
    files = [one._replace(vector=vectors.get(one.spelt)) for one in files]
    files.sort(key=lambda one: (one.sequence, one.path))
    return state._replace(files=files, deletes=[*dict.fromkeys(deletes)])


def _text(value: object, kind: str) -> str | None:
    if kind == "TIMESTAMP_NS" and isinstance(value, int):
        moment = _EPOCH + datetime.timedelta(microseconds=value // 1000)
        return f"{moment.isoformat(timespec='microseconds')}{value % 1000:03}"
    if kind == "UUID" and isinstance(value, str):
        return value.replace("\\x", "")
    return None if value is None else str(value)
