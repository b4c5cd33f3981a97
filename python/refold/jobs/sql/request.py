"""What the user asks of `refold sql`."""

import contextlib
import os
from collections.abc import Mapping
from typing import NamedTuple

from refold.errors import UsageError
from refold.run.output import BINARY_FORMATS

LOG_MACROS, GEOMETRY_MACROS = "macros.sql", "geometry.sql"
FORMATS = ("table", "csv", "tsv", "json", "jsonl", "parquet", "markdown")
_EXTENSIONS = {"ndjson": "jsonl", "md": "markdown", "txt": "table"} | {f: f for f in FORMATS}
_EXTENSIONS |= {"tab": "tsv", "pq": "parquet", "parq": "parquet"}
_OTHER_FORMATS = BINARY_FORMATS | {
    *("html", "htm", "xml", "yaml", "yml", "toml", "tex", "rst", "rtf", "sql", "psv", "svg"),
    *("geojson", "kml"),
}
_COMPRESSIONS = {".gz": ".gz", ".gzip": ".gz", ".zst": ".zst", ".zstd": ".zst"}
_OTHER_COMPRESSIONS = {
    ".bz2",
    ".bzip2",
    ".xz",
    ".lzma",
    ".zip",
    ".7z",
    ".lz4",
    ".snappy",
    ".br",
    ".tgz",
}


class Typed(str):
    """A parameter's value as typed on a command line, which may be meant as a number."""


class SqlRequest(NamedTuple):
    """A script, and where its results go."""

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


def compression_of(path: str) -> str:
    """The ending by which DuckDB compresses a file as `path` asks, if it does ask."""
    return _COMPRESSIONS.get(os.path.splitext(path)[1].lower(), "")


def format_of(path: str, given: str | None) -> str:
    """The format of the output at `path`, unless its name would promise something else."""
    stem, ending = os.path.splitext(path.lower())
    if ending in _OTHER_COMPRESSIONS:
        raise UsageError(f"cannot write {path}: refold compresses only as .gz and .zst")
    if is_compressed := ending in _COMPRESSIONS:
        ending = os.path.splitext(stem)[1]
    if not given and ending[1:] in _OTHER_FORMATS:
        raise UsageError(
            f"refold does not write the format {ending}. It writes {', '.join(FORMATS)}.\n"
            "Name another output, or give --format."
        )
    kind = given or _EXTENSIONS.get(ending[1:], "csv")
    if is_compressed and kind in ("table", "markdown"):
        raise UsageError(f"cannot write {path}: refold does not compress the format {kind}")
    return kind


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


def macros(*names: str) -> str:
    """The text of these files of macros, or of all."""
    texts = []
    for name in names or (LOG_MACROS, GEOMETRY_MACROS):
        with open(os.path.join(os.path.dirname(__file__), name)) as file:
            texts.append(file.read())
    return "\n".join(texts)
