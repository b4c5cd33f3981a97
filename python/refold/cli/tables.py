"""Tables and JSON on standard output, for the commands that only tell."""

import json
import os
import sys
from collections.abc import Sequence

from refold import text


def print_json(value: object) -> None:
    print(json.dumps(value, indent=2))


def width() -> int | None:
    """That of the terminal, if standard output is one."""
    return os.get_terminal_size().columns or 80 if sys.stdout.isatty() else None


def print_table(titles: Sequence[str], rows: Sequence[Sequence[str]], right: Sequence[int]) -> None:
    """The columns at `right` are numbers. On a terminal, the last column is cut to fit."""
    cells = [titles, *([text.printable(cell) for cell in row] for row in rows)]
    sizes = [max(map(len, column)) for column in zip(*cells, strict=True)]
    most = width()
    for row in cells:
        padded = (
            cell.rjust(size) if at in right else cell.ljust(size)
            for at, (cell, size) in enumerate(zip(row, sizes, strict=True))
        )
        line = "  ".join(padded).rstrip()
        print(line[: most - 3] + "..." if most and len(line) > most else line)
