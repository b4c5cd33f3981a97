"""Splits a script into statements, and finds the query inside each.

DuckDB gives a tree for queries only, so what stands around one is read as tokens.
"""

import enum
import itertools
import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import duckdb

from refold.jobs.sql.duck.copy_options import options_in
from refold.jobs.sql.duck.tokens import Token, calls_in, closing, outline, tokenize

# These patterns match a statement's `outline`, less what stands in brackets.
_DOTTED = r'[\w"]+ (?:\. [\w"]+ )*'
_NAME = rf"(?P<name>{_DOTTED})"
_CREATE = r"create (?:or replace )?(?:temp |temporary )?"
_NEW_NAME = rf"(?P<guard>if not exists )?{_NAME}(?P<list>\( \) )?"
_INSERT_INTO = rf'insert (?:or \w+ )?into {_DOTTED}(?:as [\w"]+ )?(?:by name |by position |\( \) )*'
_WRITES = {"insert", "update", "delete", "truncate", "merge", "copy"}
_QUERY_STARTS = {
    *("(", "select", "from", "with", "values", "table", "describe", "summarize", "show", "explain"),
    *("pivot", "unpivot", "pivot_wider", "pivot_longer"),
}
# With one of these options, a COPY does more than replace one file. APPEND alone replaces it too.
_SEVERAL_FILES = re.compile(r"partition_by|per_thread_output|file_size_bytes|\w+_per_file")


class StatementKind(enum.Enum):
    """A kind of statement, with a pattern for its outline."""

    QUERY = r"(?P<query>.*)"
    TABLE = rf"{_CREATE}table {_NEW_NAME}as (?P<query>.*)"
    VIEW = rf"{_CREATE}view {_NEW_NAME}as (?P<query>.*)"
    TABLE_MACRO = rf"{_CREATE}(?:macro|function) {_NEW_NAME}as table (?P<query>.*)"
    MACRO = rf"{_CREATE}(?:macro|function) {_NEW_NAME}as (?P<query>.*)"
    COPY = rf"copy (?:\( (?P<query>)\) |(?P<name>{_DOTTED}|' ))to (?P<target>\S+ ).*"
    INSERT = rf"{_INSERT_INTO}(?P<query>(?:select|from|with) .*)"
    SETTING = r"(?:set|reset) .*"
    OTHER = r".*"


class Statement(NamedTuple):
    """One statement, with the places of its parts."""

    text: str
    kind: StatementKind
    tokens: Sequence[Token]
    gives_rows: bool
    # The text of each part that the kind's pattern names, as a span.
    spans: dict[str, tuple[int, int]]
    # That of its start, in its script.
    line: int = 1

    def part(self, name: str) -> str:
        start, end = self.spans.get(name, (0, 0))
        return self.text[start:end]

    def with_part(self, name: str, new: str) -> str:
        start, end = self.spans[name]
        return self.text[:start] + new + self.text[end:]

    @property
    def name(self) -> str:
        """What it creates or copies, in lower case."""
        return "".join(token.word or token.text for token in tokenize(self.part("name")))

    @property
    def unqualified_name(self) -> str:
        """That name without its database and schema."""
        return self.name.rpartition(".")[2]

    @property
    def query(self) -> str:
        """The query that it holds. A COPY may name a table in the place of one."""
        return self.part("query") or f"FROM {self.part('name')}"

    @property
    def target(self) -> str | None:
        """The path to which a COPY writes, if it is spelt out."""
        return tokenize(self.text[self.spans["target"][0] :])[0].string

    def with_query(self, sql: str) -> str:
        """Its text with `sql` for its `query`."""
        is_named = self.kind is StatementKind.COPY and "name" in self.spans
        return self.with_part("name", f"({sql})") if is_named else self.with_part("query", sql)

    @property
    def option_tokens(self) -> Sequence[Token]:
        """What follows the target of a COPY."""
        return [token for token in self.tokens if token.start >= self.spans["target"][1]]

    @property
    def options(self) -> dict[str, Sequence[Token]]:
        """By its name, the value of each option of a COPY."""
        return options_in(self.option_tokens)

    @property
    def copies_to_one_file(self) -> bool:
        is_copy = self.kind is StatementKind.COPY
        return is_copy and not any(map(_SEVERAL_FILES.fullmatch, self.options))

    @property
    def copies_to_partitions(self) -> bool:
        """Whether it has PARTITION_BY, and would add no files if it were run again."""
        if self.kind is not StatementKind.COPY or "partition_by" not in self.options:
            return False
        # A parameter may be such a pattern for the files' names too.
        texts = [token.text.lower() for token in self.option_tokens]
        has_new_names = any("{uuid" in text or text == "$" for text in texts)
        return not (has_new_names or "append" in self.options)

    @property
    def copies_to_stdout(self) -> bool:
        is_keyword = self.part("target").lower() == "stdout"
        return self.copies_to_one_file and (is_keyword or self.target == "/dev/stdout")

    @property
    def is_macro(self) -> bool:
        return self.kind in (StatementKind.MACRO, StatementKind.TABLE_MACRO)

    @property
    def is_definition(self) -> bool:
        """Whether its query runs only where it is used."""
        is_prepared = self.tokens[0].word == "prepare"
        return is_prepared or self.is_macro or self.kind is StatementKind.VIEW

    @property
    def writes_in_cte(self) -> bool:
        return _has_writing_cte(self.tokens)

    def words(self) -> set[str]:
        return {token.word for token in self.tokens}

    def parameters(self) -> Iterator[tuple[str, set[str]]]:
        """The name in each `$name`, in lower case, with the tokens before and after it.

        Before an item of an IN list stands `in`.
        """
        texts = ["", *(token.text.lower() for token in self.tokens), "", ""]
        # The token before each bracket that is open.
        opened = [""]
        for at, text in enumerate(texts):
            if text in ("(", "["):
                opened.append(texts[at - 1])
            elif text in (")", "]") and len(opened) > 1:
                opened.pop()
            elif text == "$":
                sides = {texts[at - 1], texts[at + 2]}
                is_item = opened[-1] == "in" and sides <= {"(", ",", ")"}
                yield texts[at + 1].strip('"'), {"in"} if is_item else sides

    def shows(self) -> bool:
        """Whether it holds a SHOW."""
        pairs = itertools.pairwise([Token("(", 0, ""), *self.tokens])
        return any(a.text == "(" and b.text.lower() == "show" for a, b in pairs)

    def calls(self) -> set[str]:
        return calls_in(self.tokens)


