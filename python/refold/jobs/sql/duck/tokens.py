"""SQL as tokens, for what DuckDB gives no tree."""

import itertools
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import duckdb

_DEPTHS = {"(": 1, "[": 1, "{": 1, ")": -1, "]": -1, "}": -1}


class Token(NamedTuple):
    """A word, a string or a sign in SQL."""

    text: str
    start: int
    # A name or a keyword, without quotes and in lower case.
    word: str

    @property
    def end(self) -> int:
        return self.start + len(self.text)

    @property
    def string(self) -> str | None:
        """The content of a string or of a quoted name."""
        quote = self.text[0]
        return self.text[1:-1].replace(2 * quote, quote) if quote in "'\"" else None

    @property
    def outlined(self) -> str:
        """Its text in lower case, but only `"` for a quoted name and `'` for any string."""
        if self.text[0] == '"':
            return '"'
        return "'" if self.text[-1] == "'" or " " in self.text else self.text.lower()


def tokenize(text: str) -> list[Token]:
    """The tokens of some SQL, without its comments."""
    data, tokens = text.encode(), []
    starts = [*duckdb.tokenize(text), (len(data), None)]
    at = len(data[: starts[0][0]].decode())
    for (start, kind), (end, _) in itertools.pairwise(starts):
        spaced = data[start:end].decode()
        spelt, name = spaced.rstrip(), kind.name if kind else ""
        if name != "comment" and spelt:
            word = spelt.strip('"').lower() if name in ("keyword", "identifier") else ""
            tokens.append(Token(spelt, at, word))
        at += len(spaced)
    return tokens


def outline(tokens: Iterable[Token]) -> str:
    """Text for patterns to match: one word for each token, and a space after each."""
    return "".join(f"{token.outlined} " for token in tokens)


def calls_in(tokens: Iterable[Token]) -> set[str]:
    """The words that stand before a bracket."""
    return {a.word for a, b in itertools.pairwise(tokens) if b.text == "("}


def cte_names(tokens: Sequence[Token]) -> Iterator[Token]:
    """The name of each CTE, where it is defined."""
    for index, token in enumerate(tokens[1:-2], 1):
        if tokens[index - 1].text.lower() in ("with", "recursive", ","):
            last = closing(tokens, index + 1) if tokens[index + 1].text == "(" else index
            after = [one.text.lower() for one in tokens[last + 1 : last + 3]]
            if after in (["as", "("], ["as", "not"], ["as", "materialized"], ["using", "key"]):
                yield token


def comma_separated(tokens: Sequence[Token]) -> Iterator[Sequence[Token]]:
    """The items of a list. A comma within brackets separates none."""
    start = depth = 0
    for at, token in enumerate([*tokens, Token(",", 0, "")]):
        depth += _DEPTHS.get(token.text, 0)
        if token.text == "," and not depth:
            yield from filter(None, [tokens[start:at]])
            start = at + 1


def closing(tokens: Sequence[Token], opening: int) -> int:
    """The index of the bracket that closes the one at `opening`."""
    depth = 0
    for index in range(opening, len(tokens)):
        depth += (tokens[index].text == "(") - (tokens[index].text == ")")
        if not depth:
            break
    return index
