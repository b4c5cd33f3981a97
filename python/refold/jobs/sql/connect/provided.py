"""Gives the host the geometry macros that a statement needs, unless it has its own.

They are temporary, so each cursor gets them anew, and no database stores them. Such a macro would
hide the user's of that name, so it is dropped as soon as there is one.
"""

from collections.abc import Set

from refold.jobs.sql.bind import geometry
from refold.jobs.sql.connect.host import Host
from refold.jobs.sql.duck import syntax
from refold.jobs.sql.duck.statements import Statement

_MARK = "provided by refold"
_FUNCTIONS = """
    SELECT lower(function_name), database_name = 'temp' AND comment IS NOT DISTINCT FROM $1
    FROM duckdb_functions() WHERE list_contains($2, lower(function_name))"""


def provide(host: Host, statement: Statement, names: Set[str]) -> bool:
    """For a statement that may come to these `names`. Gives whether any macro has come or gone."""
    if not names:
        return False
    macros = {macro.name: macro for macro in geometry.needed_for(names)}
    found = host.rows(_FUNCTIONS, _MARK, [*macros])
    provided = {name for name, is_provided in found if is_provided}
    users = {name for name, is_provided in found if not is_provided}
    if statement.is_macro:
        users.add(statement.unqualified_name)
    wanted = [one for one in geometry.needed_for(names - users) if one.name not in users | provided]
    for name in provided & users:
        host.run(f"DROP MACRO temp.main.{name}")
    for macro in wanted:
        host.run(macro.text)
        host.run(f"COMMENT ON MACRO temp.main.{macro.name} IS {syntax.literal(_MARK)}")
    return bool(wanted or provided & users)