def split(connection: duckdb.DuckDBPyConnection, script: str) -> list[Statement]:
    found, at, line = [], 0, 1
    for one in connection.extract_statements(script):
        statement = read(one.query, one.type.name)
        start = max(script.find(statement.text, at), at)
        line += script.count("\n", at, start)
        found.append(statement._replace(line=line))
        line, at = line + statement.text.count("\n"), start + len(statement.text)
    return found


def read(given: str, category: str) -> Statement:
    """One statement, of a type that DuckDB calls `category`."""
    kept = [token for token in tokenize(given) if token.text != ";"]
    text = given[kept[0].start : kept[-1].end]
    tokens = [token._replace(start=token.start - kept[0].start) for token in kept]

    outer, index = [], 0
    while index < len(tokens):
        outer.append(tokens[index])
        index = closing(tokens, index) if tokens[index].text == "(" else index + 1
    words, outlined = [token.outlined for token in outer], outline(outer)
    # The token that starts at each place in the outline.
    places = itertools.accumulate((len(word) + 1 for word in words), initial=0)
    token_at = {place: index for index, place in enumerate(places)}

    # DuckDB makes several statements of a PIVOT without IN, and of some ALTERs.
    is_pivot = category == "MULTI" and tokens[0].text.lower() in _QUERY_STARTS
    kinds = [StatementKind.QUERY] if category == "SELECT" or is_pivot else list(StatementKind)[1:]
    kind, match = next((k, m) for k in kinds if (m := re.fullmatch(k.value, outlined, re.DOTALL)))
    spans = {}
    for name in [name for name, value in match.groupdict().items() if value is not None]:
        first, end = (token_at[place] for place in match.span(name))
        inner = outer[first - 1].end, outer[first].start
        spans[name] = (outer[first].start, outer[end - 1].end) if end > first else inner
    gives_rows = kind is StatementKind.QUERY or category in ("PRAGMA", "EXPLAIN", "CALL", "EXECUTE")
    if "returning" in words:
        return Statement(text, StatementKind.OTHER, tokens, True, {})
    if _has_writing_cte(tokens):
        return Statement(text, StatementKind.OTHER, tokens, gives_rows, {})
    return Statement(text, kind, tokens, gives_rows, spans)


def _has_writing_cte(tokens: Sequence[Token]) -> bool:
    """Such a CTE runs even if nothing uses it, and its statement changes data as any other may."""
    for at in range(2, len(tokens) - 1):
        if tokens[at].text == "(" and tokens[at - 1].word in ("as", "materialized"):
            verb = at + 1
            # It may have CTEs of its own.
            if tokens[verb].word == "with":
                end = closing(tokens, at)
                starts = [one + 1 for one in range(verb, end) if tokens[one].text == ")"]
            else:
                starts = [verb]
            if any(tokens[start].text.lower() in _WRITES for start in starts):
                return True
    return False
