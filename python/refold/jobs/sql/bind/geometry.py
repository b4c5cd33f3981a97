"""The macros of `geometry.sql`: their definitions, and whether a macro is one of them."""

import functools
import re
from collections.abc import Iterable, Mapping, Sequence

from refold.jobs.sql import request
from refold.jobs.sql.duck import statements
from refold.jobs.sql.duck.connection import Connection
from refold.jobs.sql.duck.statements import Statement
from refold.jobs.sql.duck.tokens import Token, closing, comma_separated, tokenize

CIRCLE, POLYGON, KEY = "within_distance", "within_polygon", "hilbert_key"
NAMES = frozenset((CIRCLE, POLYGON, KEY))


@functools.cache
def definitions() -> Mapping[str, Statement]:
    """By name, each after those that it calls."""
    texts = re.findall(r"(?ms)^CREATE .*?;$", request.macros(request.GEOMETRY_MACROS))
    return {macro.name: macro for macro in (statements.read(text, "CREATE") for text in texts)}


def named_in(text: str) -> set[str]:
    """A name may also stand in a string, as for `query`."""
    lower = text.lower()
    return {name for name in NAMES if name in lower}


def needed_for(names: Iterable[str]) -> list[Statement]:
    """The definitions of these macros and of their parts, each after those that it calls."""
    needed = set(names)
    for name, macro in reversed([*definitions().items()]):
        needed |= macro.calls() if name in needed else set()
    return [macro for name, macro in definitions().items() if name in needed]


def inlined(template: str, **values: str) -> str:
    """The expression `template` with these macros written out, and SQL in place of some names."""
    return f"({_spelt(tokenize(template), {n: f'({sql})' for n, sql in values.items()})})"


def _spelt(tokens: Sequence[Token], values: Mapping[str, str]) -> str:
    """No macro has a parameter within a lambda, or a field or a lambda named like a parameter."""
    parts, at = [], 0
    while at < len(tokens):
        token, end = tokens[at], at
        if macro := definitions().get(token.word):
            end = closing(tokens, at + 1)
            arguments = comma_separated(tokens[at + 2 : end])
            given = (f"({_spelt(one, values)})" for one in arguments)
            names = (name.word for name in tokenize(macro.part("list"))[1::2])
            body = [one for one in macro.tokens if one.start >= macro.spans["query"][0]]
            parts.append(f"({_spelt(body, dict(zip(names, given, strict=True)))})")
        else:
            parts.append(values.get(token.word, token.text))
        at = end + 1
    return " ".join(parts)


def is_standard(macro: Statement, connection: Connection) -> bool:
    """Whether it is one of them, as it is written there or as DuckDB's catalog prints it."""

    def parsed(one: Statement) -> object:
        return connection.parse(f"SELECT f{one.part('list')}, {one.part('query')}")

    may_be = macro.name in NAMES or macro.name.startswith("refold_")
    own = definitions().get(macro.name) if may_be else None
    return own is not None and (own.text == macro.text or parsed(own) == parsed(macro))
