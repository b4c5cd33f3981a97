"""Brings the host's table up to date in place, where `CREATE OR REPLACE` would write it all."""

from typing import NamedTuple

from refold.jobs.sql.bind import effects, names
from refold.jobs.sql.bind.names import FullName
from refold.jobs.sql.connect.checksums import told_apart
from refold.jobs.sql.connect.host import Host
from refold.jobs.sql.duck import statements

# A table is written anew if a patch would leave more than this share of its room to deleted rows.
_MOST_DEAD = 0.2
_THIS = "database_name = $1 AND schema_name = $2 AND table_name = $3"
_BARE = f"""
    SELECT sql, estimated_size FROM duckdb_tables()
    WHERE {_THIS} AND index_count = 0 AND comment IS NULL
      AND database_name IN (SELECT database_name FROM duckdb_databases() WHERE type = 'duckdb')
      AND NOT EXISTS (FROM duckdb_columns() WHERE {_THIS} AND comment IS NOT NULL)
      AND NOT EXISTS (FROM duckdb_triggers() WHERE {_THIS})"""


class TablePatch(NamedTuple):
    """The host's queries for the rows that go and those that come, if any."""

    table: FullName
    removed: str | None = None
    added: str | None = None

    def apply(self, host: Host) -> None:
        table = names.spelt(self.table)
        if self.removed:
            values = told_apart(host.describe(f"FROM {table}"))
            # Hashes find the few rows that are then compared. A row may be there several times.
            host.rows(f"""
                DELETE FROM {table} WHERE rowid IN (
                    SELECT place FROM (
                        SELECT rowid, row({values}) FROM {table}
                        WHERE hash({values}) IN (SELECT hash({values}) FROM ({self.removed}))
                    ) AS stored(place, key) JOIN (
                        SELECT row({values}), count(*) FROM ({self.removed}) GROUP BY 1
                    ) AS gone(key, times) ON stored.key IS NOT DISTINCT FROM gone.key
                    QUALIFY row_number() OVER (PARTITION BY stored.key) <= times
                )""")
        if self.added:
            host.rows(f"INSERT INTO {table} {self.added}")


def may_stay(host: Host, table: FullName, rows: int, added: int) -> bool:
    """Whether it is as bare as a new table, and has room for a patch that leaves these `rows`."""
    for definition, room in host.rows(_BARE, *table):
        is_bare = not effects.has_constraints(statements.split(host.parser, definition)[0])
        return is_bare and room + added - rows <= _MOST_DEAD * (room + added)
    return False
