"""What a script has set for its whole process, and a direct call of its function would see."""

import csv
import decimal
import locale
import sys
from typing import Any

_DIALECT = (
    *("delimiter", "quotechar", "escapechar", "doublequote"),
    *("skipinitialspace", "lineterminator", "quoting", "strict"),
)


class LibrarySettings:
    """The settings of libraries in this process. Where it is unpickled, they take effect."""

    def __reduce__(self) -> tuple[Any, ...]:
        context = decimal.getcontext().copy()
        context.clear_flags()
        dialects = [
            (name, {field: getattr(csv.get_dialect(name), field) for field in _DIALECT})
            for name in sorted(csv.list_dialects())
        ]
        places = locale.setlocale(locale.LC_ALL)
        return _apply, (context, dialects, csv.field_size_limit(), places, sys.getrecursionlimit())


def _apply(
    context: decimal.Context,
    dialects: list[tuple[str, dict[str, Any]]],
    longest_field: int,
    places: str,
    deepest: int,
) -> None:
    decimal.setcontext(context)
    for name, fields in dialects:
        csv.register_dialect(name, **fields)
    csv.field_size_limit(longest_field)
    locale.setlocale(locale.LC_ALL, places)
    sys.setrecursionlimit(deepest)
