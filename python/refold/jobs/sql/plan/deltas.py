"""Delta rules: how a step's result follows from its last one, and from the rows added and removed.

Each rule has a *state*, whose first columns are the step's own, so that it serves as its result.
"""

import dataclasses
from typing import NamedTuple

import duckdb

from refold.jobs.sql.duck import syntax
from refold.jobs.sql.duck.connection import Columns, Connection
from refold.jobs.sql.duck.syntax import RESERVED, Tree
from refold.jobs.sql.formats.text_reader import PLACE, with_place
from refold.jobs.sql.plan import demand
from refold.jobs.sql.plan.group_state import DOUBT, GroupState
from refold.jobs.sql.plan.operators import Operator, PartialAggregate, Rows, TopRows

# In a rule's SQL, these stand for its last state, and for its query's rows over the delta.
OLD, ADDED, REMOVED = (syntax.stub("d", number) for number in range(3))
# The column that tells whether a top row is new.
IS_NEW = f"{RESERVED}new"
_INPUT = syntax.stub("d", 3)
# Beyond twice as many top rows as are wanted, so many are kept, so that some may be removed.
_SPARE_ROWS = 64


class RowsRule(NamedTuple):
    """The rule for filters and projections. Its state has each row with its source's place."""

    query: Operator


class TopRule(NamedTuple):
    """The rule for `ORDER BY` with `LIMIT`. Its state has top rows, and needs `wanted` of them."""

    query: Operator
    # The same without its limit.
    unlimited: Operator
    # The next state, if the last one had all rows, and if it may have lacked some.
    from_all: str
    from_some: str
    wanted: int
    kept: int


class GroupsRule(NamedTuple):
    """The rule for `GROUP BY`. Its state has a row for each group."""

    query: Operator
    # The same for the groups that `OLD` has in doubt.
    doubted: Operator
    columns: Columns
    # The next state, and the last one without the groups in doubt.
    combined: str
    trusted: str


DeltaRule = RowsRule | TopRule | GroupsRule


def rule_of(step: Operator, connection: Connection) -> DeltaRule | None:
    scans = {own: scan._replace(window=None) for own, scan in step.scans.items()}
    step = dataclasses.replace(step, scans=scans)
    try:
        if type(step) is Rows:
            return _rows_rule(step, connection)
        if type(step) is TopRows:
            return _top_rule(step, connection)
        return _groups_rule(step, connection) if type(step) is PartialAggregate else None
    except duckdb.BinderException:
        return None


def _rows_rule(step: Operator, connection: Connection) -> RowsRule | None:
    if not _pass_place(tree := syntax.copy(step.tree)):
        return None
    scans = {
        stub: scan._replace(table=with_place(scan.table), columns=[*scan.columns, PLACE])
        for stub, scan in step.scans.items()
    }
    query = Rows(tree, connection.render(tree), [*step.columns, (PLACE, "BIGINT")], scans)
    *own, last = connection.describe(query.over_nothing())
    is_alike = [kind for _, kind in own] == [kind for _, kind in step.columns]
    return RowsRule(query) if is_alike and last == (PLACE, "BIGINT") else None


def _pass_place(query: Tree) -> bool:
    """Give a stretch one more column. Gives whether nothing else in it would see that."""
    if query["type"] == "SET_OPERATION_NODE":
        return all(map(_pass_place, query["children"]))
    source = query["from_table"]
    if demand.of_source(query, source, frozenset(), frozenset()) is None:
        return False
    for item in query["select_list"]:
        if syntax.is_a(item, "STAR") and item["relation_name"].lower() in (
            "",
            source["alias"].lower(),
        ):
            item["exclude_list"] = [*item["exclude_list"], PLACE]
    query["select_list"].append(syntax.column(PLACE))
    return source["type"] != "SUBQUERY" or _pass_place(source["subquery"]["node"])


def _top_rule(step: Operator, connection: Connection) -> TopRule | None:
    *ordering, limit = step.tree["modifiers"]
    if not ordering:
        return None
    wanted = syntax.integer(limit["limit"]) or 0
    kept = 2 * wanted + _SPARE_ROWS

    def with_modifiers(modifiers: list[Tree]) -> Operator:
        tree = step.tree | {"modifiers": modifiers}
        return dataclasses.replace(step, tree=tree, sql=connection.render(tree))

    modifiers = [*ordering, limit | {"limit": syntax.constant("INTEGER", str(kept))}]
    source = syntax.table(_INPUT, step.tree["from_table"]["alias"])
    left = f"SELECT *, false AS {IS_NEW} FROM (FROM {OLD} EXCEPT ALL FROM {REMOVED})"
    stacked = f"({left} UNION ALL SELECT *, true FROM {ADDED})"
    first = connection.render(syntax.select([syntax.star()], source) | {"modifiers": modifiers})
    first = syntax.fill(first, {_INPUT: stacked})
    # Beyond the last old row that is left, there may be others that the state never had.
    rank = f"{RESERVED}rank"
    numbered = f"SELECT *, row_number() OVER () AS {rank} FROM ({first})"
    sure = f"FROM ({numbered}) QUALIFY {rank} <= max({rank}) FILTER (NOT {IS_NEW}) OVER ()"
    queries = with_modifiers(modifiers), with_modifiers([])
    return TopRule(*queries, first, f"{sure} ORDER BY {rank}", wanted, kept)


def _groups_rule(step: Operator, connection: Connection) -> GroupsRule | None:
    if not (state := GroupState.of(step.tree, step.columns, step.no_rows())):
        return None
    rows, group = connection.render(state.rows), f"hash({', '.join(state.keys) or 0})"
    in_doubt = f"{group} IN (SELECT {group} FROM {OLD} WHERE {DOUBT})"
    query = dataclasses.replace(step, sql=state.of_rows(rows))
    query = dataclasses.replace(query, columns=connection.describe(query.over_nothing()))
    doubted = dataclasses.replace(query, sql=state.of_rows(rows, in_doubt))
    columns = [*step.columns, *query.columns[len(state.keys) :], (DOUBT, "BOOLEAN")]
    trusted = f"(FROM {OLD} WHERE NOT {in_doubt})"
    return GroupsRule(query, doubted, columns, _combined(state, group), trusted)


def _combined(state: GroupState, group: str) -> str:
    """Groups that the delta does not touch are passed on as they are."""
    touched = f"{group} IN (SELECT {group} FROM added UNION ALL SELECT {group} FROM removed)"
    rows = state.combined(
        f"(FROM {OLD} WHERE {touched})" if state.keys else OLD, "added", "removed"
    )
    if state.keys:
        rows += f" UNION ALL SELECT {', '.join(state.names)}, false FROM {OLD} WHERE NOT {touched}"
    items = ", ".join([*state.keys, *state.partials(), *state.names[len(state.keys) :], DOUBT])
    sides = f"added AS MATERIALIZED (FROM {ADDED}), removed AS MATERIALIZED (FROM {REMOVED})"
    return f"WITH {sides} SELECT {items} FROM ({rows})"
