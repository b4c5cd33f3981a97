"""The plugin that makes dbt-duckdb's connection refold's, and keeps a report for each model."""

import threading
from collections.abc import Sequence

import duckdb
from dbt.adapters.duckdb.plugins import BasePlugin
from dbt.adapters.events.logging import AdapterLogger

from refold.jobs.sql.connect.connection import adopt
from refold.jobs.sql.connect.router import Setup
from refold.keywords import FileKeywords, keyword_options
from refold.report import stages
from refold.report.figures import Figures
from refold.report.progress import PythonWarnings
from refold.report.report import Report

_logger = AdapterLogger("refold")


class _Log(PythonWarnings):
    """A run's progress as dbt's log gets it."""

    def warn(self, message: str) -> None:
        _logger.warning("{}", message)


class _Model(threading.local):
    """The model that a thread is building. dbt opens a cursor for each."""

    report: Report | None = None
    # The reasons that the log has been given.
    told: Sequence[str] = ()


_model = _Model()


class Plugin(BasePlugin):  # type: ignore[misc]
    """It comes before the project's own plugins."""

    def configure_connection(self, conn: duckdb.DuckDBPyConnection) -> None:
        options = keyword_options("refold", FileKeywords, self.creds.refold or {}, dry_run=False)
        adopt(conn, Setup(options, lambda: _model.report))

    def configure_cursor(self, cursor: duckdb.DuckDBPyConnection) -> None:
        _model.report = Report(_Log())
        _model.report.forgo_reuse()


def figures() -> Figures | None:
    """Those of this thread's model so far, if it has come to any file."""
    found = _model.report and _model.report.figures()
    if not (found and found.input_bytes):
        return None
    if _model.told != (told := [*found.reasons, *stages.tree(found.stage_tree)]):
        _model.told = told
        _logger.debug("{}", "\n".join(told))
    return found
