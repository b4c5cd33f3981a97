"""Reads a Delta table's log, with `deltalake`.

That library sees only a folder with the log's files which the version needs. So it contacts no
server, and a bucket or a snapshot is read as for any other input.
"""

import base64
import glob
import json
import os
import re
import string
import urllib.parse
import uuid
from collections.abc import Mapping, Sequence
from typing import Any

from refold.cache.memo import memo
from refold.errors import RefoldError
from refold.jobs.sql.duck.database import own_connection
from refold.jobs.sql.formats import listing
from refold.jobs.sql.formats.lakes.log import TableLog
from refold.jobs.sql.formats.lakes.state import (
    Deletes,
    LakeField,
    LakeFile,
    LakeState,
    blob_text,
    lacking_extra,
    unsupported,
)
from refold.jobs.sql.formats.table_logs import DELTA_LOG, located

OPTIONS: Mapping[str, type | tuple[type, ...]] = {"version": int}

_FEATURES = {
    *("columnMapping", "deletionVectors", "timestampNtz", "v2Checkpoint", "vacuumProtocolCheck"),
    *("typeWidening", "typeWidening-preview"),
    # These do no harm until such a column is used.
    *("variantType", "variantType-preview", "variantShredding", "variantShredding-preview"),
}
_TYPES = {
    **{"string": "VARCHAR", "binary": "BLOB", "boolean": "BOOLEAN", "date": "DATE"},
    **{"byte": "TINYINT", "short": "SMALLINT", "integer": "INTEGER", "long": "BIGINT"},
    **{"float": "FLOAT", "double": "DOUBLE", "void": "INTEGER"},
    **{"timestamp": "TIMESTAMP WITH TIME ZONE", "timestamp_ntz": "TIMESTAMP"},
}
# A version, and for a checkpoint in several parts their number.
_COMMIT = re.compile(r"(\d{20})\.json")
_CHECKPOINT = re.compile(r"(\d{20})\.checkpoint(?:\.\d{10}\.(\d{10})|\.[\w-]+)?\.(?:parquet|json)")
_ALPHANUMERIC = string.digits + string.ascii_lowercase + string.ascii_uppercase
_FROM_Z85 = str.maketrans(
    _ALPHANUMERIC + ".-:+=^!/*?&<>()[]{}@%$#", _ALPHANUMERIC.swapcase() + "!#$%&()*+-;<=>?@^_`{|}~"
)
_COLOURS_AND_BACKTRACE = r"(?s)\x1b\[[\d;]*m|\s+0: .*"


def state_of(log: TableLog, options: Mapping[str, Any]) -> LakeState:
    version, needed = _needed(log, options.get("version"))
    stamps = [(one.path, one.stamp) for one in log.files if one.path in needed]
    for path in (path for path, stamp in stamps if not stamp.size):
        raise RefoldError(f"{path} is not valid: it is empty")
    question = "Delta", os.getcwd(), version, repr(stamps)
    return LakeState.revived(memo(log.cache, question, lambda: _read(log, version, needed)))


def _needed(log: TableLog, wanted: int | None) -> tuple[int, set[str]]:
    """The version, and the paths of its last whole checkpoint and of the commits since."""
    commits: dict[int, str] = {}
    parts: dict[tuple[int, int], list[str]] = {}
    for path, *_ in log.files:
        if match := _COMMIT.fullmatch(name := os.path.basename(path)):
            commits[int(match[1])] = path
        elif match := _CHECKPOINT.fullmatch(name):
            parts.setdefault((int(match[1]), int(match[2] or 1)), []).append(path)
    checkpoints = {at: paths for (at, count), paths in parts.items() if len(paths) >= count}
    if not (commits or checkpoints):
        raise RefoldError(f"{log.root} is no Delta table: it has no commit in {DELTA_LOG}")
    latest = max([*commits, *checkpoints])
    version = latest if wanted is None else wanted
    if not 0 <= version <= latest:
        raise RefoldError(f"{log.root} has no version {version}. Its latest is {latest}.")
    start = max((at for at in checkpoints if at <= version), default=-1)
    if lacking := [at for at in range(start + 1, version + 1) if at not in commits]:
        raise RefoldError(
            f"version {version} of {log.root} cannot be read: its log no longer has the commit "
            f"{lacking[0]}, nor a later checkpoint"
        )
    since = (commits[at] for at in range(max(start, 0), version + 1) if at in commits)
    return version, {*checkpoints.get(start, ()), *since}


