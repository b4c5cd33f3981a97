"""The rule that finds a bare LIMIT: a query for some columns of one table's first rows."""

from refold.jobs.sql.bind.row_wise import is_grouped
from refold.jobs.sql.duck import syntax
from refold.jobs.sql.duck.syntax import Tree


def bare_limit(query: Tree) -> int | None:
    """How many rows it needs, if it is one."""
    if not _only_picks_columns(query | {"modifiers": []}) or len(query["modifiers"]) != 1:
        return None
    [limit] = query["modifiers"]
    if limit.get("limit_type") != "ROW_COUNT" or not limit["limit"]:
        return None
    counts = [syntax.integer(one) for one in (limit["limit"], limit["offset"]) if one]
    return None if None in counts else max(sum(filter(None, counts)), 1)


def _only_picks_columns(query: Tree) -> bool:
    if query["type"] != "SELECT_NODE" or query["modifiers"] or query["cte_map"]["map"]:
        return False
    if query["where_clause"] or query["qualify"] or query["sample"] or is_grouped(query):
        return False
    nodes = syntax.walk(query["select_list"])
    if not {node.get("class") for node in nodes} <= {None, "STAR", "COLUMN_REF"}:
        return False
    if (source := query["from_table"]).get("sample"):
        return False
    if source["type"] == "SUBQUERY":
        return _only_picks_columns(source["subquery"]["node"])
    return syntax.stub_of(source, "t") is not None
