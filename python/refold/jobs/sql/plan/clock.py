"""Puts its value in the place of a bound such as `now() - INTERVAL 7 DAY`, so that a step can have
the condition."""

import contextlib
from collections.abc import Iterable, Set

import duckdb

from refold.jobs.sql.bind import expand
from refold.jobs.sql.bind.functions import CLOCK_WORDS, Functions, Nature
from refold.jobs.sql.duck import syntax
from refold.jobs.sql.duck.database import CLOCK, Database
from refold.jobs.sql.duck.syntax import Tree, mentions
from refold.jobs.sql.plan.comparisons import comparisons, family_of
from refold.jobs.sql.plan.regions import regions

# Each has one value for a whole query.
_STEADY = {*CLOCK, "ago", "getvariable"}


def fix_bounds(
    query: Tree, columns: Iterable[str], but: Set[str], functions: Functions, database: Database
) -> set[str]:
    """Gives the SQL of the values that it has put in. `columns` are those of the file tables."""
    nodes = list(syntax.walk(query))
    aliases = [name for n in nodes for name in (n.get("alias"), *n.get("column_name_alias", ()))]
    aliases += (name for node in nodes for name in node.get("aliases", ()))
    if CLOCK_WORDS & {str(name).lower() for name in (*columns, *aliases)}:
        return set()

    def is_bound(expression: Tree) -> bool:
        pure = _without_clock(expression, functions)
        return not (mentions(pure) or functions.natures(pure))

    fixed = set()
    bounds = [bound for one in comparisons(query, is_bound) for bound in one.bounds]
    bounds += (bound for one in regions(query, functions, is_bound) for bound in one.bounds)
    for bound in bounds:
        value = _value_of(bound, database) if functions.natures(bound) else None
        if value and (spelt := expand.sql_of(value, database.main)) not in but:
            syntax.replace(bound, value)
            fixed.add(spelt)
    return fixed


def _without_clock(expression: Tree, functions: Functions) -> Tree:
    pure: Tree = syntax.copy(expression)
    for node in syntax.walk(pure):
        name = syntax.function_name(node)
        if name in _STEADY and functions.nature(name) == Nature.VOLATILE:
            node["function_name"] = "abs"
        elif ".".join(node.get("column_names", ())).lower() in CLOCK_WORDS:
            syntax.replace(node, syntax.constant("INTEGER", "0"))
    return pure


def _value_of(bound: Tree, database: Database) -> Tree | None:
    database.stop_clock()
    main = database.main
    with contextlib.suppress(duckdb.Error):
        source = f"(SELECT {expand.sql_of(bound, main)}) AS t(bound)"
        [(text, kind, is_exact)] = main.rows(
            "SELECT bound::VARCHAR, typeof(bound), cast_to_type(bound::VARCHAR, bound) = bound "
            f"FROM {source}"
        )
        if is_exact and kind == "VARCHAR":
            # A variable's text takes the type of the other side, as a literal does.
            return syntax.constant("STRING", text)
        # A polygon is a list of lists.
        if is_exact and family_of(kind.partition("[")[0]):
            return main.expression(f"CAST({syntax.literal(text)} AS {kind})")
    return None