def _read(log: TableLog, version: int, needed: set[str]) -> LakeState:
    try:
        import deltalake
    except ImportError:
        raise lacking_extra(log.function, "delta") from None

    folder = _mirror(log, needed)
    try:
        table = deltalake.DeltaTable(folder, version)
        protocol, about = table.protocol(), table.metadata()
        if others := {*(protocol.reader_features or ())} - _FEATURES:
            raise unsupported(log.root, f"the Delta feature {min(others)}")
        if protocol.min_reader_version > 3:
            raise unsupported(log.root, f"version {protocol.min_reader_version} of Delta's reader")
        listed, schema = table.get_add_actions(), json.loads(table.schema().to_json())
        wanted = {"path", "size_bytes", "modification_time", "partition", "deletion_vector"}
        columns = {n: listed[n].to_pylist() for n in listed.column_names if n in wanted}
        has_empty_texts = any("" in one.values() for one in table.partitions())
    except (deltalake.exceptions.DeltaError, OSError, ValueError) as error:
        _require_json(log, needed)
        cause = re.sub(_COLOURS_AND_BACKTRACE, "", str(error)).replace(folder, log.root)
        raise RefoldError(f"cannot read the log of {log.root}: {' '.join(cause.split())}") from None

    mode = about.configuration.get("delta.columnMapping.mode", "none").lower()
    fields = [_field(one, mode) for one in schema["fields"]]
    empty = _empty_texts(folder, fields) if has_empty_texts else {}
    files = []
    for values in zip(*columns.values(), strict=True):
        action = dict(zip(columns, values, strict=True))
        texts = {name: _text(value) for name, value in action.get("partition", {}).items()}
        own = action["size_bytes"], texts | empty.get(action["path"], {})
        vector = _vector(log.root, action.get("deletion_vector"))
        path = _path(log.root, action["path"])
        files.append(LakeFile(path, *own, action["modification_time"], "", vector))
    # A file's own copy of a partition's column does not count.
    partitions = {name.lower() for name in about.partition_columns}
    fields = [
        one._replace(id=None, stored_names=()) if one.name.lower() in partitions else one
        for one in fields
    ]
    return LakeState(str(about.id), fields, sorted(files, key=lambda one: (one.sequence, one.path)))


def _require_json(log: TableLog, needed: set[str]) -> None:
    """The library does not say which commit is damaged."""
    for path in sorted(path for path in needed if path.endswith(".json")):
        for number, line in enumerate(log.read(path).splitlines(), start=1):
            try:
                json.loads(line or "{}")
            except ValueError:
                raise RefoldError(f"{path} is not valid: its line {number} is no JSON") from None


def _mirror(log: TableLog, needed: set[str]) -> str:
    folder, own = log.cache.scratch.new_path(), f"{log.root}/{DELTA_LOG}"
    os.makedirs(f"{folder}/{DELTA_LOG}/_sidecars")
    paths = [*needed]
    if any(".checkpoint." in os.path.basename(path) for path in needed):
        sidecars = listing.matches([f"{glob.escape(own)}/_sidecars/*"], (), log.places)
        paths += (one.path for one in sidecars)
    links = [f"{folder}/{DELTA_LOG}{path.rpartition(DELTA_LOG)[2]}" for path in paths]
    with log.requests() as requests:
        list(requests.map(log.place_at, paths, links))
    return folder


def _field(given: Mapping[str, Any], mode: str) -> LakeField:
    name, kind, about = given["name"], given["type"], given.get("metadata", {})
    stored = name if mode == "none" else about.get("delta.columnMapping.physicalName", name)
    field = LakeField(
        name, "", about.get("delta.columnMapping.id") if mode == "id" else None, [stored]
    )
    match kind:
        case {"type": "struct"}:
            return field._replace(kind="STRUCT", children=[_field(f, mode) for f in kind["fields"]])
        case {"type": "array" | "map" as nested}:
            keys = ["elementType"] if nested == "array" else ["keyType", "valueType"]
            children = [_field({"name": key, "type": kind[key]}, mode) for key in keys]
            return field._replace(kind="LIST" if nested == "array" else "MAP", children=children)
        case str() if re.fullmatch(r"decimal\(\d+, *\d+\)", kind):
            return field._replace(kind=kind.upper().replace(" ", ""))
    return field._replace(kind=_TYPES.get(str(kind), f"?{kind}"))


def _text(value: object) -> str | None:
    if isinstance(value, bytes):
        return blob_text(value)
    return None if value is None else str(value)


def _empty_texts(folder: str, fields: Sequence[LakeField]) -> dict[str, dict[str, str]]:
    """By file, the partitions that are empty texts. The library lists those as NULL, but reads
    them as they were written."""
    texts = {one.stored_names[0]: one.name for one in fields if one.kind == "VARCHAR"}
    add = "STRUCT(path VARCHAR, partitionValues MAP(VARCHAR, VARCHAR))"
    readers = {"json": f"read_ndjson($1, columns = {{'add': '{add}'}})"}
    readers["parquet"] = "read_parquet($1, union_by_name = true, hive_partitioning = false)"
    paths = [os.path.join(at, name) for at, _, names in os.walk(folder) for name in names]
    found = {}
    with own_connection(1) as connection:
        for ending, reader in readers.items():
            own = [glob.escape(path) for path in paths if path.endswith(ending)]
            query = f"SELECT add.path, add.partitionValues FROM {reader} WHERE add IS NOT NULL"
            for path, values in connection.execute(query, [own]).fetchall() if own else ():
                found[path] = {texts[k]: "" for k, v in values.items() if v == "" and k in texts}
    return found


def _path(root: str, uri: str) -> str:
    path = urllib.parse.unquote(uri)
    return located(path, root) if re.match(r"/|[a-z][a-z\d]*:/", uri) else f"{root}/{path}"


def _vector(root: str, given: Mapping[str, Any] | None) -> Deletes | None:
    if not given:
        return None
    spelt, size = given["pathOrInlineDv"], given["sizeInBytes"]
    match given["storageType"]:
        case "i":
            return Deletes("vector", "", inline=_from_z85(spelt)[:size].hex())
        case "u":
            name = f"deletion_vector_{uuid.UUID(bytes=_from_z85(spelt[-20:]))}.bin"
            path = os.path.join(root, spelt[:-20], name)
        case "p":
            path = _path(root, spelt)
        case other:
            raise unsupported(root, f"deletion vectors of the storage type {other}")
    # The file's first byte is its version.
    return Deletes("vector", path, given["offset"] or 1, size)


def _from_z85(text: str) -> bytes:
    return base64.b85decode(text.translate(_FROM_Z85))
