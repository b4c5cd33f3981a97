"""SQL for each group's estimates and 95% intervals.

Splits are clusters of rows, drawn without replacement. A total is what has been seen, plus the
drawn splits' total for each byte, times the bytes that are left: the ratio estimator, since splits
differ in size. An average is a ratio of two such totals, and is linearised.

The interval is Student's, and is widened on the side that Hall's correction for skew calls for.
"""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

_Z = 1.959964


class Measure(NamedTuple):
    """One aggregate. `total` and, for an average, `rows` are SQL on a partial result."""

    total: str
    rows: str | None
    # The type of the answer.
    kind: str
    is_count: bool = False


class Clusters(NamedTuple):
    """The sizes of the splits that a sample has drawn, and of what it has left."""

    # The bytes of each that was drawn, and of all that are left.
    drawn: Sequence[int]
    left: int
    # How many are left.
    more: int


def estimates(
    partials: str, keys: Sequence[str], measures: Mapping[str, Measure], clusters: Clusters
) -> str:
    """A subquery with a row for each group: its keys, and `NAME`, `NAME_low` and `NAME_high`.

    `partials` has a column `cluster`, the position among those drawn from 1 on, or NULL if cached.
    """

    def each(form: str) -> str:
        return "".join(", " + form.format(m=name) for name in measures)

    group = "".join(f"{key}, " for key in keys)
    over = f"OVER (PARTITION BY {', '.join(keys) or 'NULL'})"
    drawn = sum(clusters.drawn) or 1
    more, sizes = f"{clusters.left / drawn!r}::DOUBLE", [size / drawn for size in clusters.drawn]
    sums = "".join(
        f", sum({one.total}) AS {name}_exact, coalesce(sum({one.total})::DOUBLE, 0) AS {name}_y"
        f", coalesce(sum({one.rows or 0})::DOUBLE, 0) AS {name}_c"
        for name, one in measures.items()
    )
    moments = "".join(
        # A drawn split that lacks the group has a residual too.
        f", coalesce(sum(({name}_z - {name}_r * x) ^ {k}), 0) + (-any_value({name}_r)) ^ {k}"
        f" * greatest({sum(x**k for x in sizes)!r}::DOUBLE - coalesce(sum(x ^ {k}), 0), 0)"
        f" AS {name}_m{k}"
        for name in measures
        for k in (2, 3)
    )
    bounds = "".join(_bounds(name, one, clusters) for name, one in measures.items())
    return f"""(
        WITH clusters AS (
            SELECT {group}({sizes!r}::DOUBLE[])[cluster] AS x {sums}
            FROM {partials} GROUP BY {group}cluster
        ), weighed AS (
            SELECT *, CASE WHEN x IS NULL THEN 1 ELSE 1 + {more} END AS w FROM clusters
        ), ratios AS (
            SELECT * {each(f"sum(w * {{m}}_c) {over} AS {{m}}_rows")}
                     {each(f"sum(w * {{m}}_y) {over} / nullif({{m}}_rows, 0) AS {{m}}_mean")}
            FROM weighed
        ), linear AS (
            SELECT * {each("{m}_y - coalesce({m}_mean, 0) * {m}_c AS {m}_z")}
                     {each(f"coalesce(sum({{m}}_z) FILTER (x > 0) {over}, 0) AS {{m}}_r")}
            FROM ratios
        ), moments AS (
            SELECT {group}count(*) {moments}
                   {each("sum({m}_exact) AS {m}_seen, any_value({m}_r) * " + more + " AS {m}_rest")}
                   {each("any_value({m}_mean) AS {m}_average, any_value({m}_rows) AS {m}_weight")}
                   {each("count(*) FILTER (x > 0 AND ({m}_y != 0 OR {m}_c > 0)) AS {m}_splits")}
            FROM linear {f"GROUP BY {', '.join(keys)}" if keys else ""}
        )
        SELECT {group}NULL {bounds} FROM moments)"""


def _bounds(name: str, measure: Measure, clusters: Clusters) -> str:
    def value(change: str) -> str:
        if measure.rows:
            return f"{name}_average + ({change}) / {name}_weight"
        seen, rest = f"{name}_seen", f"{name}_rest + {change}"
        if measure.is_count:
            rest = f"greatest({rest}, 0)"
        return f"CAST({seen} + CAST({rest} AS {measure.kind}) AS {measure.kind})"

    low = high = value("0")
    if clusters.left:
        count, everything = len(clusters.drawn), clusters.left + sum(clusters.drawn)
        share = count / (count + clusters.more)
        scale = (1 + clusters.left / sum(clusters.drawn)) * (
            (1 - share) * count / (count - 1)
        ) ** 0.5
        error = f"{scale!r}::DOUBLE * sqrt({name}_m2)"
        # Splits that all agree show only that under 3 in `count` of the others differ.
        rest = f"{name}_rest"
        if measure.rows:
            rest = f"{name}_average * {name}_weight * {clusters.left / everything!r}::DOUBLE"
        floor = f"abs({rest}) * {3 / count / _Z!r}::DOUBLE"
        error = f"(CASE WHEN {error} > 1e-9 * abs({rest}) THEN {error} ELSE {floor} END)"
        skew = f"coalesce({name}_m3 / nullif({name}_m2, 0) ^ 1.5, 0)"
        skew = f"({skew} * {max(1 - 2 * share, 0) / (1 - share) ** 0.5 / 3!r}::DOUBLE)"
        t = _student(count - 1)
        # With fewer splits there is no spread to measure.
        is_bounded = f"{name}_splits >= {2 if measure.rows else 1} AND isfinite({name}_m2)"
        low, high = (
            f"CASE WHEN {is_bounded} THEN {value(f'{sign}{error} * greatest({t}, {hall})')} END"
            for sign, hall in (("-", _hall(t, skew)), ("", f"-({_hall(-t, skew)})"))
        )
    return f", {value('0')} AS {name}, {low} AS {name}_low, {high} AS {name}_high"


def _hall(quantile: float, skew: str) -> str:
    """The inverse of Hall's cubic, in a form that does not divide by the skew."""
    shifted = f"({quantile} - {skew} / 2)"
    root = f"cbrt(1 + 3 * {skew} * {shifted})"
    return f"3 * {shifted} / ({root} ^ 2 + {root} + 1)"


def _student(degrees: int) -> float:
    """The 97.5% quantile, by Fisher's expansion. From 9 degrees on it is right to three places."""
    first, second = (_Z**3 + _Z) / 4, (5 * _Z**5 + 16 * _Z**3 + 3 * _Z) / 96
    third = (3 * _Z**7 + 19 * _Z**5 + 17 * _Z**3 - 15 * _Z) / 384
    return round(_Z + first / degrees + second / degrees**2 + third / degrees**3, 6)
