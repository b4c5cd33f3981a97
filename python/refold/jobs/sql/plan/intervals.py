"""The queries that a sample can answer, and their select lists with the intervals added."""

from collections.abc import Mapping

from refold.errors import UsageError
from refold.jobs.sql.bind import expand
from refold.jobs.sql.bind.functions import Functions, Nature
from refold.jobs.sql.duck import syntax
from refold.jobs.sql.duck.connection import Connection
from refold.jobs.sql.duck.syntax import Tree, mentions
from refold.jobs.sql.plan.cutter import Cut
from refold.jobs.sql.plan.operators import PartialAggregate

COUNTS = {"count", "count_star", "count_if", "countif"}
AVERAGES = {"avg", "mean"}
_BOUNDED = {"sum", *COUNTS, *AVERAGES}
# With the arguments in which they are monotonic, so that they take an interval to an interval.
_MONOTONIC = {"round": (0,), "floor": (0,), "ceil": (0,), "/": (0,), "//": (0,)}
_MONOTONIC_IN_BOTH = {"+", "-", "*"}
ENDS = ("low", "high")


def refusal(what: str) -> UsageError:
    return UsageError(
        f"--sample cannot bound {what}.\n"
        "It estimates count, sum and avg over one file table, with or without GROUP BY."
    )


def require_bounded(query: Tree, functions: Functions, connection: Connection) -> None:
    """Refuses by name what can be named. Whether the rest can be cut is seen later."""
    for node in syntax.walk(query):
        name = syntax.function_name(node)
        if functions.nature(name) == Nature.AGGREGATE and (
            name not in _BOUNDED or node["distinct"]
        ):
            raise refusal(_spelt(node, connection))
        if syntax.is_a(node, "WINDOW"):
            raise refusal(_spelt(node, connection))
        if node.get("type") == "JOIN":
            raise refusal("a join")
        if len(node.get("group_sets", ())) > 1:
            raise refusal("ROLLUP, CUBE or GROUPING SETS")


def require_one_step(cut: Cut) -> None:
    stub = syntax.stub_of(cut.tree.get("from_table", {}), "r")
    if not stub or len(cut.steps) > 1 or len(cut.steps[stub].scans) > 1:
        raise refusal("a query that reads several tables, or groups in a subquery")
    if not isinstance(cut.steps[stub], PartialAggregate):
        raise refusal(
            "a query that does not aggregate each split's rows, as when it has no aggregate, or a "
            "subquery, the clock or random numbers among its conditions, groups or aggregates"
        )


def with_intervals(last: Tree, finals: Mapping[str, str], connection: Connection) -> str:
    """`last` is the query over a step's results, and `finals` has the stubs of its aggregates.

    The ends of an aggregate's interval are the stubs `STUB` with `l` or `h` in the place of `a`.
    """
    inner: Tree = syntax.copy(last)
    items, outer = inner["select_list"], []
    estimated = {one["alias"].lower() for one in items if _aggregates(one, finals)}
    for position, item in enumerate(last["select_list"], start=1):
        if mentions(item) & estimated:
            raise refusal(f"{item['alias']}, which builds on another column of the answer")
        name = item["alias"]
        outer.append(f"#{position} AS {syntax.identifier(name)}")
        if not (stubs := _aggregates(item, finals)):
            continue
        if len(stubs) > 1 or not _is_monotonic(item, stubs[0]):
            raise refusal(f"the expression {name}. Select its aggregates themselves")
        for end in ENDS:
            items.append(copy := syntax.copy(item) | {"alias": syntax.stub("e", len(items))})
            for node in syntax.walk(copy):
                if node.get("column_names") == stubs:
                    node["column_names"] = [end_of(stubs[0], end)]
        ends = f"#{len(items) - 1}, #{len(items)}"
        outer += (
            f"{pick}({ends}) AS {syntax.identifier(f'{name}_{end}')}"
            for pick, end in zip(("least", "greatest"), ENDS, strict=True)
        )
    if len(items) == len(last["select_list"]):
        raise refusal("a query whose select list has no aggregate")
    return f"SELECT {', '.join(outer)} FROM ({connection.render(inner)})"


def end_of(stub: str, end: str) -> str:
    return stub.replace(f"{syntax.RESERVED}a", f"{syntax.RESERVED}{end[0]}")


def _aggregates(item: Tree, finals: Mapping[str, str]) -> list[str]:
    names = (node.get("column_names", [""])[0] for node in syntax.walk(item))
    return [name for name in names if name in finals]


def _is_monotonic(node: Tree, stub: str) -> bool:
    if syntax.is_a(node, "COLUMN_REF"):
        return True
    if syntax.is_a(node, "CAST"):
        return "VARCHAR" not in str(node).upper() and _is_monotonic(node["child"], stub)
    name = syntax.function_name(node)
    allowed = (0, 1) if name in _MONOTONIC_IN_BOTH else _MONOTONIC.get(name, ())
    is_positional = name and not syntax.has_named_arguments(node)
    arguments = enumerate(syntax.arguments(node) if is_positional else ())
    holding = [(at, one) for at, one in arguments if _aggregates(one, {stub: ""})]
    return any(at in allowed and _is_monotonic(one, stub) for at, one in holding)


def _spelt(node: Tree, connection: Connection) -> str:
    return expand.sql_of(node, connection).replace(syntax.RESERVED, "")
