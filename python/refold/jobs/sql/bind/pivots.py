"""`PIVOT` without `IN`, for which DuckDB gives no parse tree.

It gets a mark in the place of its list. The list is then the result of a query of its own.
"""

import itertools
from collections.abc import Iterator, Sequence

from refold.jobs.sql.bind.expand import Expanded, uses_of
from refold.jobs.sql.duck import syntax
from refold.jobs.sql.duck.connection import Connection
from refold.jobs.sql.duck.syntax import Tree, UnsupportedError
from refold.jobs.sql.duck.tokens import Token, closing, comma_separated, tokenize

_MARK = f"{syntax.RESERVED}values"
_ENDS = {"using", "group", "order", "limit", "offset", "union", "except", "intersect"}
_VALUES = "SELECT DISTINCT CAST(x AS VARCHAR) AS value FROM t WHERE x IS NOT NULL ORDER BY 1 ASC"


def marked(sql: str) -> str:
    """The query with `IN (mark)` after each column of a PIVOT that has no list."""
    if "pivot" not in sql.lower():
        return sql
    tokens, edits = tokenize(sql), list[tuple[int, str]]()
    for start in (at for at in range(len(tokens) - 1) if _starts_pivot(tokens, at)):
        for column in comma_separated(_after_on(tokens, start)):
            if "in" not in [token.outlined for token in column]:
                edits += (column[0].start, "("), (column[-1].end, f") IN ('{_MARK}')")
    for at, text in sorted(edits, reverse=True):
        sql = sql[:at] + text + sql[at:]
    return sql


def _starts_pivot(tokens: Sequence[Token], at: int) -> bool:
    """Whether `PIVOT source ON …` starts there. The word may also be a column's name, or start the
    standard's `source PIVOT (… FOR …)`."""
    is_name = at > 0 and tokens[at - 1].outlined in (".", "as")
    if is_name or tokens[at].outlined not in ("pivot", "pivot_wider"):
        return False
    inside = _own_level(tokens, at + 2) if tokens[at + 1].text == "(" else ()
    return all(token.outlined != "for" for token in inside)


def _after_on(tokens: Sequence[Token], start: int) -> list[Token]:
    """The columns of the PIVOT at `start`. None are given if a join has an ON there too."""
    own = [*itertools.takewhile(lambda one: one.outlined not in _ENDS, _own_level(tokens, start))]
    words = [token.outlined for token in own]
    return own[words.index("on") + 1 :] if "on" in words and "join" not in words else []


def _own_level(tokens: Sequence[Token], at: int) -> Iterator[Token]:
    """Those from `at` up to the closing bracket, without the content of inner brackets."""
    while at < len(tokens) and tokens[at].text != ")":
        yield tokens[at]
        if tokens[at].text == "(":
            yield tokens[at := closing(tokens, at)]
        at += 1


def unlisted(query: Tree) -> list[tuple[Tree, Tree]]:
    """Each pivot's source, with a column of it that has the mark. Inner ones come first."""
    pairs = [(n["source"], one) for n in syntax.walk(query) for one in n.get("pivots", ())]
    return [pair for pair in reversed(pairs) if _MARK in ascii(pair[1]["entries"])]


def of_values(query: Expanded, source: Tree, column: Tree, connection: Connection) -> Expanded:
    """The query that lists the values of such a `column`."""
    tree = connection.parse(_VALUES)
    if not tree or len(column["pivot_expressions"]) != 1:
        raise UnsupportedError("a PIVOT without IN is on several columns at once")
    for node in [*syntax.walk(tree)]:
        if node.get("column_names") == ["x"]:
            syntax.replace(node, syntax.copy(column["pivot_expressions"][0]))
    tree["from_table"] = syntax.copy(source)
    for entry in reversed(syntax.ctes(query.tree)):
        if uses_of(entry["key"], tree):
            tree["cte_map"]["map"].insert(0, syntax.copy(entry))
    return query.with_tree(tree, connection)


def list_values(column: Tree, values: Sequence[str]) -> None:
    if not values:
        raise UnsupportedError("a PIVOT without IN has no values")
    [entry] = column["entries"]
    column["entries"] = [entry | {"star_expr": syntax.constant("STRING", one)} for one in values]
