"""What a format of file table supplies, and what it may use to find a table's schema."""

import decimal
import re
from collections.abc import Callable, Mapping, Sequence, Set
from typing import Any, NamedTuple

from refold.cache.store import Cache
from refold.engine.executor import Executor
from refold.errors import RefoldError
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
# And for these a text, such as a `--param`, or a number with a point.
_COUNTS = {"skip", "maximum_depth", "map_inference_threshold"}
_LENGTHS = {"max_line_size", "maximum_object_size"}
_WHOLE = re.compile(r"([0-9]{1,18})(\.0*)?")
_LONGEST_RECORD = 256 << 20
_TRUTH = dict.fromkeys(("true", "t", "yes", "y", "1"), True)
_TRUTH |= dict.fromkeys(("false", "f", "no", "n", "0"), False)


def _is_text(value: object) -> bool:
    return isinstance(value, str)


def _is_text_list(value: object) -> bool:
    return isinstance(value, list) and all(map(_is_text, value))


def _is_text_by_name(value: object) -> bool:
    return isinstance(value, dict) and bool(value) and _is_text_list([*value, *value.values()])


def _is_bigint(value: object) -> bool:
    return type(value) is int and value.bit_length() < 64


def _is_share(value: object) -> bool:
    return isinstance(value, int | float | decimal.Decimal) and 0 <= value <= 1


def _converted(option: str, value: object) -> object:
    if option in _SWITCHES:
        return _TRUTH.get(str(value).lower(), value)
    if option in _COUNTS | _LENGTHS and (whole := _WHOLE.fullmatch(str(value))):
        return int(whole[1])
    return value


# By option, the values that refold follows. DuckDB converts or refuses any other.
_IS_FOLLOWED: dict[str, Callable[[Any], bool]] = {
    **dict.fromkeys(_SWITCHES, lambda value: isinstance(value, bool)),
    **dict.fromkeys(("delim", "quote", "escape", "comment", "encoding", "compression"), _is_text),
    **dict.fromkeys(_COUNTS, _is_bigint),
    **dict.fromkeys(_LENGTHS, lambda value: _is_bigint(value) and value <= _LONGEST_RECORD),
    **dict.fromkeys(("names", "force_not_null"), _is_text_list),
    **dict.fromkeys(("columns", "hive_types"), _is_text_by_name),
    **dict.fromkeys(
        ("dateformat", "timestampformat"), lambda value: _is_text(value) or _is_text_by_name(value)
    ),
    "filename": lambda value: value != "",
    "types": lambda value: _is_text_list(value) or _is_text_by_name(value),
    "nullstr": lambda value: not isinstance(value, dict) or _is_text_list([*value]),
    "thousands": lambda value: _is_text(value) and len(value) <= 1,
    "records": lambda value: str(value).lower() in ("auto", "true", "false"),
    "field_appearance_threshold": _is_share,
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


class ReadSpec(NamedTuple):
    """The way to read a table of text, as far as its options and its query say."""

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
    # Only text has one too. It gets the names of the columns that may be used.
    read_spec: Callable[[Reference, Wants, Database], ReadSpec] | None = None

    def normalised(self, reference: Reference) -> Reference:
        """With one name for each option, and one spelling for each truth value and number."""
        options = {}
        for given, value in reference.options.items():
            name = self.synonyms.get(given) or _SYNONYMS.get(given, given)
            if name in options:
                raise RefoldError(f"{reference.function} gets its option {name} under two names")
            options[name] = _converted(name, value)
        return reference._replace(options=options)

    def require_supported(self, reference: Reference, files: Sequence[Found]) -> None:
        """Raises `UnsupportedError` if an option is for DuckDB alone. It reads no file."""
        for name, value in reference.options.items():
            is_known = name in self.options or name in MULTI_FILE_OPTIONS
            is_known = is_known and (name not in _IS_FOLLOWED or _IS_FOLLOWED[name](value))
            if name == "compression" and is_known:
                codecs = {codec_for(found) or "none" for found in files}
                is_known = value in ("auto", "auto_detect") or codecs == {value}
            if not is_known:
                raise UnsupportedError(f"refold does not follow its option {name}={value!r}")
        if "collate" in ascii([*map(reference.options.get, ("types", "columns"))]).lower():
            raise UnsupportedError("refold does not follow a collation among its types")
