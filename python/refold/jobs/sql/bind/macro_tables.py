"""The tables that macros read.

DuckDB seeks those among the caller's CTEs first, and no parse tree shows that use of a CTE.
"""

from collections.abc import Callable, Set

from refold.jobs.sql.bind.functions import SELF_CONTAINED
from refold.jobs.sql.duck import syntax
from refold.jobs.sql.duck.connection import Connection
from refold.jobs.sql.duck.syntax import Tree, UnsupportedError
from refold.jobs.sql.duck.tokens import calls_in, tokenize

_BODIES = """
    SELECT lower(function_name), macro_definition FROM duckdb_functions()
    WHERE function_type IN ('macro', 'table_macro')"""
# These get the name of a table as a value.
_READ_ANY_TABLE = {"query", "query_table"}


def require_none_among(
    ctes: Set[str], query: Tree, may_read_tables: Callable[[str], bool], connection: Connection
) -> None:
    """Raises `UnsupportedError` if a macro that `query` reaches may read one of the `ctes`."""
    nodes = [*syntax.walk(query)] if ctes else []
    calls = {syntax.function_name(node["function"]) for node in nodes if "with_ordinality" in node}
    calls -= SELF_CONTAINED
    calls |= {name for name in map(syntax.function_name, nodes) if name and may_read_tables(name)}
    bodies = connection.rows(_BODIES) if calls else []
    while calls:
        tokens = [token for name, body in bodies if name in calls for token in tokenize(body)]
        bodies = [(name, body) for name, body in bodies if name not in calls]
        calls = calls_in(tokens)
        names = {(token.string or token.word).lower() for token in tokens}
        if read := ctes if calls & _READ_ANY_TABLE else ctes & names:
            raise UnsupportedError(f"a macro may read its CTE {min(read)}")
