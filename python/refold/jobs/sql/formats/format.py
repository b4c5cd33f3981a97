"""What a format of file table supplies, and what it may use to find a table's schema."""

from collections.abc import Callable, Mapping, Sequence, Set
from typing import Any, NamedTuple

from refold.cache.store import Cache
from refold.engine.executor import Executor
from refold.inputs.layout import Layout
from refold.inputs.place import Found
from refold.inputs.source import codec_for
from refold.jobs.sql.duck.database import Database
from refold.jobs.sql.duck.syntax import UnsupportedError
from refold.jobs.sql.formats.files import MULTI_FILE_OPTIONS
from refold.jobs.sql.formats.reference import Reference
from refold.jobs.sql.formats.sampling import Sampling
from refold.jobs.sql.formats.table import Schema, TableFiles, Wants
from refold.options import Options
from refold.run.evaluator import Evaluator
from refold.run.inputs import InputScanner
from refold.run.notes import Notes

_SYNONYMS = {"date_format": "dateformat", "timestamp_format": "timestampformat"}
# DuckDB also takes a number or a text for these.
_SWITCHES = {
    *("union_by_name", "auto_detect", "allow_quoted_nulls", "null_padding", "ignore_errors"),
    *("header", "all_varchar", "normalize_names", "strict_mode", "convert_strings_to_integers"),
    "virtual_hosts",
}
_RECORD_SIZES, _LONGEST_RECORD = ("max_line_size", "maximum_object_size"), 256 << 20
_TRUTH = dict.fromkeys(("true", "t", "yes", "y", "1"), True)
_TRUTH |= dict.fromkeys(("false", "f", "no", "n", "0"), False)
_TYPES: dict[str, type | tuple[type, ...]] = {
    **dict.fromkeys(_SWITCHES, bool),
    **dict.fromkeys(("delim", "quote", "escape", "comment", "thousands", "encoding"), str),
    **dict.fromkeys(("skip", "maximum_depth", "map_inference_threshold"), int),
    **dict.fromkeys(("dateformat", "timestampformat"), (str, dict)),
    **dict.fromkeys(("names", "force_not_null"), list),
    "types": (list, dict),
    "columns": dict,
}


class Inference(NamedTuple):
    """The services with which a schema is inferred."""

    database: Database
    cache: Cache
    notes: Notes
    scanner: InputScanner
    evaluator: Evaluator
    executor: Executor
    options: Options
    sampling: Sampling | None


class Approach(NamedTuple):
    """How a table of text is read, as far as its options and its query say."""

    # The core's `SniffOptions`.
    options: Mapping[str, Any]
    # From a file's path, what its top shows, and its first keys: its layout, and the names of the
    # columns to parse.
    columns: Callable[[str, Layout, Sequence[str]], tuple[Layout, Sequence[str | None]]]


class Format(NamedTuple):
    """A kind of file table."""

    options: Set[str]
    # Only text has one. It raises `UnsupportedError` for files that DuckDB must read on its own.
    infer: Callable[[TableFiles, Inference], Schema] | None = None
    synonyms: Mapping[str, str] = {}
    # Likewise. It gets the names of the columns that may be used.
    approach: Callable[[Reference, Wants, Database], Approach] | None = None

    def normalised(self, reference: Reference) -> Reference:
        """With one name for each option, and one spelling for true and for false."""
        options = {}
        for given, value in reference.options.items():
            name = self.synonyms.get(given) or _SYNONYMS.get(given, given)
            options[name] = _TRUTH.get(str(value).lower(), value) if name in _SWITCHES else value
        return reference._replace(options=options)

    def require_supported(self, reference: Reference, files: Sequence[Found]) -> None:
        """It reads nothing."""
        for name, value in reference.options.items():
            is_known = name in self.options or name in MULTI_FILE_OPTIONS
            if name == "compression" and is_known:
                codecs = {codec_for(found) or "none" for found in files}
                is_known = value in ("auto", "auto_detect") or codecs == {value}
            if name in _RECORD_SIZES and isinstance(value, int) and value > _LONGEST_RECORD:
                is_known = False
            if not is_known or not isinstance(value, _TYPES.get(name, object)):
                raise UnsupportedError(f"refold does not follow its option {name}={value!r}")
        if "collate" in ascii([*map(reference.options.get, ("types", "columns"))]).lower():
            raise UnsupportedError("refold does not follow a collation among its types")
