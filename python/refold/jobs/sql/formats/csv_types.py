"""From the forms in CSV files to the types that DuckDB would detect from all their rows.

DuckDB decides, on a small file that has the real header and one value of each form.
"""

import itertools
import re
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import duckdb

from refold import _core
from refold.cache.memo import memo
from refold.cache.scratch import Scratch
from refold.cache.store import Cache
from refold.jobs.sql.duck import syntax
from refold.jobs.sql.duck.database import VERSION, Connection, first_line
from refold.jobs.sql.duck.syntax import UnsupportedError
from refold.jobs.sql.formats.layout import Layout, Sniffed, sniff
from refold.jobs.sql.formats.survey import Forms

ISO_DATE = "2000-01-01"
MOMENT = re.compile(r" ?\d+(:|[-/. \\]\d+[-/. \\]\d)")
# These are dates too, unless a number comes before them.
_INFINITY = re.compile(r" ?[-+]?inf")
# DuckDB picks date formats from this many rows, and treats those after them by other rules.
_FIRST_ROWS = 2048

# A column's forms: those of the first rows in their order, and those that come later.
_Column = tuple[list[str], list[str]]


class FileForms(NamedTuple):
    """All that the types of one file depend on."""

    layout: Layout
    has_records: bool
    columns: list[_Column]


class Types(NamedTuple):
    """What DuckDB has detected."""

    columns: dict[str, str]
    # The options `dateformat` and `timestampformat`, where they are needed.
    formats: dict[str, str]
    # Options for where DuckDB's own choice would lose something, or differ from file to file.
    overrides: dict[str, Any]


def column_sample(forms: Forms) -> _Column:
    """Order is kept only where it can matter, so that most files have the same sample."""
    if _core.TEXT_FORM in forms:
        return [_core.TEXT_FORM], []
    may_be_dates = any(MOMENT.match(form) or _INFINITY.match(form) for form in forms)
    if list(forms) == [ISO_DATE] or not may_be_dates:
        return _widest_first(list(forms)), []
    early = [form for form, (line, _) in forms.items() if line < _FIRST_ROWS]
    return early, sorted(forms.keys() - early)


def _widest_first(forms: Sequence[str]) -> list[str]:
    """After `0x1F` DuckDB would go on to DOUBLE, which cannot read it."""
    last = {form for form in forms if _INFINITY.match(form) or re.match("(?i) ?0[xb]", form)}
    return sorted(forms, key=lambda form: (form in last, -len(form), form))


def detect(
    samples: Sequence[FileForms],
    options: Mapping[str, Any],
    by_name: bool,
    connection: Connection,
    cache: Cache,
) -> Types:
    """`options` are the user's for a single file."""
    detector = _Detector(options, by_name, connection, cache.scratch)
    try:
        question = "csv types", VERSION, samples, options, by_name
        return Types(*memo(cache, question, lambda: detector.types(samples)))
    except duckdb.Error as error:
        raise UnsupportedError(f"its files do not agree: {first_line(error)}") from None


