"""A table file's layout, which the core finds in its top. Every front end asks here."""

import json
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from refold import _core
from refold.errors import RefoldError

# The first look takes this much, which is what the shortest chunk holds.
FIRST_TOP = 16 << 10

# It has the fields of the core's `Layout`: the encoding, the `lead` lines and the dialect.
Layout = dict[str, Any]
# A `fault`, and the `record` that has it.
Problem = dict[str, Any]


class Sniffed(NamedTuple):
    """What a file's top shows, and how many bytes that took."""

    layout: Layout
    # For CSV, the fields of the core's `Top`.
    top: dict[str, Any]
    problem: Problem | None
    # For JSON, some keys of the first records.
    keys: list[str]
    size: int


def encoded(value: object) -> bytes:
    """As the core takes it."""
    return json.dumps(value).encode()


def sniff(top: Callable[[int], bytes], options: Mapping[str, object]) -> Sniffed:
    """`top` gives a file's first bytes: as many as it is asked for, or all."""
    size = FIRST_TOP
    while not (found := sniff_top(data := top(size), len(data) < size, options)):
        size *= 8
    return found._replace(size=size)


def sniff_top(data: bytes, is_all: bool, options: Mapping[str, object]) -> Sniffed | None:
    """None if it takes more than `data`."""
    try:
        found = json.loads(_core.sniff(data, is_all, encoded(options)))
    except _core.InvalidError as error:
        raise RefoldError(str(error)) from None
    return found and Sniffed(
        found["layout"], found["top"] or {}, found["problem"], found["keys"], len(data)
    )
