"""Long lists of constants after IN. Each is put aside, and a short text holds its place.

DuckDB takes half a second to parse 50,000 values, and a plan has it parse its query many times.
"""

import itertools
import re
from collections.abc import Mapping, Sequence

from refold.cache.keys import key_of
from refold.jobs.sql.duck.syntax import RESERVED
from refold.jobs.sql.duck.tokens import Token, tokenize

_FEWEST = 200
_CONSTANT = r"(?:-?\d++(?:\.\d++)?|'(?:[^']++|'')*+')"
_LIST = re.compile(
    rf"(?i:\bIN)\s*\(\s*({_CONSTANT}(?:\s*+,\s*+{_CONSTANT}){{{_FEWEST},}}+)\s*\)", re.ASCII
)
_MARKER = re.compile(rf"'{RESERVED}list [0-9a-f]+'")
_CLAUSES = {"select", "where", "having", "on", "qualify", "from", "by", "pivot", "unpivot", "for"}
_CONDITIONS = {"where", "having", "qualify"}

# By their markers.
Lists = Mapping[str, str]


def put_aside(script: str) -> tuple[str, Lists]:
    """The script with a marker for each long list, and the lists.

    Only lists in conditions are taken, since elsewhere one may be part of a column's name.
    """
    lists: dict[str, str] = {}

    def marked(found: re.Match[str]) -> str:
        lists[marker := f"'{RESERVED}list {key_of('list', found[1])[:16].hex()}'"] = found[1]
        return found[0].replace(found[1], marker + "\n" * found[1].count("\n"))

    short, count = _LIST.subn(marked, script)
    tokens = tokenize(short) if count else []
    # What looks like a list within a string or a comment leaves no such token.
    places = [at for at, token in enumerate(tokens) if token.text in lists]
    is_safe = len(places) == count and all(_is_condition(tokens[:at]) for at in places)
    return (short, lists) if is_safe else (script, {})


def is_in(sql: str) -> bool:
    """Whether it has such a list, so that even a trial of it would take long."""
    return bool(_MARKER.search(sql))


def put_back(sql: str, lists: Lists, is_run: bool = True) -> str:
    """`sql` with its lists. For a query that is only described, each one's first value will do."""

    def values(marker: re.Match[str]) -> str:
        whole = lists[marker[0]]
        return whole if is_run else next(re.finditer(_CONSTANT, whole))[0]

    return _MARKER.sub(values, sql) if lists else sql


def _is_condition(before: Sequence[Token]) -> bool:
    """Whether the next token stands in a condition, and in no select list around that."""
    levels = [""]
    for last, token in itertools.pairwise([Token("", 0, ""), *before]):
        if token.text == ";":
            levels = [""]
        elif token.text == "(":
            levels.append("")
        elif token.text == ")":
            levels = levels[:-1] or [""]
        elif token.text.lower() in _CLAUSES and last.word != "distinct":
            levels[-1] = token.word
    named = [level for level in levels if level]
    return bool(named) and named[-1] in _CONDITIONS and {*named} <= {*_CONDITIONS, "from", "on"}
