"""DuckDB's parse trees, as `json_serialize_sql` gives them, and SQL text.

A *stub* is a name such as `__refold_t0` that holds the place of a table or an expression in a
tree. Once the tree is text, `fill` puts SQL in its place.
"""

import glob
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

Tree = dict[str, Any]

RESERVED = "__refold_"
# The hidden database with a view for each of a script's stored tables, and the tables of a patch.
WORK = f"{RESERVED}work"
_STUB = re.compile(RESERVED + r"[a-z]\d+")


class UnsupportedError(Exception):
    """A case in which refold cannot help, so DuckDB goes on alone. The message says why."""


def stub(kind: str, number: int) -> str:
    return f"{RESERVED}{kind}{number}"


def stubs(sql: str) -> list[str]:
    return _STUB.findall(sql)


def fill(sql: str, parts: Mapping[str, str]) -> str:
    return _STUB.sub(lambda match: parts.get(match[0], match[0]), sql)


def identifier(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


def literal(value: object) -> str:
    match value:
        case None:
            return "NULL"
        case bool() | int() | float():
            return repr(value)
        case str():
            return " || chr(0) || ".join(f"'{s}'" for s in value.replace("'", "''").split("\0"))
        case list() | tuple():
            return f"[{', '.join(map(literal, value))}]"
        case dict():
            fields = (f"{identifier(str(name))}: {literal(one)}" for name, one in value.items())
            return "{" + ", ".join(fields) + "}"
    return literal(str(value))


def spelt(value: object) -> str:
    """As `literal`, in the way that people write it."""
    if isinstance(value, dict):
        return "{" + ", ".join(f"{literal(k)}: {spelt(v)}" for k, v in value.items()) + "}"
    return literal(value).lower() if isinstance(value, bool) else literal(value)


def call(function: str, first: object, options: Mapping[str, object]) -> str:
    named = (f"{identifier(name)} := {literal(value)}" for name, value in options.items())
    return f"{function}({', '.join([literal(first), *named])})"


def exactly(path: str) -> str:
    """DuckDB takes any path for a glob. This one matches only the file at `path`."""
    return glob.escape(path)


def children(tree: Tree | list[Any]) -> Iterator[Tree]:
    for value in tree.values() if isinstance(tree, dict) else tree:
        if isinstance(value, dict):
            yield value
        elif isinstance(value, list):
            yield from children(value)


def walk(tree: Tree | list[Any], enter: Callable[[Tree], bool] = bool) -> Iterator[Tree]:
    """Every node in reading order, and what is below those that `enter` accepts.

    A node may be changed when it is yielded.
    """
    pending = [tree] if isinstance(tree, dict) else list(children(tree))[::-1]
    while pending:
        yield (node := pending.pop())
        if enter(node):
            pending += list(children(node))[::-1]


def selects(query: Tree) -> list[Tree]:
    return [node for node in walk(query) if "select_list" in node]


def own_level(tree: Tree | list[Any]) -> Iterator[Tree]:
    """The nodes of expressions, without those of their subqueries."""
    return walk(tree, lambda node: not is_query(node))


def copy(tree: Any) -> Any:
    if isinstance(tree, dict):
        return {key: copy(value) for key, value in tree.items()}
    return [copy(item) for item in tree] if isinstance(tree, list) else tree


def replace(node: Tree, new: Tree) -> None:
    """Make `node` into `new`, wherever it stands."""
    content = dict(new)
    node.clear()
    node.update(content)


def is_query(node: Tree) -> bool:
    return "cte_map" in node


def is_a(node: Tree, kind: str) -> bool:
    """Whether `node` is an expression of that class."""
    return node.get("class") == kind


def table_path(node: Tree) -> list[str]:
    """The parts of a table's name, or none if `node` is anything else."""
    return list(node["qualified_name"]["path"]) if node.get("type") == "BASE_TABLE" else []


def stub_of(node: Tree, kind: str) -> str | None:
    path = table_path(node)
    return path[0] if path and path[0].startswith(RESERVED + kind) else None


def table_stubs(tree: Tree | list[Tree]) -> list[str]:
    """The stubs of the file tables in `tree`, in reading order."""
    return [stub for node in walk(tree) if (stub := stub_of(node, "t"))]


def ctes(query: Tree) -> list[Tree]:
    """The entries of its CTEs at any depth."""
    return [entry for node in walk(query) if is_query(node) for entry in node["cte_map"]["map"]]


def has_star(expressions: Tree | list[Tree]) -> bool:
    return any(is_a(node, "STAR") for node in own_level(expressions))


def item_name(item: Tree) -> str:
    """The alias or the column by which an item of a select list goes, if it has either."""
    return str(item["alias"] or item.get("column_names", [""])[-1])


def stage_of(node: Tree) -> str | None:
    """The name of the stored stage that `node` reads, if it does."""
    path = table_path(node)
    return path[-1] if path[:1] == [WORK] else None


def stage_in(sql: str) -> str:
    """The name of the stage that the query of a stored table reads: `FROM database.stage`."""
    return sql.rpartition(".")[2]


def is_bare(query: Tree) -> bool:
    """Whether it is `SELECT * FROM …` and no more."""
    plain = select(items := query.get("select_list", ()), query.get("from_table"))
    is_star = len(items) == 1 and {key for key, one in items[0].items() if one} == {"class", "type"}
    return is_star and is_a(items[0], "STAR") and all(query[key] == plain[key] for key in plain)


def function_name(node: Tree) -> str:
    return str(node["function_name"]).lower() if is_a(node, "FUNCTION") else ""


def arguments(function: Tree) -> list[Tree]:
    return [argument["expression"] for argument in function["arguments"]]


def has_named_arguments(function: Tree) -> bool:
    """Those may come in any order, so a position says nothing of them."""
    return any(argument["name"] for argument in function["arguments"])


def operands(expression: Tree | None, conjunction: str) -> list[Tree]:
    """What `AND` or `OR` joins at the top of `expression`."""
    if expression and expression["type"] == f"CONJUNCTION_{conjunction}":
        return [part for child in expression["children"] for part in operands(child, conjunction)]
    return [expression] if expression else []


def joined(parts: Sequence[Tree], conjunction: str) -> Tree | None:
    if len(parts) < 2:
        return parts[0] if parts else None
    return {"class": "CONJUNCTION", "type": f"CONJUNCTION_{conjunction}", "children": list(parts)}


def column(*names: str, alias: str = "") -> Tree:
    return {"class": "COLUMN_REF", "type": "COLUMN_REF", "alias": alias, "column_names": [*names]}


def constant(kind: str, text: str) -> Tree:
    return {"class": "CONSTANT", "type": "VALUE_CONSTANT", "literal": {"kind": kind, "text": text}}


def integer(expression: Tree) -> int | None:
    value = expression["literal"] if is_a(expression, "CONSTANT") else {}
    return int(value["text"]) if value.get("kind") == "INTEGER" else None


def is_not_null(value: Tree) -> Tree:
    return {"class": "OPERATOR", "type": "OPERATOR_IS_NOT_NULL", "children": [value]}


def star() -> Tree:
    lists: Tree = {key: [] for key in ("exclude_list", "replace_list", "rename_list")}
    plain = {"alias": "", "relation_name": "", "columns": False, "expr": None}
    return {"class": "STAR", "type": "STAR", **plain, **lists}


def function(name: str, *given: Tree) -> Tree:
    names = {"function_name": name, "qualified_name": {"path": [name]}}
    unordered = {"order_bys": {"type": "ORDER_MODIFIER", "orders": []}}
    listed = [{"name": "", "expression": one} for one in given]
    return {"class": "FUNCTION", "type": "FUNCTION", "arguments": listed, **names, **unordered}


def count_star() -> Tree:
    return function("count_star")


def table(name: str, alias: str = "") -> Tree:
    names = {"table_name": name, "qualified_name": {"path": [name]}, "column_name_alias": []}
    return {"type": "BASE_TABLE", "alias": alias, "sample": None, **names}


def rename(use: Tree, name: str) -> None:
    """Make the `use` of a table one of another, under the same alias."""
    use.update(table_name=name, qualified_name={"path": [name]}, schema_name="", catalog_name="")


def subquery(query: Tree, alias: str = "", columns: Iterable[str] = ()) -> Tree:
    names = {"alias": alias, "column_name_alias": list(columns)}
    return {"type": "SUBQUERY", "sample": None, "subquery": {"node": query}, **names}


def select(items: Sequence[Tree], source: Tree | None = None, where: Sequence[Tree] = ()) -> Tree:
    return {
        "type": "SELECT_NODE",
        "modifiers": [],
        "cte_map": {"map": []},
        "select_list": list(items),
        "from_table": source or {"type": "EMPTY"},
        "where_clause": joined(where, "AND"),
        "group_expressions": [],
        "group_sets": [],
        "aggregate_handling": "STANDARD_HANDLING",
        "having": None,
        "sample": None,
        "qualify": None,
    }


def semi_join(source: Tree, table_name: str, keys: Sequence[Tree]) -> Tree:
    """The rows of `source` whose `keys` are among the rows of that table, in `key_names`."""
    pairs = [
        {"left": key, "right": column(name)}
        for key, name in zip(keys, key_names(len(keys)), strict=True)
    ]
    equal = [{"class": "COMPARISON", "type": "COMPARE_NOT_DISTINCT_FROM", **one} for one in pairs]
    kind = {"type": "JOIN", "join_type": "SEMI", "ref_type": "REGULAR", "using_columns": []}
    sides = {"left": source, "right": table(table_name), "condition": joined(equal, "AND")}
    return {"alias": "", "sample": None, **kind, **sides}


def key_names(count: int) -> list[str]:
    return [f"{RESERVED}key_{index}" for index in range(count)]


def mentions(tree: Tree | list[Tree]) -> set[str]:
    """Every name in `tree` that may be a column's, in lower case."""
    names: list[str] = []
    for node in walk(tree):
        names += node.get("column_names", ())
        names += node.get("using_columns", ())
        if is_a(node, "FUNCTION"):
            names += node["qualified_name"]["path"][:-1]
        elif is_a(node, "STAR"):
            names += [node["relation_name"], *node["exclude_list"]]
            names += [entry["key"] for entry in node.get("replace_list", ())]
            names += [entry["key"]["column"] for entry in node.get("rename_list", ())]
            names += [entry["column"] for entry in node.get("qualified_exclude_list", ())]
    return {name.lower() for name in names}
