"""Turns the query of an INSERT into one that gives rows of its table."""

import re

from refold.jobs.sql.bind import names
from refold.jobs.sql.duck import statements, syntax
from refold.jobs.sql.duck.database import Columns
from refold.jobs.sql.duck.statements import Statement

_HEADER = re.compile(
    r"insert into \S+ (\. \S+ )*(?P<how>by name |by position )?(?P<list>\( .* \) )?"
)


def as_rows(insert: Statement, sql: str, given: Columns, table: Columns) -> str | None:
    """`sql` has the columns `given`. None if DuckDB is to judge the statement."""
    tokens = statements.tokenize(insert.text[: insert.spans["query"][0]])
    outline = "".join(
        f"{'name' if one.string is not None else one.text.lower()} " for one in tokens
    )
    if not (header := _HEADER.fullmatch(outline)) or (header["how"] and header["list"]):
        return None
    targets = [name for name, _ in (given if header["how"] == "by name " else table)]
    if header["list"]:
        start = outline[: header.start("list")].count(" ")
        targets = [".".join(path) for path in names.dotted(tokens[start:])]
    places = {name: at for at, name in enumerate(names.folded(targets))}
    own = names.folded([name for name, _ in table])
    if not (len(places) == len(targets) == len(given) and places.keys() <= {*own}):
        return None
    items = []
    for key, (name, kind) in zip(own, table, strict=True):
        value, at = f"CAST(NULL AS {kind})", places.get(key)
        if at is not None:
            # A plain cast of a file's column would take the file's text, which INSERT does not.
            value = f"c{at}" if given[at][1] == kind else f"cast_to_type(c{at}, {value})"
        items.append(f"{value} AS {syntax.identifier(name)}")
    listed = ", ".join(f"c{at}" for at in range(len(given)))
    return f"SELECT {', '.join(items)} FROM ({sql}\n) AS t({listed})"
