"""Stretches: file tables with the filters and projections above them.

Invariant: the rows of a stretch are those that it gives for each split of each of its tables, one
after the other. So whatever looks at one row at a time can run for each split.
"""

from collections.abc import Mapping, Sequence, Set
from typing import NamedTuple

from refold.jobs.sql.bind.functions import Functions
from refold.jobs.sql.duck import syntax
from refold.jobs.sql.duck.syntax import Tree, mentions


class Stretch(NamedTuple):
    """A file table with the filters and projections above it."""

    # As it stands in a FROM clause.
    source: Tree
    # Their spelling, by their names in lower case.
    columns: Mapping[str, str]
    functions: Functions
    # The names of all the statement's tables. In `a.b`, such an `a` is not a column.
    table_names: Set[str]

    @classmethod
    def of(
        cls, source: Tree, names: Sequence[str], functions: Functions, tables: Set[str]
    ) -> "Stretch | None":
        """None if two of its columns have one name."""
        columns = {name.lower(): name for name in names}
        return cls(source, columns, functions, tables) if len(columns) == len(names) else None

    @property
    def alias(self) -> str:
        return str(self.source["alias"])

    def names(self) -> set[str]:
        """All by which a subquery could refer to it."""
        return {*self.columns, self.alias.lower()}

    def localise(
        self, expression: Tree, aliases: Mapping[str, Tree] = {}, hidden: Set[str] = frozenset()
    ) -> Tree | None:
        """`expression` in one spelling and in terms of this stretch alone, if it can be put so.

        `aliases` are those of a select list. A `hidden` column counts only after the table's name.
        """
        if self.functions.natures(expression):
            return None
        local: Tree = syntax.copy(expression) | {"alias": ""}
        return local if self._resolve(local, aliases, hidden, frozenset()) else None

    def _resolve(
        self, node: Tree, aliases: Mapping[str, Tree], hidden: Set[str], bound: Set[str]
    ) -> bool:
        if syntax.is_a(node, "COLUMN_REF"):
            names = node["column_names"]
            if names[0].lower() in bound:
                return True
            if own := self.own_column(names, hidden):
                node["column_names"] = own
                return True
            others = {name: item for name, item in aliases.items() if name != names[0].lower()}
            meant = aliases.get(names[0].lower()) if len(names) == 1 else None
            if local := meant and self.localise(meant, others):
                syntax.replace(node, local | {"alias": node["alias"]})
            return bool(local)
        if syntax.is_a(node, "LAMBDA") and node["syntax_type"] == "LAMBDA_KEYWORD":
            bound = {*bound, *mentions(node["lhs"])}
        if syntax.function_name(node):
            # `x.lower()` calls a function on a column.
            *before, _ = node["qualified_name"]["path"]
            is_schema = before in ([], ["main"]) or before[0].lower() in bound
            if not is_schema and not self.own_column(before, hidden):
                return False
        parts = syntax.children(node)
        is_star = syntax.is_a(node, "STAR")
        return not is_star and all(self._resolve(p, aliases, hidden, bound) for p in parts)

    def own_column(self, names: list[str], hidden: Set[str] = frozenset()) -> list[str] | None:
        """The column and its fields that a dotted name stands for, if it is this stretch's."""
        first = names[0].lower()
        if len(names) > 1 and first in self.table_names:
            if first != self.alias.lower() or names[1].lower() not in self.columns:
                return None
            is_clear = len(names) == 2 or names[1].lower() not in self.table_names
            return [self.columns[names[1].lower()], *names[2:]] if is_clear else None
        is_own = first in self.columns and first not in hidden
        return [self.columns[first], *names[1:]] if is_own else None


def select_aliases(query: Tree) -> dict[str, Tree]:
    """An alias that two items have is left out."""
    names = [item["alias"].lower() for item in query["select_list"]]
    pairs = zip(names, query["select_list"], strict=True)
    return {name: item for name, item in pairs if name and names.count(name) == 1}


def table_names(query: Tree) -> set[str]:
    """Those by which its sources go, at any depth."""
    sources = (node for node in syntax.walk(query) if "column_name_alias" in node)
    return {
        (
            one["alias"] or one.get("table_name") or syntax.function_name(one.get("function", {}))
        ).lower()
        for one in sources
    }
