"""The types of Parquet files that disagree. A table's column takes the type that loses nothing."""

import re
from collections.abc import Callable, Mapping, Sequence

from refold.jobs.sql.formats.columns import family_of, is_integer
from refold.jobs.sql.formats.doubts import Doubt, Use

# A double holds every integer up to this, and every decimal of so many digits.
_EXACT, _EXACT_DIGITS = 2**53, 15

# By the path of a file, the type that it has for one column.
Types = Mapping[str, str]


def settled(
    name: str, types: Types, common: str, largest: Callable[[Sequence[str]], float]
) -> tuple[str, Doubt | None]:
    """`common` is DuckDB's type for them all. `largest` gives the greatest size of a value of the
    column among the files that have one of some types."""
    kinds = {*types.values()} - {'"NULL"'}
    if len(kinds) < 2:
        return common, None
    by_type = {kind: path for path, kind in reversed([*types.items()]) if kind in kinds}
    has = " and ".join(f"{kind} in {path}" for kind, path in by_type.items())
    start = f"the column {name} is {has}"
    if common == "VARCHAR" and any(map(family_of, kinds)):
        problem = "so it is text, which sorts by its characters. Cast it to a type first."
        return common, Doubt(Use.ORDERED, f"{start}, {problem}", spares_keys=True)
    if common not in ("FLOAT", "DOUBLE"):
        return common, None
    exact = [kind for kind in kinds if kind not in ("FLOAT", "DOUBLE")]
    scales = [int(m[1]) for kind in exact if (m := re.fullmatch(r"DECIMAL\(\d+,(\d+)\)", kind))]
    limit = 10.0 ** (_EXACT_DIGITS - max(scales)) if scales else _EXACT
    if not any(is_integer(kind) or scales for kind in exact) or largest(exact) < limit:
        return "DOUBLE", None
    problem = "and no type holds all its values exactly. Read the files apart, and cast each."
    return "DOUBLE", Doubt(Use.SHOWN, f"{start}, {problem}")
