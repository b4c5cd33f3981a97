"""Whether two Python values are the same answer, for `check`."""

import cmath
import reprlib
from collections.abc import Mapping
from typing import Any

from refold.errors import RefoldError

# Sums of floats depend on their order, those of single precision most.
_TOLERANCE, _SINGLE_TOLERANCE = 1e-9, 1e-4
_MISSING = type("Missing", (), {"__repr__": lambda _: "(missing)"})()


def require_same(ours: object, theirs: object, name: str, causes: str) -> None:
    """`causes` are what the job may wrongly depend on."""
    if found := _difference(ours, theirs, _TOLERANCE):
        place, mine, fresh = found
        raise RefoldError(
            f"the check found a difference in {name}{place}:\n"
            f"  this run:     {reprlib.repr(mine)}\n"
            f"  from scratch: {reprlib.repr(fresh)}\n"
            f"The job depends on {causes}, or on something that refold cannot see, such as the "
            "clock or the network."
        )


def is_same(ours: object, theirs: object) -> bool:
    return _difference(ours, theirs, _TOLERANCE) is None


def _difference(ours: Any, theirs: Any, tolerance: float) -> tuple[str, object, object] | None:
    if ours is theirs:
        return None
    if str(getattr(ours, "dtype", "")).lower() in ("float16", "float32", "complex64"):
        tolerance = _SINGLE_TOLERANCE
    ours, theirs = _plain(ours), _plain(theirs)
    if isinstance(ours, list | tuple) and isinstance(theirs, list | tuple):
        ours, theirs = dict(enumerate(ours)), dict(enumerate(theirs))
    if isinstance(ours, Mapping) and isinstance(theirs, Mapping):
        ours, theirs = _by_key(ours), _by_key(theirs)
        for key in ours | theirs:
            if found := _difference(ours.get(key, _MISSING), theirs.get(key, _MISSING), tolerance):
                return f"[{reprlib.repr(key)}]{found[0]}", *found[1:]
        return None
    if isinstance(ours, float | complex) and isinstance(theirs, float | complex):
        is_close = cmath.isclose(ours, theirs, rel_tol=tolerance, abs_tol=tolerance / 1000)
        is_same = is_close or (cmath.isnan(ours) and cmath.isnan(theirs))
    else:
        is_same = (ours == theirs) is True
    return None if is_same else ("", ours, theirs)


def _by_key(mapping: Mapping[Any, Any]) -> dict[object, object]:
    """NaN is no key that can be looked up."""
    return {"nan" if isinstance(k, float) and k != k else k: v for k, v in mapping.items()}


def _plain(value: Any) -> Any:
    """Tables, arrays and objects as lists and dicts. Groups may come in any order."""
    library = type(value).__module__.partition(".")[0]
    if library == "pandas" and hasattr(value, "columns"):
        return dict(value.items())
    if library == "pandas" and hasattr(value, "to_dict") and value.index.is_unique:
        return value.to_dict()
    if library == "polars":
        return sorted(value.rows(named=True), key=repr) if hasattr(value, "rows") else list(value)
    if hasattr(value, "tolist"):
        return value.tolist()
    equality: object = type(value).__eq__
    has_fields = hasattr(value, "__dataclass_fields__") or equality is object.__eq__
    if has_fields and not isinstance(value, type) and value is not _MISSING:
        state = value.__getstate__()
        return value if state is None else state
    return value
