"""The options of a COPY, read from the tokens after its path."""

from collections.abc import Sequence

from refold.jobs.sql.duck.tokens import Token, closing, comma_separated

_PARTITIONS = "partition", "partitioned"


def options_in(tokens: Sequence[Token]) -> dict[str, Sequence[Token]]:
    """By its name, the value of each that stands in brackets, and that of a `PARTITION BY`."""
    found: dict[str, Sequence[Token]] = {}
    at = 0
    while at < len(tokens):
        end = closing(tokens, at)
        if at > 1 and tokens[at - 2].word in _PARTITIONS and tokens[at - 1].word == "by":
            found["partition_by"] = tokens[at : end + 1]
        elif tokens[at].text == "(":
            found |= map(_named, comma_separated(tokens[at + 1 : end]))
        at = end + 1
    return found


def spelt(value: Sequence[Token], text: str) -> str:
    """SQL for a value in the statement with this `text`. An option without one is on."""
    return text[value[0].start : value[-1].end] if value else "true"


def _named(option: Sequence[Token]) -> tuple[str, Sequence[Token]]:
    name, *value = option
    if value and value[0].word == "by":
        spelling, value = f"{name.word}_by", value[1:]
    else:
        spelling = (name.string or name.word).lower()
    return "partition_by" if spelling == "partitioned_by" else spelling, value
