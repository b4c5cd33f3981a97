"""`PIVOT` without `IN`, for which DuckDB gives no parse tree.

It gets a mark in the place of its list. The list is then the result of a query of its own.
"""

from collections.abc import Iterator, Sequence

from refold.jobs.sql.bind.expand import Expanded, uses_of
from refold.jobs.sql.duck import statements, syntax
from refold.jobs.sql.duck.database import Connection
from refold.jobs.sql.duck.statements import Token
from refold.jobs.sql.duck.syntax import Tree, UnsupportedError

_MARK = f"{syntax.RESERVED}values"
_ENDS = {"using", "group", "order", "limit", "offset", "union", "except", "intersect", ")"}
_VALUES = "SELECT DISTINCT CAST(x AS VARCHAR) AS value FROM t WHERE x IS NOT NULL ORDER BY 1 ASC"


def marked(sql: str) -> str:
    if "pivot" not in sql.lower():
        return sql
    tokens = statements.tokenize(sql)
    starts = [at for at, one in enumerate(tokens) if one.text.lower() in ("pivot", "pivot_wider")]
    bare = [one for at in starts for one in _expressions(tokens, at)]
    bare = [one for one in bare if "in" not in [token.text.lower() for token in one]]
    edits = [(one[0].start, "(") for one in bare] + [
        (one[-1].end, f") IN ('{_MARK}')") for one in bare
    ]
    for at, text in sorted(edits, reverse=True):
        sql = sql[:at] + text + sql[at:]
    return sql


def _expressions(tokens: Sequence[Token], at: int) -> Iterator[list[Token]]:
    """Those after the ON of the PIVOT at `at`, without what stands in brackets."""
    found: list[Token] | None = None
    while (at := at + 1) < len(tokens) and (word := tokens[at].text.lower()) not in _ENDS:
        if found is None:
            found = [] if word == "on" else None
        elif word == ",":
            yield from filter(None, [found])
            found = []
        else:
            found.append(tokens[at])
        if word == "(":
            at = statements.closing(tokens, at)
            found = found and [*found, tokens[at]]
    yield from filter(None, [found])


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
    entries = [
        e for n in syntax.walk(query.tree) if syntax.is_query(n) for e in n["cte_map"]["map"]
    ]
    for entry in reversed(entries):
        if uses_of(entry["key"], tree):
            tree["cte_map"]["map"].insert(0, syntax.copy(entry))
    return query.with_tree(tree, connection)


def list_values(column: Tree, values: Sequence[str]) -> None:
    if not values:
        raise UnsupportedError("a PIVOT without IN has no values")
    [entry] = column["entries"]
    column["entries"] = [entry | {"star_expr": syntax.constant("STRING", one)} for one in values]
