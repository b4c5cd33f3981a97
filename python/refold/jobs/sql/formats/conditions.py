"""From the predicates that DuckDB offers a scan to the core's conditions, which mean just the same.

DuckDB does not apply one that is accepted. So whatever is in any doubt is left to it.
"""

import datetime
import struct
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from duckdb._sources.nodes import Binary, Col, In, Lit, Node, Postfix, exact_value

_LEAST, _GREATEST = -(1 << 63), (1 << 63) - 1
# A condition is translated again for each split.
_MOST_CONSTANTS = 200
_EPOCH = datetime.datetime(1970, 1, 1)
# By the kind of the core's reading, the type of the constants with which it is compared.
_TYPES = {"integer": "BIGINT", "double": "DOUBLE", "date": "DATE", "timestamp": "TIMESTAMP"}
_TYPES |= {"instant": "TIMESTAMP WITH TIME ZONE", "text": "VARCHAR"}

# The core's `Condition`.
Condition = dict[str, Any]


def of(predicate: Node, requests: Mapping[str, Any]) -> Condition | None:
    """`requests` are the core's, by the names of their columns."""
    match predicate:
        case Binary("AND" | "OR" as word):
            parts = [of(part, requests) for part in operands(predicate, word)]
            return {"all" if word == "AND" else "any": parts} if all(parts) else None
        case Postfix("IS NULL" | "IS NOT NULL" as test, Col((name,))):
            field = _field(requests[name])
            return field and {"null": [field, test == "IS NULL"]}
        case Binary(operator, Col((name,)), Lit() as constant):
            return _compared(_field(requests[name]), operator, [constant])
        case In(Col((name,)), constants) if len(constants) <= _MOST_CONSTANTS:
            return _compared(_field(requests[name]), "=", constants)
    return None


def among(request: Any, kind: str, values: Sequence[Any]) -> Condition | None:
    """That a column has one of many `values` of that type, of which one may be NULL."""
    field = _field(request)
    if not field or _TYPES[field["reading"].get("kind", "text")] != kind:
        return None
    known = [value for value in values if value is not None]
    tests = {"BIGINT": {"key": [field, known]}, "VARCHAR": {"among": [field, known, True]}}
    nulls = [{"null": [field, True]}] * (len(known) < len(values))
    return {"any": [tests[kind], *nulls]} if kind in tests else None


def columns_in(predicates: Iterable[Node]) -> Iterator[str]:
    pending = [*predicates]
    while pending:
        match pending.pop():
            case Col((name, *_)):
                yield name
            case Binary(_, left, right):
                pending += left, right
            case Postfix(_, operand) | In(operand):
                pending.append(operand)


def operands(predicate: Node, word: str) -> Iterator[Node]:
    """A long chain is nested as deeply as it is long."""
    pending = [predicate]
    while pending:
        if isinstance(node := pending.pop(), Binary) and node.op == word:
            pending += node.right, node.left
        else:
            yield node


def _field(request: Any) -> dict[str, Any] | None:
    field = request.get("field") if isinstance(request, dict) else None
    return field if field and str(field["reading"].get("kind", "text")) in _TYPES else None


def _compared(
    field: Mapping[str, Any] | None, operator: str, constants: Sequence[Any]
) -> Condition | None:
    if not field:
        return None
    kind = _TYPES[field["reading"].get("kind", "text")]
    if not all(isinstance(one, Lit) and one.type == kind and exact_value(one) for one in constants):
        return None
    if kind == "VARCHAR":
        texts = [one.value for one in constants]
        return {"among": [field, texts, operator == "="]} if operator in ("=", "!=") else None
    ranks = [rank for one in constants if (rank := rank_of(one.value)) is not None]
    if len(ranks) < len(constants):
        return None
    ranges = [pair for rank in sorted({*ranks}) for pair in _ranges(operator, rank)]
    return {"within": [field, [(least, most) for least, most in ranges if least <= most]]}


def _ranges(operator: str, rank: int) -> list[tuple[int, int]]:
    below, above = (_LEAST, rank - 1), (rank + 1, _GREATEST)
    closed = {"=": (rank, rank), "<=": (_LEAST, rank), ">=": (rank, _GREATEST)}
    return [below, above] if operator == "!=" else [(closed | {"<": below, ">": above})[operator]]


def rank_of(value: object) -> int | None:
    """As the core's `Test` has it. Python's first and last dates stand for the infinities too."""
    match value:
        case int():
            return value
        case float():
            size: int = struct.unpack("q", struct.pack("d", abs(value)))[0]
            return -size if value < 0 else size
        case datetime.datetime() if datetime.MINYEAR < value.year < datetime.MAXYEAR:
            return (value - _EPOCH) // datetime.timedelta(microseconds=1)
        case datetime.date() if datetime.MINYEAR < value.year < datetime.MAXYEAR:
            return (value - _EPOCH.date()).days
    return None
