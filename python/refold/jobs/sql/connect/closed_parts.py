"""Computes the *closed* parts of a query: those that mean the same in refold's own database.

The host then reads their rows. A part is closed unless it calls a function that only the host has
or may run, or reads a table that the session cannot be given.
"""

import contextlib
import re
from collections.abc import Iterator

import duckdb

from refold.jobs.sql.bind.doubt_checker import DoubtError
from refold.jobs.sql.bind.expand import Expanded
from refold.jobs.sql.bind.functions import CLOCK_WORDS, SELF_CONTAINED, Nature
from refold.jobs.sql.bind.row_wise import is_grouped
from refold.jobs.sql.connect.answers import HostAnswers
from refold.jobs.sql.connect.inputs import HostInputs
from refold.jobs.sql.connect.request import HostedRequest
from refold.jobs.sql.duck import statements, syntax
from refold.jobs.sql.duck.connection import first_line
from refold.jobs.sql.duck.database import CLOCK
from refold.jobs.sql.duck.statements import Statement
from refold.jobs.sql.duck.syntax import Tree, UnsupportedError
from refold.jobs.sql.queries import StatementError
from refold.jobs.sql.session import SqlSession

_UNKNOWN_TYPE = re.compile(r"Type with name (.*) does not exist")
_CLOCK_CALLS = {*CLOCK, *CLOCK_WORDS, "ago"}
# These parse as columns, and have other values in another database.
_PLACE_WORDS = {"current_catalog", "current_schema", "rowid"}


class ClosedParts:
    """The closed parts of one statement's query."""

    def __init__(
        self, request: HostedRequest, session: SqlSession, inputs: HostInputs, answers: HostAnswers
    ) -> None:
        self._request, self._session, self.inputs = request, session, inputs
        self.answers, (self._database, self.functions) = answers, session.parts.steps.identities

    def require_closed(self, query: Expanded, part: Tree) -> None:
        """Raises `UnsupportedError` if the text of `part` shows that it is not closed."""
        if obstacle := self._request.obstacle or next(self._obstacles(part, query.tree), None):
            raise UnsupportedError(obstacle)

    def own_sql(self, query: Expanded, part: Tree) -> str:
        """The session's query for a `part` of it. Raises `UnsupportedError` unless it is closed."""
        self.require_closed(query, part)
        self.inputs.put_in(tree := syntax.copy(part), host_tables(tree))
        if _reads_clock(tree):
            self._database.stop_clock(clock=self._request.host)
        return with_calls(query.with_tree(tree, self._database.main))

    def execute(self, text: str) -> Statement:
        """Raises `UnsupportedError` if it fails, so that the host may say why in its own words."""
        try:
            [statement] = statements.split(self._database.main.raw, text)
            statement = statement._replace(line=self._request.statement.line)
            self.inputs.confirm(self._session.execute(statement).tables)
        except (StatementError, duckdb.Error) as error:
            kind = _UNKNOWN_TYPE.search(reason := first_line(error))
            raise UnsupportedError(f"it uses the type {kind[1]}" if kind else reason) from None
        finally:
            self._request.interruption.check()
        return statement

    def computed(self, sql: str) -> str:
        """The host's query for the rows of one of the session's."""
        self.execute(sql)
        return self.answers.sql

    def with_groups_computed(self, query: Expanded) -> Expanded:
        """Each closed subquery that aggregates is replaced by its rows."""
        tree: Tree = syntax.copy(query.tree)
        whole, done = query._replace(tree=tree), set[int]()
        for node in syntax.walk(tree, lambda node: id(node) not in done):
            if node is not tree and "select_list" in node and self.aggregates(node):
                # One that refers to the query around it does not bind, and one may have a doubt in
                # a column that nothing uses.
                with contextlib.suppress(UnsupportedError, DoubtError):
                    rows = self._database.main.parse(self.computed(self.own_sql(whole, node)))
                    syntax.replace(node, rows or node)
                    done.add(id(node))
        return query.with_tree(tree, self._database.main) if done else query

    def aggregates(self, query: Tree) -> bool:
        return is_grouped(query) or Nature.AGGREGATE in self.functions.natures(query["select_list"])

    def ends_in_groups(self, query: Tree) -> bool:
        """Whether its rows come from an aggregate, perhaps through subqueries and CTEs."""
        ctes = {entry["key"]: entry["value"]["query_node"] for entry in query["cte_map"]["map"]}
        while "select_list" in query and not self.aggregates(query):
            source = query["from_table"]
            query = source.get("subquery", {}).get("node") or ctes.pop(source.get("table_name"), {})
        return "select_list" in query

    def _obstacles(self, part: Tree, whole: Tree) -> Iterator[str]:
        own = self._request.catalog.functions
        outer = _cte_names(whole) - _cte_names(part)
        if any(".".join(syntax.table_path(use)).lower() in outer for use in host_tables(part)):
            yield "it reads a CTE outside it"
        if part is not whole and _reads_clock(part):
            yield "the rest of its query may read the clock at another time"
        for node in syntax.walk(part):
            name, columns = node.get("function_name", "").lower(), node.get("column_names", ())
            nature = self.functions.nature(name)
            if name in own.names and not (name in own.macros and nature == Nature.PURE):
                yield f"it calls {name}"
            if nature == Nature.VOLATILE and name not in _CLOCK_CALLS:
                yield f"it calls {name}"
            if node.get("type") == "TABLE_FUNCTION":
                called = syntax.function_name(node["function"])
                yield from [f"it calls {called}"] * (called not in SELF_CONTAINED)
            yield from (f"it asks for {one}" for one in _PLACE_WORDS & {*map(str.lower, columns)})
            if node.get("type") == "SHOW_REF":
                yield "it describes a table"
            if syntax.is_a(node, "COLLATE"):
                yield "it has a collation"


def with_calls(query: Expanded) -> str:
    """Its text, with a call of its reader for each file table."""
    return syntax.fill(
        query.sql, {stub: syntax.call(*one) for stub, one in query.references.items()}
    )


def host_tables(query: Tree) -> list[Tree]:
    """Its uses of tables that are neither file tables nor its own CTEs."""
    own, named = _cte_names(query), filter(syntax.table_path, syntax.walk(query))
    others = (node for node in named if not syntax.stub_of(node, "t"))
    return [node for node in others if ".".join(syntax.table_path(node)).lower() not in own]


def _cte_names(query: Tree) -> set[str]:
    return {entry["key"].lower() for entry in syntax.ctes(query)}


def _reads_clock(query: Tree) -> bool:
    called = {syntax.function_name(node) for node in syntax.walk(query)}
    return bool((called | syntax.mentions(query)) & _CLOCK_CALLS)
