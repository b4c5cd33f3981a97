"""dbt-duckdb's adapter, with two changes under a profile of refold's.

A model's line in the log says what was reused. And a table replaces its predecessor directly, where
dbt would build it under another name and rename both: only so can refold patch the old one.
"""

import re
import threading
from typing import Any

from dbt.adapters.base.meta import available
from dbt.adapters.duckdb import DuckDBAdapter

from dbt.adapters.refold import reuse
from refold.report.closing import closing_line

_PLAIN_TABLE = """
    SELECT count(*) FROM duckdb_databases()
    WHERE lower(database_name) = lower($1) AND type = 'duckdb' AND NOT EXISTS (
        FROM duckdb_tables() WHERE lower(table_name) = lower($2) AND index_count > 0)"""


class _Building(threading.local):
    """The table that a thread's model is to make, and whether it stands in its place already."""

    relation: Any = None
    is_replaced = False


class RefoldAdapter(DuckDBAdapter):  # type: ignore[misc]
    """Under any other profile it is dbt-duckdb's."""

    _building = _Building()

    def pre_model_hook(self, config: Any) -> Any:
        is_ours = hasattr(self.config.credentials, "refold") and self._is_plain_table(config)
        self._building.relation = is_ours and self.Relation.create_from(self.config, config.model)
        self._building.is_replaced = False
        return super().pre_model_hook(config)

    def post_model_hook(self, config: Any, context: Any) -> None:
        self._building.relation = None
        super().post_model_hook(config, context)

    @available  # type: ignore[untyped-decorator]
    def execute(self, sql: str, *given: Any, **named: Any) -> Any:
        response, table = super().execute(self._replacing(sql), *given, **named)
        if hasattr(self.config.credentials, "refold") and (figures := reuse.figures()):
            response._message += f", {closing_line(figures)}"
        return response, table

    def rename_relation(self, from_relation: Any, to_relation: Any) -> None:
        building = self._building
        own = building.is_replaced and building.relation and building.relation.render().lower()
        if own in (one.render().lower() for one in (from_relation, to_relation)):
            self.cache_renamed(from_relation, to_relation)
            building.is_replaced = own != to_relation.render().lower()
        else:
            super().rename_relation(from_relation, to_relation)

    def _is_plain_table(self, config: Any) -> bool:
        """A project may have a materialization of its own under that name."""
        if not hasattr(config, "model") or config.get("materialized") != "table":
            return False
        find = self.get_macro_resolver().find_materialization_macro_by_name
        return bool(find(self.config.project_name, "table", "duckdb").package_name == "dbt_duckdb")

    def _replacing(self, sql: str) -> str:
        if not (table := self._building.relation):
            return sql
        other = table.incorporate(path={"identifier": f"{table.identifier}__dbt_tmp"}).render()
        create = re.search(rf"create\s+table\s+{re.escape(other)}\s+as \(", sql)
        if not (create and sql.count(other) == 1):
            return sql
        old = self.get_relation(table.database, table.schema, table.identifier)
        _, cursor = self.connections.add_query(
            _PLAIN_TABLE, False, [table.database, table.identifier]
        )
        if not cursor.fetchall()[0][0] or (
            old and not (old.is_table and old.identifier == table.identifier)
        ):
            return sql
        self._building.is_replaced = True
        return f"{sql[: create.start()]}create or replace table {table} as ({sql[create.end() :]}"
