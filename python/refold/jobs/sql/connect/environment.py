"""How the host differs from a new DuckDB: its settings, and the functions that it has gained."""

import functools
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import duckdb

from refold.jobs.sql.connect.host import Host
from refold.jobs.sql.duck import settings, syntax
from refold.jobs.sql.duck.connection import Connection, settings_of
from refold.jobs.sql.duck.database import plain_connect

# These bear only on what the host itself stores, finds by name or reads.
_HOSTS_OWN = {
    *("access_mode", "schema", "search_path", "custom_user_agent", "duckdb_api"),
    *("python_enable_replacements", "python_scan_all_frames", "pandas_analyze_sample"),
    *("storage_compatibility_version", "default_block_size", "enable_external_file_cache"),
    *("allow_unsigned_extensions", "allow_community_extensions", "disabled_optimizers"),
}
_MOVE_FILES = {"file_search_path", "home_directory"}
_OVERLOADS = "SELECT lower(function_name), count(*) FROM duckdb_functions() GROUP BY ALL"
_MACROS = """
    SELECT function_name, function_type, parameters, parameter_types, macro_definition
    FROM duckdb_functions() WHERE NOT internal AND function_type LIKE '%macro'"""


class Settings(NamedTuple):
    """The host's settings that differ from DuckDB's defaults, with their values."""

    changed: Mapping[str, str]
    # Whether a path means to the host what it means to refold, and may be read.
    finds_files_alike: bool
    has_own_s3: bool

    @classmethod
    def of(cls, host: Host) -> "Settings":
        now, (defaults, _) = settings_of(host), _of_a_new_database()
        changed = {
            name: now[name] for name in defaults if now.get(name, defaults[name]) != defaults[name]
        }
        try:
            host.bind("FROM glob('/dev/null')")
        except duckdb.PermissionException:
            return cls(changed, False, False)
        keys = now.get("s3_access_key_id") or now.get("s3_endpoint")
        secrets = "FROM duckdb_secrets() WHERE type = 's3'"
        return cls(changed, not _MOVE_FILES & changed.keys(), bool(keys or host.rows(secrets)))

    @property
    def threads(self) -> int | None:
        return int(self.changed["threads"]) if "threads" in self.changed else None

    @property
    def unknown(self) -> list[str]:
        """Under these, only the host may compute."""
        return settings.unknown(self.changed.keys() - _HOSTS_OWN)

    def statements(self) -> Iterator[str]:
        """They give another database the same."""
        for name, value in sorted(self.changed.items()):
            if name == "memory_limit" or (settings.is_followed(name) and name not in _HOSTS_OWN):
                yield f"SET {syntax.identifier(name)} = {syntax.literal(value)}"


class OwnFunctions(NamedTuple):
    """The host's macros, Python functions and extensions' functions."""

    # All their names, in lower case, and those that a built-in function has too.
    names: set[str]
    overloaded: set[str]
    # By name, the statement that defines a macro, or None if the catalog does not tell all of it.
    macros: Mapping[str, str | None]

    @classmethod
    def of(cls, host: Host) -> "OwnFunctions":
        built_in, counts = _of_a_new_database()[1], dict(host.rows(_OVERLOADS))
        names = {name for name, count in counts.items() if built_in.get(name) != count}
        macros = {
            name.lower(): _definition(name, *rest) if counts[name.lower()] == 1 else None
            for name, *rest in (host.rows(_MACROS) if names else ())
        }
        return cls(names, names & built_in.keys(), macros)


def _definition(
    name: str, kind: str, parameters: Sequence[str], types: Sequence[str | None], body: str
) -> str | None:
    """A macro's CREATE statement. It lacks defaults, so a call that needs one does not bind."""
    listed, table = ", ".join(map(syntax.identifier, parameters)), "TABLE " * (kind != "macro")
    return (
        None if any(types) else f"CREATE MACRO {syntax.identifier(name)}({listed}) AS {table}{body}"
    )


@functools.cache
def _of_a_new_database() -> tuple[dict[str, str], dict[str, int]]:
    """Its settings, and how many functions it has of each name."""
    with plain_connect() as raw:
        connection = Connection(raw, {}, {})
        return settings_of(connection), dict(connection.rows(_OVERLOADS))
