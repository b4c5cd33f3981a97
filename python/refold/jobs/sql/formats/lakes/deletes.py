"""The rows that a table's log has deleted from its files: deletion vectors and position deletes."""

import functools
import zlib
from collections.abc import Mapping, Sequence
from typing import Any

from refold.errors import RefoldError
from refold.jobs.sql.duck import syntax
from refold.jobs.sql.duck.database import Database
from refold.jobs.sql.formats.lakes.log import TableLog
from refold.jobs.sql.formats.lakes.state import FRAME, Deletes, LakeState, lacking_extra
from refold.jobs.sql.formats.parquet.facts import PlainDataKind
from refold.jobs.sql.formats.parquet.files import ParquetFiles

# By a table and a list of its deleted rows: for each file that this names, its bits, compressed.
_DELETED = PlainDataKind("deleted rows")
_MAGIC, _WORD = bytes.fromhex("d1d33964"), FRAME // 2
_MOST_ROWS = 1 << 30


def deleted_in(state: LakeState, log: TableLog, files: ParquetFiles) -> dict[int, int]:
    """By a file's index, a bit for each of its rows that is deleted."""
    if not (lists := [*filter(None, (one.vector for one in state.files)), *state.deletes]):
        return {}
    read = functools.partial(_read, log, files.inference.database)
    entries = [log.cache.entry(_DELETED, state.id, one) for one in lists]
    known: dict[Deletes, Any] = dict(zip(lists, log.cache.entry.load(entries), strict=True))
    new = {one: entry for one, entry in zip(lists, entries, strict=True) if known[one] is None}
    for one, found in zip(new, files.store.each(read, [*new], log.root), strict=True):
        new[one].save(found)
        known[one] = found

    def number(packed: bytes) -> int:
        return int.from_bytes(zlib.decompress(packed), "little")

    deleted = {
        at: number(known[one.vector][""]) for at, one in enumerate(state.files) if one.vector
    }
    indexes = {one.spelt: index for index, one in enumerate(state.files)}
    for one in state.deletes:
        for spelt, packed in known[one].items():
            if (at := indexes.get(spelt)) is not None and state.files[at].sequence <= one.sequence:
                deleted[at] = deleted.get(at, 0) | number(packed)
    for at, bits in deleted.items():
        if bits.bit_length() > sum(files.rows_of[at]):
            raise RefoldError(
                f"the log of {log.root} deletes a row that {files.found[at].path} lacks"
            )
    return {at: bits for at, bits in deleted.items() if bits}


def _read(log: TableLog, database: Database, given: Deletes) -> dict[str, bytes]:
    positions: Mapping[str, Sequence[int]]
    try:
        if given.form == "positions":
            positions = _positions(log, database, given.path)
        elif given.inline:
            positions = {"": _vector(bytes.fromhex(given.inline))}
        else:
            positions = {"": _framed(log.read(given.path, given.offset, given.size + FRAME))}
        return {path: zlib.compress(_bits(own), 1) for path, own in positions.items()}
    except ImportError:
        raise lacking_extra(log.function, log.function.removesuffix("_scan")) from None
    except ValueError as error:
        where = given.path or f"the log of {log.root}"
        raise RefoldError(f"the list of deleted rows in {where} is not valid: {error}") from None


def _positions(log: TableLog, database: Database, path: str) -> dict[str, Sequence[int]]:
    log.place_at(path, own := log.cache.scratch.new_path())
    call = syntax.call("read_parquet", syntax.exactly(own), {"hive_partitioning": False})
    with database.worker() as connection:
        return dict(connection.rows(f"SELECT file_path, list(pos) FROM {call} GROUP BY ALL"))


def _framed(data: bytes) -> Sequence[int]:
    length, body, checksum = data[:_WORD], data[_WORD:-_WORD], data[-_WORD:]
    if (int.from_bytes(length), int.from_bytes(checksum)) != (len(body), zlib.crc32(body)):
        raise ValueError("its length or its checksum is wrong")
    return _vector(body)


def _vector(data: bytes) -> Sequence[int]:
    from pyroaring import BitMap64

    if not data.startswith(_MAGIC):
        raise ValueError("it is no portable Roaring bitmap")
    return BitMap64.deserialize(data[len(_MAGIC) :]).to_array()


def _bits(positions: Sequence[int]) -> bytearray:
    if positions and not 0 <= min(positions) <= max(positions) < _MOST_ROWS:
        raise ValueError(f"a position is not from 0 up to {_MOST_ROWS:,}")
    bits = bytearray(max(positions, default=0) // 8 + 1)
    for position in positions:
        bits[position >> 3] |= 1 << (position & 7)
    return bits
