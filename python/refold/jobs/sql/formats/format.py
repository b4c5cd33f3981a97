"""What a format of file table supplies, and what it may use to find a table's schema."""

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from refold.cache.store import Cache
from refold.engine.executor import Executor
from refold.inputs.place import Found
from refold.inputs.source import codec_for
from refold.jobs.sql.duck.database import Database
from refold.jobs.sql.duck.syntax import UnsupportedError
from refold.jobs.sql.formats.files import MULTI_FILE_OPTIONS
from refold.jobs.sql.formats.mirror import Mirror
from refold.jobs.sql.formats.reference import Reference
from refold.jobs.sql.formats.sampling import Sampling
from refold.jobs.sql.formats.table import Schema, TableFiles
from refold.options import Options
from refold.run.evaluator import Evaluator
from refold.run.inputs import InputScanner
from refold.run.notes import Notes

# DuckDB also takes text such as 'false' for these.
_SWITCHES = {"union_by_name", "auto_detect", "allow_quoted_nulls", "null_padding", "ignore_errors"}


class Inference(NamedTuple):
    """The services with which a schema is inferred."""

    database: Database
    mirror: Mirror
    cache: Cache
    notes: Notes
    scanner: InputScanner
    evaluator: Evaluator
    executor: Executor
    options: Options
    sampling: Sampling | None


class Format(NamedTuple):
    """A kind of file table."""

    # The options that it supports, each with the values that it does (None for any).
    options: Mapping[str, tuple[object, ...] | None]
    # It raises `UnsupportedError` for files that DuckDB must read on its own.
    infer: Callable[[TableFiles, Inference], Schema]
    # Whether its files are lines, which may be compressed.
    is_text: bool = True

    def require_supported(self, reference: Reference, files: Sequence[Found]) -> None:
        """It reads nothing."""
        for name, value in reference.options.items():
            allowed = self.options.get(name, None if name in MULTI_FILE_OPTIONS else ())
            if name in _SWITCHES and allowed is None:
                allowed = True, False
            elif name == "compression" and allowed and len(codecs := {*map(codec_for, files)}) == 1:
                allowed = *allowed, codecs.pop() or "none"
            if allowed is not None and value not in allowed:
                raise UnsupportedError(f"refold does not follow its option {name}={value!r}")
        if "collate" in ascii([*map(reference.options.get, ("types", "columns"))]).lower():
            raise UnsupportedError("refold does not follow a collation among its types")
