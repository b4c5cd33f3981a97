"""dbt's adapter `refold`: dbt-duckdb, with a plugin that makes its connection one of refold's.

Once its profile is read, a project runs under dbt-duckdb's name and on its macros. So `target.type`
stays `duckdb`, and packages that ask for it give the same SQL.
"""

import dataclasses
from typing import Any

from dbt.adapters.base import AdapterPlugin
from dbt.adapters.duckdb import DuckDBAdapter, DuckDBConnectionManager, DuckDBCredentials
from dbt.adapters.duckdb.credentials import PluginConfig
from dbt.include import duckdb as macros

from dbt.adapters import duckdb
from dbt.adapters.refold.adapter import RefoldAdapter

_PLUGIN = f"{__name__}.reuse"


@dataclasses.dataclass
class RefoldCredentials(DuckDBCredentials):  # type: ignore[misc]
    """A profile of dbt-duckdb's, in which `refold` may have the keywords of `refold.connect`."""

    refold: dict[str, Any] | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        others = [one for one in vars(self)["plugins"] or () if one.module != _PLUGIN]
        self.plugins = [PluginConfig(_PLUGIN), *others]


class _Connections(DuckDBConnectionManager):  # type: ignore[misc]
    TYPE = "refold"


class _Adapter(DuckDBAdapter):  # type: ignore[misc]
    """dbt asks it only for its type."""

    ConnectionManager = _Connections


duckdb.Plugin.adapter = RefoldAdapter
Plugin = AdapterPlugin(_Adapter, RefoldCredentials, macros.PACKAGE_PATH, dependencies=["duckdb"])
