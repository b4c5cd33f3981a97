"""Tells the queries that look at one row of a file table at a time."""

from refold.jobs.sql.bind.functions import Functions, Nature
from refold.jobs.sql.duck import syntax
from refold.jobs.sql.duck.syntax import Tree

# Each table of a union has its turn at the whole union's query. With more, each gets its own step.
_MOST_TABLES = 16


def is_stretch(source: Tree, functions: Functions) -> bool:
    """Whether `source` is a file table under filters and projections.

    It may still refer to columns outside it.
    """
    if source.get("sample"):
        return False
    if source["type"] == "SUBQUERY":
        return is_row_wise(source["subquery"]["node"], functions)
    return syntax.stub_of(source, "t") is not None


def is_row_wise(query: Tree, functions: Functions) -> bool:
    if query["type"] != "SET_OPERATION_NODE":
        return keeps_rows_apart(query, functions) and is_stretch(query["from_table"], functions)
    is_union = query["setop_all"] and query["setop_type"].startswith("UNION")
    is_bare = not (query["modifiers"] or query["cte_map"]["map"])
    is_small = len(syntax.table_stubs(query)) <= _MOST_TABLES
    return (
        is_union
        and is_bare
        and is_small
        and all(is_row_wise(one, functions) for one in query["children"])
    )


def is_load(query: Tree, functions: Functions) -> bool:
    """Whether it looks at one row of its file tables and stages at a time."""
    tree = syntax.copy(query)
    for node in filter(syntax.stage_of, syntax.walk(tree)):
        syntax.rename(node, syntax.stub("t", 0))
    return is_row_wise(tree, functions)


def keeps_rows_apart(query: Tree, functions: Functions) -> bool:
    """Whether it is a SELECT that looks at one row of its FROM clause at a time."""
    return (
        query["type"] == "SELECT_NODE"
        and not (query["modifiers"] or query["cte_map"]["map"])
        and not (is_grouped(query) or query["sample"] or query["qualify"])
        and functions.natures(query["select_list"]) <= {Nature.UNNEST}
        and not functions.natures(syntax.operands(query["where_clause"], "AND"))
    )


def is_grouped(query: Tree) -> bool:
    by_all = query["aggregate_handling"] == "FORCE_AGGREGATES"
    return bool(by_all or query["group_sets"] or query["group_expressions"] or query["having"])
