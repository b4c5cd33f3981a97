"""What the user asks of `refold sql`."""

import os
from collections.abc import Mapping
from typing import NamedTuple

FORMATS = ("table", "csv", "tsv", "json", "jsonl", "parquet", "markdown")
_EXTENSIONS = {"ndjson": "jsonl", "md": "markdown", "txt": "table"} | {f: f for f in FORMATS}


class Typed(str):
    """A parameter's value as typed on a command line, which may be meant as a number."""


class Request(NamedTuple):
    script: str
    parameters: Mapping[str, object]
    # The script's path, by which it stays one job when it is edited.
    file: str | None = None
    output: str | None = None
    format: str = "csv"
    # The terminal's columns, if a table goes there.
    width: int | None = None


def format_of(path: str) -> str | None:
    name = path.lower().removesuffix(".gz").removesuffix(".zst")
    return _EXTENSIONS.get(os.path.splitext(name)[1][1:])


def macros() -> str:
    with open(os.path.join(os.path.dirname(__file__), "macros.sql")) as file:
        return file.read()
