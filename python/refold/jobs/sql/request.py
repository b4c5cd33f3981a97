"""What the user asks of `refold sql`."""

import contextlib
import os
from collections.abc import Mapping
from typing import NamedTuple

from refold.errors import UsageError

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
    # The share of the splits that an estimate draws.
    sample: float | None = None
    seed: int | None = None


def format_of(path: str) -> str | None:
    name = path.lower().removesuffix(".gz").removesuffix(".zst")
    return _EXTENSIONS.get(os.path.splitext(name)[1][1:])


def sample_share(given: object, seed: int | None, check: bool) -> float | None:
    """From `5%` or `0.05`."""
    if given is None:
        if seed is not None:
            raise UsageError("--seed is for --sample")
        return None
    if check:
        raise UsageError("--check compares exact answers, so it does not go with --sample")
    spelt, share = str(given).strip(), 0.0
    with contextlib.suppress(ValueError):
        share = float(spelt.removesuffix("%")) / (100 if spelt.endswith("%") else 1)
    # A bare 1 may mean 1%.
    if not (0 < share < 1 or (share == 1 and spelt != "1")):
        raise UsageError(f"--sample takes a share, such as 5% or 0.05, not {spelt!r}")
    return share


def macros() -> str:
    with open(os.path.join(os.path.dirname(__file__), "macros.sql")) as file:
        return file.read()
