"""The functions that `import refold` offers."""

import dataclasses
import functools
import itertools
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Generic, Literal, TypeVar, Unpack

from refold.errors import UsageError
from refold.keywords import CodeKeywords, FileCodeKeywords, FileKeywords, keyword_options
from refold.options import Options, Paths, at_least, strings
from refold.report.figures import Figures
from refold.report.progress import python_progress
from refold.report.report import Report
from refold.run.action import FrontEnd, R
from refold.run.driver import drive

if TYPE_CHECKING:
    import duckdb

    from refold.jobs.sql.connect.connection import RefoldConnection

T = TypeVar("T")


@dataclasses.dataclass(frozen=True, repr=False)
class Outcome(Generic[T]):
    """A job's value, and the figures of its run."""

    value: T
    report: Figures

    def __repr__(self) -> str:
        return f"{self.value!r}".rstrip("\n") + f"\n{self.report!r}"


def sql(
    query: str,
    *,
    params: Mapping[str, object] | None = None,
    sample: float | str | None = None,
    seed: int | None = None,
    dry_run: bool = False,
    **keywords: Unpack[FileKeywords],
) -> "Outcome[duckdb.DuckDBPyRelation | None]":
    """Run DuckDB's SQL over files, and compute only what changed since last time.

    The value is the result of the last query, as a DuckDB relation; None if there is no query, or
    in a dry run. `params` are the values of `$name`. The other arguments are the options of
    `refold sql`. Raises `RefoldError` if the query or its input fails.
    """
    from refold.jobs.sql.action import SqlToRelation
    from refold.jobs.sql.duck.parameters import plain
    from refold.jobs.sql.request import SqlRequest, sample_share

    if not isinstance(params, Mapping | None):
        raise UsageError("params maps names to values, such as {'day': 3} for $day")
    options = keyword_options("sql", FileKeywords, keywords, dry_run)
    values = {name: plain(value, name) for name, value in (params or {}).items()}
    request = SqlRequest(query, values, sample=sample_share(sample, seed, options.check), seed=seed)
    return _outcome(SqlToRelation, request, options, f"refold.sql({query!r})")


def connect(
    database: str | os.PathLike[str] = ":memory:",
    read_only: bool = False,
    config: Mapping[str, Any] | None = None,
    **keywords: Unpack[FileKeywords],
) -> "RefoldConnection":
    """As `duckdb.connect`, but its statements compute only what changed in their files.

    The connection is a `DuckDBPyConnection`, whose `report` is that of its last statement. The
    other keywords are the options of `refold sql`. `docs/connect.md` says more.
    """
    from refold.jobs.sql.connect.connection import adopt
    from refold.jobs.sql.connect.router import Setup
    from refold.jobs.sql.duck.database import plain_connect

    setup = Setup(keyword_options("connect", FileKeywords, keywords, dry_run=False))
    connection = plain_connect(os.fspath(database), read_only, {**(config or {})})
    return adopt(connection, setup, is_new=database == ":memory:")


def fold(
    paths: Paths,
    map: Callable[[Any], T],
    merge: Callable[[T, T], T],
    *,
    header: bool | int = False,
    table: Literal["arrow", "pandas", "polars"] | None = None,
    columns: Sequence[str] | None = None,
    read: Mapping[str, object] | None = None,
    dry_run: bool = False,
    **keywords: Unpack[FileCodeKeywords],
) -> Outcome[T]:
    """Map the splits of some files and merge the results, computing only what has changed.

    `paths` are files, folders or globs. `map` gets whole lines as bytes; with `header=True` it
    gets whole CSV records, after their file's header. With `table` it gets that library's table of
    some rows, with the types of the whole input; `columns` picks some, and `read` has the options
    of SQL's reader. `merge` joins the results of neighbouring splits, and must be associative. In a
    dry run the value is None.

    An exception in `map` or `merge` is raised here, with a note that names the split. Any other
    failure is a `RefoldError`. `docs/python.md` says more.
    """
    from refold.functions import failure
    from refold.jobs.fold.action import Fold, FoldRequest
    from refold.jobs.fold.input import LineInput

    _require_functions(map=map, merge=merge)
    at_least(0, header or 0, "header")
    options = keyword_options("fold", FileCodeKeywords, keywords, dry_run)
    patterns = strings(paths)
    opened: Any = functools.partial(LineInput, header=header)
    if table is not None:
        from refold.jobs.sql.typed_input import TableChoice, TypedInput

        opened = functools.partial(
            TypedInput, choice=TableChoice.of(patterns, header, columns, read)
        )
    elif columns is not None or read is not None:
        raise UsageError(
            "columns and read describe a table. Add table='pandas', 'polars' or 'arrow'."
        )
    request = FoldRequest(patterns, map, merge, header, table, opened).with_shipments()
    with failure.as_raised():
        return _outcome(Fold, request, options, f"refold.fold({[*request.patterns]}, {_name(map)})")


def map(
    items: Iterable[Any],
    function: Callable[[list[Any]], Iterable[T]],
    *,
    key: str | None = None,
    batch_size: int = 64,
    max_new: int | None = None,
    limit: int | None = None,
    retry_matching: str | None = None,
    yes: bool = False,
    dry_run: bool = False,
    **keywords: Unpack[CodeKeywords],
) -> Outcome[list[T]]:
    """One answer for each item, in order. Only items never seen before reach the function.

    `function` gets a list of up to `batch_size` distinct items, and returns as many answers. Under
    a `key` the answers are kept as data, whatever happens to the function's code. With more than
    `max_new` new items the function is not called at all. In a dry run the value is None.

    An exception in the function is raised here, and the batches that had finished are kept. Any
    other failure is a `RefoldError`. `docs/python.md` says more.
    """
    from refold.functions import failure
    from refold.jobs.map.items.action import COMMAND, ItemsCall, MapItems
    from refold.jobs.map.request import MapRequest, check_retry_pattern

    _require_functions(function=function)
    options = keyword_options("map", CodeKeywords, keywords, dry_run)
    at_least(1, batch_size, "batch_size")
    for name, most in {"max_new": max_new, "limit": limit}.items():
        if most is not None:
            at_least(0, most, name)
    if isinstance(items, str | bytes | Mapping) or hasattr(items, "columns"):
        raise UsageError(
            f"items must be a list, a Series or another iterable, not a {type(items).__name__}.\n"
            "Of a table, give one column, or a list of its rows."
        )
    if key is not None and not (isinstance(key, str) and key):
        raise UsageError(f"key must be a name, such as 'labels-v1', not {key!r}")
    if key and (options.check or options.refresh) and not (yes or dry_run):
        raise UsageError("under a key, check and refresh pay for every item again. Add yes=True.")
    check_retry_pattern(retry_matching, "retry_matching")
    request = MapRequest((), COMMAND, key=key, max_new=max_new, retry_matching=retry_matching)
    call = ItemsCall.of(list(itertools.islice(items, limit)), function, batch_size, request)
    with failure.as_raised():
        return _outcome(MapItems, call, options, f"refold.map({_name(function)}, key={key!r})")


def _outcome(
    kind: type[FrontEnd[R, Any]], request: R, options: Options, title: str
) -> Outcome[Any]:
    with python_progress() as progress:
        value = drive(kind, request, options, report := Report(progress, title))
    return Outcome(value, report.frozen_figures())


def _name(function: object) -> str:
    return getattr(function, "__name__", type(function).__name__)


def _require_functions(**functions: object) -> None:
    for name, function in functions.items():
        if not callable(function):
            raise UsageError(f"{name} must be a function, not {type(function).__name__}")
