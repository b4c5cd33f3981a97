"""What the user asks of `refold map`. `docs/map.md` describes each field."""

import re
from typing import NamedTuple

from refold.errors import UsageError, empty_argument
from refold.inputs.head import Field, Head, read_head
from refold.inputs.pipes import Pipe
from refold.inputs.source import Source


class MapRequest(NamedTuple):
    """The options of `refold map`."""

    inputs: tuple[str, ...]
    command: tuple[str, ...]
    output: str | None = None
    each_line: bool = False
    header: bool = False
    allowed_exits: tuple[int, ...] = ()
    key: str | None = None
    field: str | None = None
    into: str | None = None
    json: bool = False
    max_new: int | None = None
    limit: int | None = None
    retry_matching: str | None = None
    in_order: bool = False

    def head_of(self, given: Source | Pipe) -> Head | None:
        field = Field(self.field, self.into, self.json) if self.field and self.into else None
        return read_head(given, self.header, field)


def check_retry_pattern(pattern: str | None, option: str) -> None:
    """An empty one would match every answer, and so pay for them all again."""
    if pattern == "":
        raise empty_argument(option)
    try:
        re.search(pattern or "", "")
    except (re.error, OverflowError, RecursionError, TypeError) as error:
        raise UsageError(f"{option} is not a regular expression: {error}") from None
