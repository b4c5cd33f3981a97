"""From a split in Arrow's stream format to the table of the user's library."""

import functools
import importlib
from collections.abc import Callable
from typing import Any

from refold.errors import UsageError


def taking_arrow(function: Callable[[Any], Any], kind: str) -> Callable[[bytes], Any]:
    """`function` takes a table of that `kind`. The libraries go with it, into its fingerprint."""
    if kind not in _KINDS:
        raise UsageError(f"table must be 'arrow', 'pandas' or 'polars', not {kind!r}")
    convert, *names = _KINDS[kind]
    try:
        libraries = [*map(importlib.import_module, names)]
    except ModuleNotFoundError as error:
        raise UsageError(f"table={kind!r} needs {error.name}: pip install {error.name}") from None
    return functools.partial(_call, function, functools.partial(convert, *libraries))


def _call(function: Callable[[Any], Any], convert: Callable[[bytes], Any], data: bytes) -> Any:
    return function(convert(data))


def _arrow(pyarrow: Any, data: bytes) -> Any:
    return pyarrow.ipc.open_stream(data).read_all()


def _pandas(pyarrow: Any, pandas: Any, data: bytes) -> Any:
    """With NumPy's integers and booleans, a NULL would change a column's type in its split."""
    names = ["boolean", *(f"{sign}Int{bits}" for sign in ("", "U") for bits in (8, 16, 32, 64))]
    kinds = map(pandas.api.types.pandas_dtype, names)
    nullable = {pyarrow.from_numpy_dtype(kind.numpy_dtype): kind for kind in kinds}
    exact = {"types_mapper": nullable.get, "integer_object_nulls": True}
    return _arrow(pyarrow, data).to_pandas(date_as_object=False, **exact)


def _polars(polars: Any, data: bytes) -> Any:
    return polars.read_ipc_stream(data)


_KINDS: dict[str, tuple[Any, ...]] = {
    "arrow": (_arrow, "pyarrow"),
    "pandas": (_pandas, "pyarrow", "pandas"),
    "polars": (_polars, "polars"),
}
