"""The functions that `import refold` offers."""

import dataclasses
import os
import warnings
from collections.abc import Mapping
from typing import TYPE_CHECKING, Generic, TypeVar

from refold.engine.report import Report
from refold.errors import UsageError
from refold.jobs.sql.request import Request
from refold.options import Options

if TYPE_CHECKING:
    import duckdb

T = TypeVar("T")


@dataclasses.dataclass(frozen=True)
class Figures:
    """What a run did. `docs/options.md` describes each field."""

    input_bytes: int
    scanned_bytes: int
    computed_bytes: int
    tasks_run: int
    tasks_reused: int
    merges_run: int
    incremental: bool
    reasons: list[str]
    seconds: float
    seconds_from_scratch: float
    warnings: list[str]
    notes: list[str]
    files_left: list[str]
    plan: list[str]
    would_run_tasks: int
    would_compute_bytes: int


@dataclasses.dataclass(frozen=True)
class Outcome(Generic[T]):
    value: T
    report: Figures


def sql(
    query: str,
    *,
    params: Mapping[str, object] | None = None,
    cache_dir: str | os.PathLike[str] | None = None,
    jobs: int | None = None,
    append_only: bool = False,
    complete_lines: bool = False,
    check: bool = False,
    refresh: bool = False,
    dry_run: bool = False,
    split_size: int | None = None,
) -> "Outcome[duckdb.DuckDBPyRelation | None]":
    """Run DuckDB's SQL over files, and compute only what changed since last time.

    The value is the result of the last query, as a DuckDB relation; None if there is no query, or
    in a dry run. `params` are the values of `$name`. The other arguments are the options of
    `refold sql`. Raises `RefoldError` if the query or its input fails.
    """
    from refold.jobs.sql.compute import to_relation

    for name, number in (("jobs", jobs), ("split_size", split_size)):
        if number is not None and number < 1:
            raise UsageError(f"{name} must be at least 1, not {number}")
    if not isinstance(params, Mapping | None):
        raise UsageError("params maps names to values, such as {'day': 3} for $day")
    folder = None if cache_dir is None else os.fspath(cache_dir)
    flags = append_only, complete_lines, check, refresh, dry_run
    options = Options(folder, jobs, *flags, split_size=split_size)
    report = Report(_Unwatched(), f"refold.sql({query!r})")
    value = to_relation(Request(query, dict(params or {})), options, report)
    report.stop_clock()
    for warning in report.warnings:
        warnings.warn(warning, stacklevel=2)
    figures = {field.name: getattr(report, field.name) for field in dataclasses.fields(Figures)}
    return Outcome(value, Figures(**figures))


class _Unwatched:
    def begin(self, size: int | None) -> None: ...

    def advance(self, size: int) -> None: ...

    def warn(self, message: str) -> None: ...

    def relay(self, output: bytes) -> None: ...
