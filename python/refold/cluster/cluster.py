"""One run's use of a cluster: the way in for the rest of refold."""

import functools
from typing import TYPE_CHECKING

from refold.cache.store import Cache
from refold.cluster import secrets
from refold.engine.executor import Executor
from refold.report.report import Report

if TYPE_CHECKING:
    from refold.cluster.connection import ClusterConnection


class Cluster:
    """The cluster that the user has `given`. It is not reached until something needs it."""

    def __init__(self, given: object, cache_folder: str) -> None:
        self._given, self._cache_folder = given, cache_folder
        # The variables that the job's code names. None if it runs no code of the user's.
        self._named: set[str] | None = None

    @functools.cached_property
    def _connection(self) -> "ClusterConnection":
        from refold.cluster.connection import ClusterConnection

        return ClusterConnection(self._given, self._cache_folder)

    def executor(self, most: int | None, cache: Cache, report: Report) -> Executor:
        connection = self._connection  # It says if Dask is missing.
        from refold.cluster.executor import ClusterExecutor

        return ClusterExecutor(connection, most, cache, report, lambda: self._named)

    def withhold(self, named: set[str]) -> list[str]:
        """The variables that tasks do not get, of a job whose code has `named` some."""
        self._named = named.union(self._named or ())
        withheld = secrets.withheld(named)
        return [] if not withheld or self._connection.is_private else withheld
