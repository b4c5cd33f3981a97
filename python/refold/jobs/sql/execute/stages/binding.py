"""Gives each table in a query its input, so that the query can be cut into stages."""

from collections.abc import Mapping
from typing import NamedTuple

from refold.jobs.sql.bind import names
from refold.jobs.sql.bind.names import Names
from refold.jobs.sql.bind.query import OpenQuery
from refold.jobs.sql.duck import syntax
from refold.jobs.sql.duck.syntax import Tree, UnsupportedError
from refold.jobs.sql.execute.stages import costs
from refold.jobs.sql.execute.stages.inputs import DatabaseInput, FileInput, ScriptTable, StageInput
from refold.jobs.sql.execute.stages.parquet_input import ParquetInput
from refold.jobs.sql.formats.opening import OpenTables
from refold.jobs.sql.formats.parquet.table import ParquetTable
from refold.jobs.sql.formats.streams import TableStreams
from refold.jobs.sql.formats.table import Table
from refold.jobs.sql.plan import demand
from refold.jobs.sql.plan.stages.builder import StageBuilder
from refold.jobs.sql.plan.stages.stage import SourceUse


class InputBinder(NamedTuple):
    """The source of one statement's inputs. `tables` are the script's, by their views."""

    opened: OpenTables
    selected: TableStreams
    tables: Mapping[str, ScriptTable]
    names: Names

    def bind(
        self, query: OpenQuery, builder: StageBuilder
    ) -> tuple[Tree, list[tuple[StageInput, list[str]]]]:
        """The query with the `builder`'s stubs, and each use of an input with the columns that it
        needs. Raises `UnsupportedError` if no stage can read one of them."""
        tree: Tree = syntax.copy(query.tree)
        ctes = [[entry["key"].lower()] for entry in syntax.ctes(tree)]
        paths = ((node, [*map(str.lower, syntax.table_path(node))]) for node in syntax.walk(tree))
        nodes = {
            syntax.stub("t", at): node
            for at, (node, path) in enumerate(paths)
            if path and path not in ctes
        }
        inputs = {stub: self._input(node, query) for stub, node in nodes.items()}
        for stub, node in nodes.items():
            node["alias"] = node["alias"] or syntax.table_path(node)[-1]
            syntax.rename(node, stub)
        demands, uses = demand.of_stubs(tree), []
        for stub, source in inputs.items():
            used = demand.chosen([name for name, _ in source.columns], demands[stub])
            source = source.narrowed(used)
            columns = [column for column in source.columns if column[0] in used]
            syntax.rename(nodes[stub], builder.stub_for(SourceUse(source, columns)))
            uses.append((source, used))
        return tree, uses

    def _input(self, node: Tree, query: OpenQuery) -> StageInput:
        path = syntax.table_path(node)
        if view := syntax.stage_of(node):
            return self.tables[view]
        if not (table := query.tables.get(path[0])):
            return self._of_database(path)
        if not isinstance(table, Table):
            raise UnsupportedError(table.reason)
        if isinstance(table, ParquetTable):
            return ParquetInput(table, self.opened, self.selected, [*table.columns])
        return FileInput(table, self.opened, self.selected)

    def _of_database(self, path: list[str]) -> StageInput:
        found, it_reads = self.names.meaning(path), f"it reads {'.'.join(path)}"
        if not (found and found.full):
            raise UnsupportedError(f"{it_reads}, which only DuckDB can look into")
        [(rows,)] = self.names.connection.rows(f"SELECT count(*) FROM {names.spelt(found.full)}")
        if rows > costs.MOST_COMPARED:
            raise UnsupportedError(f"{it_reads}, a large table that DuckDB holds")
        if self.names.has_collation(found.full):
            raise UnsupportedError(f"{it_reads}, which has a collation")
        return DatabaseInput(found.full, self.names.columns(found.full), rows)
