"""Gives a query's stubs their tables, so that it can be planned."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from refold.jobs.sql.bind.expand import Expanded
from refold.jobs.sql.duck import syntax
from refold.jobs.sql.duck.database import Connection
from refold.jobs.sql.duck.syntax import Tree, UnsupportedError, mentions
from refold.jobs.sql.formats.opening import AnyTable, OpenTables
from refold.jobs.sql.formats.table import OpaqueTable, Table


class BoundQuery(NamedTuple):
    """A query in which each stub stands for a table that refold can read by splits."""

    tree: Tree
    tables: Mapping[str, Table]
    # The others, which DuckDB has read into temporary tables.
    loaded: Sequence[OpaqueTable]


def bind_tables(
    query: Expanded, tables: Mapping[str, AnyTable], opened: OpenTables, connection: Connection
) -> BoundQuery:
    """Raises `UnsupportedError` if most of the input is for DuckDB alone."""
    tree: Tree = syntax.copy(query.tree)
    split = {stub: table for stub, table in tables.items() if isinstance(table, Table)}
    opaque = {stub: table for stub, table in tables.items() if isinstance(table, OpaqueTable)}
    is_most = sum(t.size for t in opaque.values()) >= sum(t.size for t in split.values())
    if opaque and (is_most or not all(table.found for table in opaque.values())):
        raise UnsupportedError(next(iter(opaque.values())).reason)
    loaded = []
    for node in syntax.walk(tree):
        if table := opaque.get(syntax.stub_of(node, "t") or ""):
            name = node["table_name"].replace("_t", "_u")
            connection.execute(f"CREATE OR REPLACE TEMP TABLE {name} AS FROM {opened.whole(table)}")
            node.update(table_name=name, qualified_name={"path": [name]})
            loaded.append(table)
    return BoundQuery(tree, _offer_filename(tree, split), loaded)


def _offer_filename(tree: Tree, tables: Mapping[str, Table]) -> Mapping[str, Table]:
    """`filename` may be named without the option, but is then not among the columns of `*`."""
    selects = [n for n in syntax.walk(tree) if syntax.stub_of(n.get("from_table", {}), "t")]
    aliases = {query["from_table"]["alias"].lower() for query in selects}
    columns = {".".join(node.get("column_names", ())).lower() for node in syntax.walk(tree)}
    is_simple = (
        len(selects) == len(tables) and len({*tables.values()}) == 1 and not aliases & columns
    )
    if "filename" not in mentions(tree) or not is_simple:
        return tables
    if not (offered := next(iter(tables.values())).with_filename()):
        return tables
    for node in (node for query in selects for node in syntax.own_level(query["select_list"])):
        if syntax.is_a(node, "STAR"):
            node["exclude_list"].append("filename")
    return dict.fromkeys(tables, offered)
