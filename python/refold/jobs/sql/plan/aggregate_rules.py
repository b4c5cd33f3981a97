"""The delta rule of each aggregate: what a group keeps for it, and how rows are taken out of that.

A group's stored row, and its rows from the added and the removed rows, are stacked, with 0, 1 and
-1 as their `side`. A rule first gathers those, and then works out the group's new row. Where that
could be wrong it has a *doubt*, and the group is computed again from all its rows.
"""

import re
from collections.abc import Mapping, Sequence
from typing import NamedTuple

_LEAST = {"min", "bool_and", "arg_min", "argmin", "min_by"}
_GREATEST = {"max", "bool_or", "arg_max", "argmax", "max_by"}
_SUMS = {"sum", "fsum", "kahan_sum", "sumkahan", "count_if", "countif"}
_MOMENTS = "STRUCT(count UBIGINT, mean DOUBLE, dsquared DOUBLE)"

# Adding and subtracting this rounds a value to a multiple of `_GRID`. Sums of such multiples are
# exact, for as long as all their sizes come to less than `_EXACT_UP_TO`.
_ROUNDER, _GRID, _EXACT_UP_TO = (f"{one!r}::DOUBLE" for one in (1.5 * 2**32, 2.0**-20, 2.0**32))
# Each night's own rounding counts as if this share of the values had been removed.
_NIGHT = 1 / 16
# A float's rounding error may be so many times that of a run from scratch.
_MOST_WEAR = 8


class AggregateRule(NamedTuple):
    """One aggregate's rule, as templates of SQL.

    `@name` is a column of its state and `@NAME` a gathered value. Each gets the aggregate's prefix.
    """

    # By column: the aggregate over some rows of the table that gives it.
    of_rows: Mapping[str, str]
    # By name: aggregates over a group's stacked rows.
    gathered: Mapping[str, str]
    # By column: its new value, from what was gathered.
    combined: Mapping[str, str]
    # The step's own partial aggregate, from the new values.
    partial: str
    doubt: str = "false"


def rule_for(name: str, values: Sequence[str], kind: str, model: str) -> AggregateRule | None:
    """For the aggregate `name` of some `values`, which are NULL in the rows that it leaves out.

    Its partial aggregate has the type `kind`, and `model` is SQL for a value of that type.
    """
    fields = dict(re.findall(r"\('(\w+)', (\w+)\)", kind))
    if name in ("count", "count_star"):
        return AggregateRule({"n": f"count({values[0]})"}, {"N": _net("@n")}, {"n": "@N"}, "@n")
    if name in _SUMS and kind == "DOUBLE":
        return _float_sum(values[0], "CASE WHEN @n > 0 THEN {} END")
    if name in _SUMS and re.match("HUGEINT|DECIMAL", kind):
        return _exact_sum(values[0], f"{name}({values[0]})", "CASE WHEN @n > 0 THEN @total END")
    if name in _LEAST | _GREATEST:
        return _extreme(name, values)
    if name in ("avg", "mean", "favg") and fields.get("value") == "DOUBLE":
        state = "struct_pack(count := @n, value := {}" + ", err := 0" * ("err" in fields) + ")"
        return _float_sum(values[0], f"cast_to_type({state}, {model})")
    if name in ("avg", "mean") and fields.get("value") in ("BIGINT", "HUGEINT"):
        state = f"CAST(avg({values[0]}) EXPORT_STATE AS STRUCT(count UBIGINT, value HUGEINT))"
        partial = f"cast_to_type(struct_pack(count := @n, value := @total), {model})"
        return _exact_sum(values[0], f"({state}).value", partial)
    if [*fields] == ["count", "mean", "dsquared"]:
        return _variance(values[0], model)
    return None


def _net(column: str) -> str:
    return f"coalesce(sum(CASE WHEN side < 0 THEN -{column} ELSE {column} END), 0)"


def _only(side: str, column: str) -> str:
    return f"CASE WHEN side {side} THEN {column} END"


def _exact_sum(value: str, total: str, partial: str) -> AggregateRule:
    return AggregateRule(
        {"n": f"count({value})", "total": total},
        {"N": _net("@n"), "T": _net("@total")},
        {"n": "@N", "total": "@T"},
        partial,
    )