class _Detector:
    """One detection of types, on small files that stand for the real ones."""

    def __init__(
        self, options: Mapping[str, Any], by_name: bool, connection: Connection, scratch: Scratch
    ) -> None:
        self._options = {**options, "sample_size": -1}
        self._by_name = by_name
        self._widened: list[str] = []
        self._main, self._scratch = connection, scratch
        nulls = options.get("nullstr", "")
        self._nulls = nulls if isinstance(nulls, list) else [nulls]

    def types(self, samples: Sequence[FileForms]) -> Types:
        paths = [self._write(sample) for sample in samples]
        found = [self._of_file(sample, path) for sample, path in zip(samples, paths, strict=True)]
        columns = dict(zip(samples[0].layout.names, found[0].types, strict=True))
        if len(samples) > 1:
            columns = self._of_all(samples, paths)
        formats: dict[str, set[str | None]] = {"DATE": set(), "TIMESTAMP": set()}
        values: dict[str, list[str]] = {"DATE": [], "TIMESTAMP": []}
        for sample, one in zip(samples, found, strict=True):
            for name, kind, forms in zip(one.layout.names, one.types, sample.columns, strict=True):
                if not (seen := [*forms[0], *forms[1]]) or name not in columns:
                    continue
                self._widened += [name] * (_wider(columns[name], kind) != columns[name])
                columns[name] = _wider(columns[name], kind)
                if len(seen) > _core.MOST_FORMS and kind != "VARCHAR":
                    raise UnsupportedError(f"the column {name} has too many forms of value")
                if kind in formats:
                    formats[kind].add(one.date_format if kind == "DATE" else one.timestamp_format)
                    values[kind] += seen
        chosen = {f"{k.lower()}format": self._one_format(formats[k], values[k]) for k in formats}
        needed = {name: value for name, value in chosen.items() if value}
        overrides: dict[str, Any] = {
            n: v for n, v in needed.items() if len(formats[n.removesuffix("format").upper()]) > 1
        }
        if widened := {name: columns[name] for name in self._widened if name in columns}:
            overrides["types"] = widened
        return Types(columns, needed, overrides)

    def _of_file(self, sample: FileForms, path: str) -> Sniffed:
        layout = sample.layout
        options = self._options | layout.options()
        found = sniff(self._main, path, options if layout.header else {**options, "header": False})
        all_text = set(found.types) == {"VARCHAR"} and "header" not in options
        if (found.layout.header or all_text) != layout.header or found.layout.names != layout.names:
            raise UnsupportedError("whether its first row is a header depends on rows far below")
        options["header"] = layout.header
        [(count,)] = self._main.rows(
            f"SELECT count(*) FROM {syntax.call('read_csv', path, options | {'all_varchar': True})}"
        )
        if count != len(self._rows(sample)):
            raise UnsupportedError("it is not clear on which line its rows begin")

        # In DuckDB's own order an offset may be dropped, or a late number may rule out the dates.
        columns: list[_Column] = [(_widest_first([*a, *b]), []) for a, b in sample.columns]
        if columns == sample.columns:
            return found
        widest = sniff(self._main, self._write(sample._replace(columns=columns)), options)
        types = list(map(_wider, found.types, widest.types))
        self._widened += [
            n for n, a, b in zip(layout.names, types, found.types, strict=True) if a != b
        ]
        return found._replace(types=types)

    def _of_all(self, samples: Sequence[FileForms], paths: list[str]) -> dict[str, str]:
        """DuckDB matches the files' columns, and objects as it would to the real ones."""
        options = {**self._options, "files_to_sniff": -1, "union_by_name": self._by_name}
        if len({str(sample.layout.options()) for sample in samples}) == 1:
            options |= samples[0].layout.options()
        if len({sample.layout.header for sample in samples}) == 1:
            options["header"] = samples[0].layout.header
        query = f"FROM {syntax.call('read_csv', paths, {**options, 'hive_partitioning': False})}"
        self._main.rows(f"SELECT count(*) {query}")
        return dict(self._main.describe(query))

    def _one_format(self, formats: set[str | None], values: list[str]) -> str | None:
        """A file in which day and month could be swapped is read like those that leave no doubt."""
        if formats <= {None, "%Y-%m-%d"} and self._options.get("dateformat") != "%Y-%m-%d":
            return None
        for one in sorted(filter(None, formats)):
            parses = f"try_strptime(v, {syntax.literal(one)}) IS NOT NULL"
            query = f"SELECT bool_and({parses}) FROM unnest($1::VARCHAR[]) AS t(v)"
            if len(formats) == 1 or self._main.rows(query, values)[0][0]:
                return one
        raise UnsupportedError("its files spell dates in different ways")

    def _rows(self, sample: FileForms) -> list[tuple[str | None, ...]]:
        early, late = (list(itertools.zip_longest(*p)) for p in zip(*sample.columns, strict=True))
        early = early or [(None,) * len(sample.columns)] * sample.has_records
        return early + early[-1:] * _FIRST_ROWS * bool(late) + late

    def _write(self, sample: FileForms) -> str:
        layout, path = sample.layout, self._scratch.new_path()
        end = "\r\n" if layout.crlf else "\n"
        with open(path, "w", encoding="utf-8", newline="") as file:
            file.write(layout.lead)
            for row in self._rows(sample):
                file.write(layout.delimiter.join(self._field(form, layout) for form in row) + end)
        return path

    def _field(self, form: str | None, layout: Layout) -> str:
        if form is None:
            return str(self._nulls[0])
        if form in self._nulls and not self._options.get("allow_quoted_nulls", True):
            return layout.quote + form + layout.quote
        if form in self._nulls:
            raise UnsupportedError(f"its nullstr {form!r} looks like other values")
        # Any of these makes a value text.
        form = "".join("?" if c in ('"', "'", "\r", "\n", "#") else c for c in form)
        return layout.quote + form + layout.quote if layout.delimiter in form else form


_WITH_ZONE = "TIMESTAMP WITH TIME ZONE"
_LADDERS = (("BIGINT", "HUGEINT", "BIGNUM", "DOUBLE"), ("DATE", "TIMESTAMP", _WITH_ZONE))


def _wider(one: str, other: str) -> str:
    """The type that loses nothing of either."""
    for ladder in _LADDERS:
        if one in ladder and other in ladder:
            return max(one, other, key=ladder.index)
    return one if one == other else "VARCHAR"
