"""The values of `$name`, which are bound and never pasted in."""

import datetime
import decimal
import os
import re
import uuid
from collections.abc import Mapping, Sequence

from refold.errors import UsageError
from refold.jobs.sql.duck.statements import Statement
from refold.jobs.sql.request import Typed

_NUMBER = re.compile(r"-?(0|[1-9][0-9]{0,18})(\.[0-9]{1,18})?")
# Beside these, DuckDB converts text to whatever the other side is.
_TAKES_TEXT = {"=", "==", "<>", "!=", "||", "like", "ilike", "in"}
_EXACT = re.compile(r"U?(TINYINT|SMALLINT|INTEGER|BIGINT|HUGEINT)|BIGNUM|DECIMAL\(.*\)")
_ARITHMETIC = {"+", "-", "*", "/", "//", "%"}
_PLAIN = str, bytes, int, float, decimal.Decimal, uuid.UUID
_MOMENTS = datetime.date, datetime.time, datetime.timedelta


class Numeral(str):
    """A number that is bound as text, so that `1.10` can match a text column.

    It is bound as a number where DuckDB would convert that text to a type that may round it.
    """

    @property
    def number(self) -> int | decimal.Decimal:
        return decimal.Decimal(self) if "." in self else int(self)

    def beside(self, kind: str) -> object:
        """`kind` is the type to which DuckDB would convert the text."""
        return self.number if _EXACT.fullmatch(kind) else str(self)


def settled(given: Mapping[str, object], script: Sequence[Statement]) -> dict[str, object]:
    """The values to bind. Raises unless they are those that the script names."""
    # For each use of a name, the tokens on its two sides.
    uses: dict[str, list[set[str]]] = {}
    for statement in script:
        for name, sides in statement.parameters():
            uses.setdefault(name, []).append(sides)
    names = {name.lower() for name in given}
    if "prepare" not in {s.tokens[0].word for s in script} and (lacking := uses.keys() - names):
        raise UsageError(f"the query needs ${min(lacking)}. Add --param {min(lacking)}=VALUE.")
    if unused := names - uses.keys():
        raise UsageError(f"the query has no parameter ${min(unused)}")
    return {
        name: _typed(value, uses[name.lower()]) if isinstance(value, Typed) else value
        for name, value in given.items()
    }


def _typed(text: str, uses: Sequence[set[str]]) -> object:
    """The value to bind for a `--param`, which has these `uses`.

    As text, `1.5` would be rounded to be compared with integers, and could not be multiplied.
    """
    is_text = all(sides & _TAKES_TEXT and not sides & _ARITHMETIC for sides in uses)
    if not _NUMBER.fullmatch(text):
        return str(text)
    return Numeral(text) if is_text else Numeral(text).number


def plain(value: object, name: str) -> object:
    """The same as plain data, which can be part of a key."""
    if hasattr(value, "tolist"):
        return plain(value.tolist(), name)
    if isinstance(value, list | tuple):
        return [plain(item, name) for item in value]
    if isinstance(value, dict):
        return {key: plain(item, name) for key, item in value.items()}
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if value is None or isinstance(value, (*_PLAIN, *_MOMENTS)):
        return value
    raise UsageError(f"the parameter {name} is a {type(value).__name__}, which SQL has no type for")