def _float_sum(value: str, partial: str) -> AggregateRule:
    """Each value is parted into a `high` part, whose sums are exact, and a tiny `low` one.

    `wear` is the size of all that has been rounded and then taken out. It must stay within a few
    times the `mass`, the size of the values that are left, which bounds the error from scratch.
    """
    value = f"CAST({value} AS DOUBLE)"
    high = f"(({value} + {_ROUNDER}) - {_ROUNDER})"

    def rounded(mass: str, count: str) -> str:
        return (
            f"CASE WHEN @P < {_EXACT_UP_TO} THEN least({mass}, {count} * {_GRID}) ELSE {mass} END"
        )

    night = f"{rounded('@P', '(@N + @G)')} * {_NIGHT} + @P * {2.0**-40}::DOUBLE"
    wear = f"(@W + {night} + {rounded('@R', '@G')})"
    new = {"high": "@H", "low": "@L", "mass": "@P - @R", "wear": wear}
    return AggregateRule(
        {
            "n": f"count({value})",
            "high": f"sum({high})",
            "low": f"sum({value} - {high})",
            "mass": f"sum(abs({value}))",
            "wear": "0::DOUBLE",
        },
        {
            "N": _net("@n"),
            "G": f"coalesce(sum({_only('< 0', '@n')}), 0)",
            "H": _net("@high"),
            "L": _net("@low"),
            "P": f"coalesce(sum({_only('>= 0', '@mass')}), 0)",
            "R": f"coalesce(sum({_only('< 0', '@mass')}), 0)",
            "W": "sum(@wear)",
        },
        {"n": "@N"}
        | {name: f"CASE WHEN @N > 0 THEN {one} ELSE 0 END" for name, one in new.items()},
        partial.replace("{}", "CASE WHEN isfinite(@high) THEN @high + @low ELSE @high END"),
        f"@G > 0 AND @N > 0 AND NOT (isfinite(@P) AND @wear <= {_MOST_WEAR} * @mass)",
    )


def _variance(value: str, model: str) -> AggregateRule:
    """Chan's formula for two runs of values, solved for one of them.

    `wear` is the factor by which taking values out has magnified the rounding so far.
    """
    state = "cast_to_type(@moments, (SELECT var_pop(0::DOUBLE) EXPORT_STATE))"
    left, gap = "(@P.count::DOUBLE - @R.count)", "(@P.mean - @R.mean)"
    squares = f"(@P.dsquared - @R.dsquared - {gap} * {gap} * @P.count / {left} * @R.count)"
    rest = f"count := {left}, mean := @P.mean + {gap} * @R.count / {left}, dsquared := {squares}"
    none = "struct_pack(count := 0, mean := 0, dsquared := 0)"
    shrunk = f"CASE WHEN @P.dsquared = 0 THEN 1 ELSE @P.dsquared / greatest({squares}, 0) END"
    cases = "CASE WHEN coalesce(@R.count, 0) = 0 THEN {} WHEN " + left + " = 0 THEN {} ELSE {} END"
    return AggregateRule(
        {"moments": f"CAST(var_pop({value}) EXPORT_STATE AS {_MOMENTS})", "wear": "0::DOUBLE"},
        {
            "P": f"CAST(combine_aggr({state}) FILTER (side >= 0) AS {_MOMENTS})",
            "R": f"CAST(combine_aggr({state}) FILTER (side < 0) AS {_MOMENTS})",
            "W": "sum(@wear)",
        },
        {
            "moments": cases.format(
                "@P", f"{none}::{_MOMENTS}", f"struct_pack({rest})::{_MOMENTS}"
            ),
            "wear": cases.format("@W", 0, f"(@W + {2 * _NIGHT}) * {shrunk} * @P.count / {left}"),
        },
        f"cast_to_type(@moments, {model})",
        f"(@wear <= {_MOST_WEAR}) IS NOT TRUE",
    )


def _extreme(name: str, values: Sequence[str]) -> AggregateRule:
    """The rule for `min` and its kin, in doubt if the best value went and none as good came."""
    best, as_good = ("min", "<=") if name in _LEAST else ("max", ">=")
    sides = {"K": ">= 0", "O": "= 0", "A": "> 0", "R": "< 0"}
    gathered = {own: f"{best}({_only(side, '@best')})" for own, side in sides.items()}
    is_replaced = f"(@A {as_good} @O OR @O IS NULL) IS TRUE"
    doubt = f"@R IS NOT NULL AND (@R {as_good} @O) IS NOT FALSE AND NOT {is_replaced}"
    if len(values) == 1:
        return AggregateRule(
            {"best": f"{name}({values[0]})"}, gathered, {"best": "@K"}, "@best", doubt
        )
    value, by = values
    chosen = {own: f"{name}(@value, {_only(sides[own[0]], '@best')})" for own in ("AV", "OV")}
    return AggregateRule(
        {"best": f"{best}({by}) FILTER ({value} IS NOT NULL)", "value": f"{name}({value}, {by})"},
        gathered | chosen,
        {"best": "@K", "value": f"CASE WHEN {is_replaced} THEN @AV ELSE @OV END"},
        "@value",
        doubt,
    )
