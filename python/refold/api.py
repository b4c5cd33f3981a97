"""The functions that `import refold` offers."""

import dataclasses
import itertools
import re
from collections.abc import Callable, Iterable, Mapping
from typing import TYPE_CHECKING, Any, Generic, TypeVar, Unpack

from refold.errors import UsageError
from refold.keywords import CodeKeywords, FileCodeKeywords, FileKeywords, keyword_options
from refold.options import Options, Paths, at_least, strings
from refold.report.figures import Figures
from refold.report.progress import PythonWarnings
from refold.report.report import Report
from refold.run.action import FrontEnd, R
from refold.run.driver import drive

if TYPE_CHECKING:
    import duckdb

T = TypeVar("T")


@dataclasses.dataclass(frozen=True)
class Outcome(Generic[T]):
    """A job's value, and the figures of its run."""

    value: T
    report: Figures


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


def fold(
    paths: Paths,
    map: Callable[[bytes], T],
    merge: Callable[[T, T], T],
    *,
    header: bool | int = False,
    dry_run: bool = False,
    **keywords: Unpack[FileCodeKeywords],
) -> Outcome[T]:
    """Map the splits of some files and merge the results, computing only what has changed.

    `paths` are files, folders or globs. `map` gets whole lines as bytes; with `header=True` it
    gets whole CSV records, after their file's header. `merge` joins the results of neighbouring
    splits, and must be associative. In a dry run the value is None.

    An exception in `map` or `merge` is raised here, with a note that names the split. Any other
    failure is a `RefoldError`. `docs/python.md` says more.
    """
    from refold.functions import failure
    from refold.jobs.fold.action import Fold, FoldRequest

    _require_functions(map=map, merge=merge)
    at_least(0, header or 0, "header")
    options = keyword_options("fold", FileCodeKeywords, keywords, dry_run)
    request = FoldRequest(strings(paths), map, merge, header).with_shipments()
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
    from refold.jobs.map.request import MapRequest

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
    try:
        re.compile(retry_matching or "")
    except re.error as error:
        raise UsageError(f"retry_matching is no regular expression: {error}") from None
    request = MapRequest((), COMMAND, key=key, max_new=max_new, retry_matching=retry_matching)
    call = ItemsCall.of(list(itertools.islice(items, limit)), function, batch_size, request)
    with failure.as_raised():
        return _outcome(MapItems, call, options, f"refold.map({_name(function)}, key={key!r})")


def _outcome(
    kind: type[FrontEnd[R, Any]], request: R, options: Options, title: str
) -> Outcome[Any]:
    report = Report(PythonWarnings(), title)
    return Outcome(drive(kind, request, options, report), report.frozen_figures())


def _name(function: object) -> str:
    return getattr(function, "__name__", type(function).__name__)


def _require_functions(**functions: object) -> None:
    for name, function in functions.items():
        if not callable(function):
            raise UsageError(f"{name} must be a function, not {type(function).__name__}")
