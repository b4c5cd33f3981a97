"""One version of a table, as its log describes it in either format."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from refold.errors import RefoldError

# A deletion vector lies between its length and its checksum, which take so many bytes.
FRAME = 8


class LakeField(NamedTuple):
    """A column, or a part of one."""

    name: str
    # DuckDB's type; or `STRUCT`, `LIST` or `MAP`; or, after a `?`, one that is not supported.
    kind: str
    # A file has it under this id, or if it has no ids, under one of these names.
    id: int | None
    stored_names: Sequence[str]
    # A list has one, and a map has its key and its value.
    children: Sequence["LakeField"] = ()
    # The text of its value in files from before it was added.
    default: str | None = None

    @classmethod
    def revived(cls, fields: Any) -> "LakeField":
        *own, children, default = fields
        return cls._make([*own, [*map(cls.revived, children)], default])


class Deletes(NamedTuple):
    """A list of deleted rows. It never changes."""

    # `vector` or `positions`.
    form: str
    path: str
    # A vector starts at `offset`, with its frame. Without a path, it is `inline` in hex.
    offset: int = 0
    size: int = 0
    inline: str = ""
    # It holds for the data files up to this sequence number.
    sequence: int = 0


class LakeFile(NamedTuple):
    """A data file."""

    path: str
    size: int
    # By column, the texts of the values that all its rows have.
    partition: Mapping[str, str | None]
    sequence: int
    # How lists of deleted rows name it.
    spelt: str = ""
    vector: Deletes | None = None


class LakeState(NamedTuple):
    """A table's version. New files come last."""

    id: str
    fields: Sequence[LakeField]
    files: Sequence[LakeFile]
    # Those that name their data files themselves.
    deletes: Sequence[Deletes] = ()

    @classmethod
    def revived(cls, fields: Any) -> "LakeState":
        name, columns, files, deletes = fields
        own = [LakeFile._make([*rest, vector and Deletes(*vector)]) for *rest, vector in files]
        return cls(name, [*map(LakeField.revived, columns)], own, [*map(Deletes._make, deletes)])


def unsupported(table: str, feature: str) -> RefoldError:
    return RefoldError(f"{table} uses {feature}, which refold does not support")


def lacking_extra(function: str, extra: str) -> RefoldError:
    return RefoldError(f"{function} needs an extra: pip install 'refold[{extra}]'")


def blob_text(data: bytes) -> str:
    """As DuckDB casts it to a BLOB."""
    return "".join(f"\\x{byte:02X}" for byte in data)
