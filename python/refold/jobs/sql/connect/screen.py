"""Tells by a statement's words, in microseconds, that it reads no file and can go to DuckDB.

All that is kept here is a hint. A name too many costs one closer look for each shape of statement.
"""

import re
import weakref
from collections.abc import Iterable, Mapping, Set
from typing import Any

import duckdb

from refold.jobs.sql.bind import effects, geometry
from refold.jobs.sql.connect.host import Host
from refold.jobs.sql.connect.made import MadeTables
from refold.jobs.sql.duck.statements import Statement, StatementKind
from refold.jobs.sql.formats.reference import ENDINGS, READERS
from refold.report.progress import caller

_WORD = re.compile(r"\w+")
_LITERAL = re.compile(r"'[^']*'|\b\d+\b")
_DEFINING = {"view", "macro", "function", "attach", "database"}
_BUILT_IN = {*READERS, *(ending[1:] for ending in ENDINGS), *_DEFINING, *geometry.NAMES}
# After a statement with one of these, a name may mean something else.
_MOVING = {"use", "search_path", "schema"}
_DEFINED = """
    SELECT view_name FROM duckdb_views() WHERE NOT internal
    UNION ALL
    SELECT function_name FROM duckdb_functions() WHERE NOT internal"""
_MOST_SHAPES = 10_000

# The words by which a statement may come to a file. Connections to one file share its views, so
# the whole process shares these.
_hints = {*_BUILT_IN}
# It grows whenever one of them may have got another meaning.
_definitions = 0
_has_relations = False
# By the names under which they are registered, the SQL of the relations that others have captured.
SOURCES: dict[str, str] = {}


def add_hints(names: Iterable[str]) -> None:
    global _definitions
    _hints.update(word for name in names for word in _WORD.findall(name.lower())[-1:])
    _definitions += 1


def scan(host: Host) -> None:
    """For a database that may have brought its own definitions."""
    add_hints(name for (name,) in host.rows(_DEFINED))


def names_files(sql: object) -> bool:
    """Whether it calls a reader."""
    return isinstance(sql, str) and not READERS.keys().isdisjoint(_WORD.findall(sql.lower()))


def expect_relations() -> None:
    """From here on, a variable may hold a relation that reads files."""
    global _has_relations
    _has_relations = True


def capture(relations: Mapping[str, tuple[Any, str]]) -> list[tuple[str, Any]]:
    """`relations` has a handle and its SQL for each variable. Gives each name with its handle."""
    for handle, sql in relations.values():
        SOURCES[handle.name] = sql
        weakref.finalize(handle, SOURCES.pop, handle.name)
    return [(name, handle) for name, (handle, _) in relations.items()]


class Screen:
    """The quick test of which of one connection's statements need no closer look."""

    def __init__(self, made: MadeTables) -> None:
        self._made = made
        # The shapes that have passed a closer look, and the names that it has found to lead to no
        # file. They hold while the definitions are in that state.
        self._shapes: set[object] = set()
        self._harmless: set[str] = set()
        self._state: object = None
        # Whether a rollback may take away macros that refold has provided. Nothing is learnt then.
        self.is_unsettled = False

    def passes(self, sql: str) -> bool:
        words = {*_WORD.findall(sql.lower())}
        if _has_relations and _names_relation(sql):
            return False
        if self._state != (state := (_definitions, self._made.version)) or words & _MOVING:
            self._state, self._shapes, self._harmless = state, set(), set()
        if words & _hints <= self._harmless and words.isdisjoint(self._made.words):
            return True
        return self._shape(sql) in self._shapes

    def let_pass(self, sql: str) -> None:
        """From now on pass this statement, and all that differ from it only in their constants."""
        if len(self._shapes) > _MOST_SHAPES:
            self._shapes.clear()
        if not self.is_unsettled:
            self._shapes.add(self._shape(sql))

    def note_harmless(self, names: Set[str]) -> None:
        if not self.is_unsettled:
            self._harmless |= names & _hints - _BUILT_IN

    def note_passed(self, sql: str, host: Host, statement: Statement) -> None:
        """DuckDB has run it as it is, after a closer look."""
        first, renamed = statement.tokens[0].word, effects.renamed(statement)
        if statement.kind in (StatementKind.VIEW, StatementKind.TABLE_MACRO) or renamed:
            add_hints(renamed or [statement.name])
        elif first in ("attach", "import", "copy", "create") and _DEFINING & statement.words():
            scan(host)
        elif first not in ("drop", "alter"):
            self.let_pass(sql)

    def _shape(self, sql: str) -> object:
        words = {*_WORD.findall(sql.lower())}
        return frozenset(words & _hints | words & self._made.words), _LITERAL.sub("", sql)


def _names_relation(sql: str) -> bool:
    frame = caller()
    own, outer, relation = frame.f_locals, frame.f_globals, duckdb.DuckDBPyRelation
    return any(
        word in SOURCES or type(own[word] if word in own else outer.get(word)) is relation
        for word in _WORD.findall(sql)
    )
