"""Parts a GROUP BY over a join, once its tables are steps.

Rows of one table, the *driver*, can be joined and grouped a few at a time, as long as no join
pads the other side for rows that the driver lacks.
"""

from collections.abc import Sequence, Set

from refold.jobs.sql.bind.functions import Functions
from refold.jobs.sql.bind.row_wise import keeps_rows_apart
from refold.jobs.sql.duck import syntax
from refold.jobs.sql.duck.syntax import Tree
from refold.jobs.sql.plan.filters import free_sides
from refold.jobs.sql.plan.stretch import Stretch


def inputs(query: Tree, steps: Set[str], functions: Functions) -> dict[str, bool] | None:
    """The stubs that `query` joins, and whether each may be the driver. None unless they are all
    among `steps`, and all conditions are pure."""
    if query["sample"] or functions.natures(syntax.operands(query["where_clause"], "AND")):
        return None
    return _stubs(query["from_table"], steps, functions)


def _stubs(source: Tree, steps: Set[str], functions: Functions) -> dict[str, bool] | None:
    if source.get("sample"):
        return None
    if source["type"] == "SUBQUERY":
        query = source["subquery"]["node"]
        is_plain = keeps_rows_apart(query, functions)
        return _stubs(query["from_table"], steps, functions) if is_plain else None
    if source["type"] != "JOIN":
        stub = syntax.stub_of(source, "r")
        return {stub: True} if stub and stub in steps else None
    if source["alias"] or functions.natures(syntax.operands(source["condition"], "AND")):
        return None
    found: dict[str, bool] = {}
    for side in ("left", "right"):
        if not (below := _stubs(source[side], steps, functions)):
            return None
        found |= {stub: may and side in free_sides(source)[0] for stub, may in below.items()}
    return found


class JoinedStretch(Stretch):
    """A join of stretches.

    Names as they resolve over several tables. A column that only one has is spelt bare.
    """

    members: Sequence[Stretch]

    @classmethod
    def over(cls, source: Tree, members: Sequence[Stretch]) -> "JoinedStretch":
        columns = {name: spelt for one in reversed(members) for name, spelt in one.columns.items()}
        joined = cls(source, columns, members[0].functions, members[0].table_names)
        joined.members = members
        return joined

    def names(self) -> set[str]:
        return {name for member in self.members for name in member.names()}

    def own_column(self, names: list[str], hidden: Set[str] = frozenset()) -> list[str] | None:
        found = [(one, own) for one in self.members if (own := one.own_column(names, hidden))]
        if not found:
            return None
        member, own = found[0]
        is_shared = sum(own[0].lower() in one.columns for one in self.members) > 1
        is_qualified = len(own) < len(names)
        return [member.alias, *own] if is_shared and is_qualified else own
