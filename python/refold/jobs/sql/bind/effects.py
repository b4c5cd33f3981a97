"""What a statement without a parse tree may do, as far as its words tell."""

import re
from collections.abc import Sequence

from refold.jobs.sql.bind import names
from refold.jobs.sql.duck.statements import Statement, StatementKind
from refold.jobs.sql.duck.tokens import outline

_CHANGES_ROWS = re.compile(
    r"(insert (or \w+ )?into|merge into|update|delete from|truncate( table)?|copy(?! from )) "
)
_CREATE = re.compile(r"create (or replace )?(temp |temporary )?table (if not exists )?")
_CONSTRAINTS = {"primary", "unique", "check", "default", "references", "not", "as", "collate"}
# By their first words, statements whose effects end with the database, if that is in memory.
_INWARD = re.compile(
    "(insert|update|delete|merge|truncate|with|use|begin|start|commit|end|rollback|abort|detach"
    "|analyze|vacuum|checkpoint|comment|(create|drop|alter) (or replace )?(temp(orary)? |unique )?"
    "(schema|table|view|index|sequence|type)) "
)
_DROP = re.compile(r"drop (table|view) (if exists )?")
_ALTER = re.compile("alter table (if exists )?")
_RENAME = re.compile("alter (table|view) .* rename to ")
_KEEPS_ROWS = re.compile("(comment on|create (unique )?index|create (or replace )?type|analyze) ")
_BEGINS = re.compile("(begin|start) (transaction |work )?")
_COMMITS = re.compile("(commit|end) (transaction |work )?")


def written_table(statement: Statement) -> list[str] | None:
    """The name of the one table whose rows it changes, if it is of such a kind."""
    if statement.kind is StatementKind.COPY or statement.writes_in_cte:
        return None
    return _name_after(_CHANGES_ROWS, statement)


def created(statement: Statement) -> list[str] | None:
    """The name of the table that it creates."""
    return _name_after(_CREATE, statement)


def has_constraints(table: Statement) -> bool:
    """That includes defaults, collations and IF NOT EXISTS."""
    return bool(table.words() & _CONSTRAINTS)


def dropped(statement: Statement) -> list[str] | None:
    """The name of the table or view that it drops."""
    return _name_after(_DROP, statement)


def altered(statement: Statement) -> list[str] | None:
    """The name of the table that it alters."""
    return _name_after(_ALTER, statement)


def renamed(statement: Statement) -> list[str] | None:
    """The new name of the table or view that it renames."""
    return _name_after(_RENAME, statement)


def _name_after(words: re.Pattern[str], statement: Statement) -> list[str] | None:
    start = words.match(outline(statement.tokens))
    return next(names.dotted(statement.tokens[start[0].count(" ") :]), None) if start else None


def only_reads(statement: Statement) -> bool:
    """Whether it leaves the rows of every table as they are, but for one that it creates."""
    kinds = StatementKind.QUERY, StatementKind.COPY, StatementKind.TABLE, StatementKind.SETTING
    return statement.kind in kinds or bool(_KEEPS_ROWS.match(outline(statement.tokens)))


def sees_catalog(statement: Statement) -> bool:
    """Whether it may look at tables that it does not name."""
    first = statement.tokens[0].word
    return exports(statement) or statement.shows() or first in ("pragma", "call", "import")


def exports(statement: Statement) -> bool:
    """Whether it copies a whole database, with its definitions."""
    return outline(statement.tokens).startswith(("export ", "copy from database "))


def attaches_file(statement: Statement) -> bool:
    paths = [token.string for token in statement.tokens if token.text[0] == "'"]
    return statement.tokens[0].word == "attach" and paths != [":memory:"]


def stays_inside(statement: Statement) -> bool:
    """Whether it is of a kind that touches only the databases. It may still read files."""
    if statement.tokens[0].word == "attach":
        return not attaches_file(statement)
    return bool(_INWARD.match(outline(statement.tokens))) and "copy" not in statement.words()


def creates_trigger(statement: Statement) -> bool:
    return (
        statement.kind is StatementKind.OTHER and "trigger" in outline(statement.tokens).split()[:5]
    )


def is_about_transaction(statement: Statement) -> bool:
    return statement.tokens[0].word in ("begin", "start", "commit", "end", "rollback", "abort")


def has_idle_transactions(script: Sequence[Statement]) -> bool:
    """Whether its transactions, if any, make no difference: all commit, and none outlasts it."""
    own = [outline(one.tokens) for one in script if is_about_transaction(one)]
    are_paired = all(map(_BEGINS.fullmatch, own[::2])) and all(map(_COMMITS.fullmatch, own[1::2]))
    return not own or (are_paired and not any(map(attaches_file, script)))


def replaces(statement: Statement) -> bool:
    return outline(statement.tokens).startswith("create or replace ")


def is_temporary(statement: Statement) -> bool:
    return bool(re.match("create (or replace )?temp(orary)? ", outline(statement.tokens)))
