"""The way from a data file's columns to its table's, which may have been added, renamed or widened.

That holds at every level of a nested column.
"""

from collections.abc import Sequence

from duckdb.sqltypes import DuckDBPyType

from refold import _core
from refold.errors import RefoldError
from refold.jobs.sql.duck import syntax
from refold.jobs.sql.duck.connection import TIMESTAMPTZ
from refold.jobs.sql.formats.lakes.state import LakeField, LakeState
from refold.jobs.sql.formats.parquet.contents import TableContents
from refold.jobs.sql.formats.parquet.files import FileSchema, ParquetFiles


class LakeContents(TableContents):
    """The files of one version of a table with a log."""

    has_log = True

    def __init__(self, files: ParquetFiles, state: LakeState) -> None:
        self._state, self._fields = state, {one.name: one for one in state.fields}
        stored = [one for one in state.fields if one.id is not None or one.stored_names]
        super().__init__(files, {one.name: type_of(one) for one in stored})
        # Iceberg's partitions are columns of the files, and count only in a file that lacks one.
        given = {name for one in state.files for name in one.partition} & self.columns.keys()
        self._standing_in = {
            (name, digest)
            for name in given
            for digest, schema in files.schemas.items()
            if _position(self._fields[name], schema.fields) is None
        }
        names = self._fields.keys() - self.columns.keys() | {n for n, _ in self._standing_in}
        self.partitions = {n: type_of(one) for n, one in self._fields.items() if n in names}

    def source_of(self, name: str) -> object:
        return self._fields[name]

    def value_of(self, name: str, schema: FileSchema) -> tuple[int | None, str] | None:
        field, path = self._fields[name], self.files.found[schema.example].path
        if not (_has_ids(schema.fields) or any(one.stored_names for one in self._state.fields)):
            raise RefoldError(f"{path} has no field ids, and its table has no name mapping")
        if unsupported_type(field):
            return None
        if (at := _position(field, schema.fields)) is None:
            is_default = field.default is not None and name not in self.partitions
            return (None, _absent(field)) if is_default else None
        stored = self.files.inference.database.type_named(schema.columns[at][1])
        try:
            return at, _converted(f"c{at}", field, schema.fields[at][2], stored, 0)
        except ValueError:
            problem = f"is {stored} in {path}, and {type_of(field)} in its table"
            raise RefoldError(f"the column {name} {problem}") from None

    def partition_of(self, index: int, name: str) -> str | None:
        if name in self.columns and (name, self.files.schema_of[index]) not in self._standing_in:
            return None
        return self._state.files[index].partition.get(name, self._fields[name].default)


def type_of(field: LakeField) -> str:
    inner = [*map(type_of, field.children)]
    match field.kind:
        case "STRUCT":
            names = (syntax.identifier(one.name) for one in field.children)
            return f"STRUCT({', '.join(map('{} {}'.format, names, inner))})"
        case "LIST":
            return f"{inner[0]}[]"
        case "MAP":
            return f"MAP({inner[0]}, {inner[1]})"
    return "INTEGER" if field.kind.startswith("?") else field.kind


def unsupported_type(field: LakeField) -> str | None:
    """The first one in it, if any."""
    if field.kind.startswith("?"):
        return field.kind[1:]
    return next(filter(None, map(unsupported_type, field.children)), None)


def _has_ids(stored: "Sequence[_core._Field]") -> bool:
    return any(own is not None for _, own, _ in stored)


def _position(field: LakeField, stored: "Sequence[_core._Field]") -> int | None:
    if field.id is not None and _has_ids(stored):
        return next((at for at, (_, own, _) in enumerate(stored) if own == field.id), None)
    names = [name for name, *_ in stored]
    exact = (at for at, name in enumerate(names) if name in field.stored_names)
    folded = {*map(str.lower, field.stored_names)} if field.id is None else ()
    return next(exact, next((at for at, name in enumerate(names) if name.lower() in folded), None))


def _absent(field: LakeField) -> str:
    return f"CAST({syntax.literal(field.default)} AS {type_of(field)})"


def _converted(
    value: str, field: LakeField, inner: "Sequence[_core._Field]", stored: DuckDBPyType, depth: int
) -> str:
    """`value` itself if nothing differs. Raises `ValueError` if the two are not nested alike."""
    if not field.children or stored.id == "null":
        return _cast(value, str(stored), type_of(field))
    if stored.id != field.kind.lower():
        raise ValueError(field.kind)
    names, types = zip(*stored.children, strict=True)
    item = f"x{depth}"

    def part(given: str, own: LakeField, at: int | None) -> str:
        if at is None:
            return _absent(own)
        return _converted(given, own, inner[at][2], types[at], depth + 1)

    if field.kind == "LIST":
        new = part(item, field.children[0], 0)
        return value if new == item else f"list_transform({value}, lambda {item}: {new})"
    if field.kind == "MAP":
        old = f"{item}['key']", f"{item}['value']"
        key, own = (part(old[at], field.children[at], at) for at in (0, 1))
        entries = f"list_transform(map_entries({value}), lambda {item}: row({key}, {own}))"
        return value if (key, own) == old else f"map_from_entries({entries})"
    parts = [f"struct_extract_at({value}, {at + 1})" for at in range(len(names))]
    places = [_position(one, inner) for one in field.children]
    found = {
        one.name: part("" if at is None else parts[at], one, at)
        for one, at in zip(field.children, places, strict=True)
    }
    if [*found.items()] == [*zip(names, parts, strict=True)]:
        return value
    fields = ", ".join(f"{syntax.identifier(name)} := {sql}" for name, sql in found.items())
    return f"CASE WHEN {value} IS NOT NULL THEN struct_pack({fields}) END"


def _cast(value: str, stored: str, wanted: str) -> str:
    """A timestamp is in UTC, whether or not its file says so, and a text is UTF-8."""
    if stored == wanted:
        return value
    if wanted == TIMESTAMPTZ and stored.startswith("TIMESTAMP"):
        return f"make_timestamptz(epoch_us({value}))"
    if stored == TIMESTAMPTZ and wanted.startswith("TIMESTAMP"):
        value = f"make_timestamp(epoch_us({value}))"
    by_pair = {("BLOB", "VARCHAR"): f"decode({value})", ("VARCHAR", "BLOB"): f"encode({value})"}
    return by_pair.get((stored, wanted), f"CAST({value} AS {wanted})")
