"""The parts of DuckDB's parse trees that the planner was written for.

A query with any other kind of node, or any other field, goes to DuckDB as it is. So syntax that a
later DuckDB adds can make a query slower, and cannot make it wrong.
"""

from refold.jobs.sql.duck import syntax
from refold.jobs.sql.duck.syntax import Tree, UnsupportedError

_CALL = "function_name schema catalog qualified_name arguments distinct is_legacy_function_call"
# By class, their fields beside `class`, `type` and `alias`.
_EXPRESSIONS = {
    "BETWEEN": "input lower upper",
    "CASE": "case_checks else_expr",
    "CAST": "child type_expr try_cast",
    "COLLATE": "child collation",
    "COLUMN_REF": "column_names",
    "COMPARISON": "left right",
    "CONJUNCTION": "children",
    "CONSTANT": "literal",
    "FUNCTION": f"{_CALL} filter order_bys is_operator export_state",
    "LAMBDA": "lhs expr syntax_type",
    "OPERATOR": "children",
    "PARAMETER": "identifier",
    "POSITIONAL_REFERENCE": "index",
    "STAR": "relation_name columns expr exclude_list qualified_exclude_list replace_list "
    "rename_list",
    "SUBQUERY": "subquery_type subquery child comparison_type",
    "TYPE": "type_name schema catalog qualified_name children",
    "WINDOW": f"{_CALL} partitions orders arg_orders start end start_expr end_expr offset_expr "
    "default_expr filter_expr exclude_clause ignore_nulls has_ignore_nulls",
}
_OPERATORS = {
    *("ARRAY_CONSTRUCTOR", "ARRAY_EXTRACT", "ARRAY_SLICE", "STRUCT_EXTRACT", "GROUPING_FUNCTION"),
    *("COMPARE_IN", "COMPARE_NOT_IN", "OPERATOR_IS_NULL", "OPERATOR_IS_NOT_NULL", "OPERATOR_NOT"),
    *("OPERATOR_COALESCE", "OPERATOR_TRY", "OPERATOR_UNPACK"),
}
_SOURCE = "alias sample column_name_alias"
_NAME = "table_name schema_name catalog_name qualified_name"
# Queries, tables and modifiers. By type, their other fields.
_CLAUSES = {
    "SELECT_NODE": "cte_map modifiers select_list from_table where_clause group_expressions "
    "group_sets aggregate_handling having qualify sample",
    "SET_OPERATION_NODE": "cte_map modifiers setop_type setop_all children",
    "RECURSIVE_CTE_NODE": "cte_map modifiers cte_name aliases key_targets union_all left right",
    "BASE_TABLE": f"{_SOURCE} {_NAME}",
    "EMPTY": _SOURCE,
    "EXPRESSION_LIST": f"{_SOURCE} values expected_names expected_types",
    # The last three have values in every join, but matter only beside `ranking_expression`.
    "JOIN": f"{_SOURCE} left right condition join_type ref_type using_columns "
    "nearest_count nearest_order_type nearest_approx",
    "PIVOT": f"{_SOURCE} source aggregates pivots groups unpivot_names include_nulls",
    "SHOW_REF": f"{_SOURCE} {_NAME} show_type query",
    "SUBQUERY": f"{_SOURCE} subquery",
    "TABLE_FUNCTION": f"{_SOURCE} function with_ordinality",
    "DISTINCT_MODIFIER": "distinct_on_targets",
    "LIMIT_MODIFIER": "limit offset limit_type",
    "ORDER_MODIFIER": "orders",
    **dict.fromkeys(("ORDER_DEFAULT", "ASCENDING", "DESCENDING"), "expression null_order"),
}
# The fields of the nodes that have no type, such as a CTE, an argument or a sample.
_PARTS = (
    "map key value aliases key_targets materialized payload_aggregates query_node node name "
    "expression path kind text when_expr then_expr catalog schema table column sample_size "
    "sample_rate is_percentage method repeatable seed pivot_expressions unpivot_names entries "
    "pivot_enum values star_expr alias"
)


def require_known(query: Tree) -> None:
    for node in syntax.walk(query, lambda node: not _is_value(node)):
        if _is_value(node):
            continue
        kind = node.get("type", "")
        if "class" in node:
            is_known = node["class"] != "OPERATOR" or kind in _OPERATORS
            fields = _EXPRESSIONS.get(node["class"]) if is_known else None
        else:
            fields = _CLAUSES.get(kind) if kind else _PARTS
        if fields is None:
            raise _unknown(kind)
        known = {"class", "type", "alias", *fields.split()}
        # A field that is empty, null or false stands for syntax that the query does not use.
        if other := next((name for name in node if node[name] and name not in known), None):
            raise _unknown(other)


def _is_value(node: Tree) -> bool:
    """A constant with its type, which the planner never looks into."""
    return "is_null" in node or "type_info" in node


def _unknown(name: str) -> UnsupportedError:
    return UnsupportedError(f"refold does not follow its {name.lower().replace('_', ' ')}")
