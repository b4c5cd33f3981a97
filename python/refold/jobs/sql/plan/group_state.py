"""The state of a `GROUP BY` from which rows can be taken out again, and the SQL that changes it."""

import re
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from refold.jobs.sql.duck import syntax
from refold.jobs.sql.duck.connection import Columns
from refold.jobs.sql.duck.syntax import RESERVED, Tree
from refold.jobs.sql.plan.aggregate_rules import AggregateRule, rule_for

# The column that tells whether a group must be computed again.
DOUBT = f"{RESERVED}doubt"
_EMPTY = syntax.stub("d", 4)
_NAME = re.compile(r"@(\w+)")


class GroupState(NamedTuple):
    """The layout of a `GROUP BY`'s state: the `keys`, and what each aggregate's rule keeps."""

    keys: Sequence[str]
    # The query for the rows that are grouped: their keys, and then the aggregated `values`.
    rows: Tree
    values: Sequence[str]
    # By the start of their columns' names. The first counts the group's rows.
    rules: Mapping[str, AggregateRule]
    # The query over no rows. It has the user's text, so it is put in after the rules' names.
    empty: str

    @classmethod
    def of(cls, query: Tree, columns: Columns, empty: str) -> "GroupState | None":
        """`query` gives keys and then partial aggregates, and `empty` is the same over no rows."""
        count, items, inputs = len(query["group_expressions"]), query["select_list"], list[Tree]()

        def input_of(expression: Tree) -> str:
            inputs.extend([expression] * (expression not in inputs))
            return f"x{inputs.index(expression)}"

        rules = {"all": rule_for("count", ["1"], "BIGINT", "")}
        for call, (name, kind) in zip(items[count:], columns[count:], strict=True):
            values = [*map(input_of, syntax.arguments(call))] or ["1"]
            if call["filter"]:
                values = [f"CASE WHEN {input_of(call['filter'])} THEN {one} END" for one in values]
            model = f"(SELECT {name} FROM {_EMPTY} WHERE false)"
            rules[name] = rule_for(syntax.function_name(call), values, kind, model)
        if None in rules.values():
            return None
        if not (count or inputs):
            input_of(syntax.constant("BOOLEAN", "true"))
        rows = query | {
            "select_list": [*items[:count], *inputs],
            "group_expressions": [],
            "group_sets": [],
        }
        known = {prefix: rule for prefix, rule in rules.items() if rule}
        keys = [name for name, _ in columns[:count]]
        return cls(keys, rows, [*map(input_of, inputs)], known, empty)

    @property
    def names(self) -> list[str]:
        kept = (f"{prefix}_{name}" for prefix, rule in self.rules.items() for name in rule.of_rows)
        return [*self.keys, *kept]

    def of_rows(self, rows: str, condition: str = "true") -> str:
        """The state of those among some `rows` that meet a `condition`."""
        source = f"({rows}) AS t({', '.join([*self.keys, *self.values])})"
        return self._grouped("of_rows", f"{source} WHERE {condition}")

    def combined(self, old: str, added: str, removed: str) -> str:
        """The next state of the groups in three others, with the column `DOUBT`."""
        own, sides = ", ".join(self.names), ((added, 1), (removed, -1), (old, 0))
        stacked = " UNION ALL ".join(
            f"SELECT {own}, {side} AS side FROM {one}" for one, side in sides
        )
        doubt = " OR ".join(f"({_own(one.doubt, prefix)})" for prefix, one in self.rules.items())
        gathered = self._grouped("gathered", f"({stacked})")
        combined = f"SELECT *, {', '.join(self._items('combined'))} FROM ({gathered})"
        return f"SELECT {own}, {doubt} AS {DOUBT} FROM ({combined})" + " WHERE all_n > 0" * bool(
            self.keys
        )

    def partials(self) -> list[str]:
        """SQL over the state for each of the query's partial aggregates."""
        each = (_own(one.partial, prefix) for prefix, one in [*self.rules.items()][1:])
        return [syntax.fill(sql, {_EMPTY: self.empty}) for sql in each]

    def _grouped(self, part: str, source: str) -> str:
        by = f" GROUP BY {', '.join(self.keys)}" * bool(self.keys)
        return f"SELECT {', '.join([*self.keys, *self._items(part)])} FROM {source}{by}"

    def _items(self, part: str) -> list[str]:
        """A select list of that part of each rule."""
        return [
            _own(f"{sql} AS @{name}", prefix)
            for prefix, rule in self.rules.items()
            for name, sql in getattr(rule, part).items()
        ]


def _own(sql: str, prefix: str) -> str:
    """A rule's SQL with real names. SQL ignores case, so the gathered ones get a mark."""
    return _NAME.sub(lambda name: f"{prefix}_{'g_' * name[1].isupper()}{name[1]}", sql)
