"""CSV and TSV tables."""

import itertools
import re
from collections.abc import Sequence
from typing import IO, Any, NamedTuple

from refold import _core
from refold.errors import RefoldError
from refold.inputs.records import Marking
from refold.inputs.source import Piece, Source
from refold.inputs.unread import UnscannedSource
from refold.jobs.sql.duck.syntax import UnsupportedError
from refold.jobs.sql.formats import advice, csv_types, layout, survey
from refold.jobs.sql.formats.advice import FirstValue
from refold.jobs.sql.formats.csv_split import CsvReader, Values
from refold.jobs.sql.formats.csv_types import FileForms
from refold.jobs.sql.formats.format import Format, Inference
from refold.jobs.sql.formats.layout import Layout
from refold.jobs.sql.formats.survey import Finding, Problem, Survey
from refold.jobs.sql.formats.table import Schema, TableFiles, context_of, label_of

SYNONYMS = {
    **dict.fromkeys(("sep", "separator", "delimiter"), "delim"),
    **dict.fromkeys(("dtypes", "column_types"), "types"),
    "column_names": "names",
    "null": "nullstr",
    "date_format": "dateformat",
    "timestamp_format": "timestampformat",
    "maximum_line_size": "max_line_size",
}
_ON_VALUES = ("nullstr", "allow_quoted_nulls", "decimal_separator", "max_line_size")
_ON_FORMATS = ("dateformat", "timestampformat")
_ON_SPEED = ("sample_size", "files_to_sniff", "buffer_size", "parallel")
_UNDETECTED = {"delim": ",", "quote": '"', "escape": '"', "header": False, "skip": 0, "comment": ""}
# Forms tell apart the dates that such a format does.
_NUMERIC_FORMAT = re.compile(
    r"%-?[dmyY]([-/. ])%-?[dmyY]\1%-?[dmyY]([ T]%-?[HI]:%M\W*(%[Sfpz]\W*)*Z?)?"
)
_FLAGS = ("has records", "multiline", "quoted", "other quotes", "empty rows")


_OPTIONS: dict[str, tuple[object, ...] | None] = {
    **dict.fromkeys((*_ON_VALUES, *_ON_FORMATS, *_ON_SPEED, *_UNDETECTED)),
    **dict.fromkeys(("columns", "names", "types", "all_varchar", "normalize_names")),
    **dict.fromkeys(("auto_detect", "new_line", "null_padding", "ignore_errors")),
    "strict_mode": (True,),
    "encoding": ("utf-8", "UTF-8"),
    "compression": ("auto", "auto_detect"),
}


def _infer(files: TableFiles, inference: Inference) -> Schema:
    return _CsvInference(files, inference).schema()


CSV = Format(_OPTIONS, _infer)


class _CsvInference:
    """The inference of one table's layouts and types."""

    def __init__(self, files: TableFiles, inference: Inference) -> None:
        self._files, self._inference, self._notes = files, inference, inference.notes
        self._sources, self._paths = files.sources, files.paths
        given = files.options(*_ON_SPEED, "compression")
        if not given.pop("auto_detect", True):
            if "columns" not in given:
                raise UnsupportedError("auto_detect is off, and no columns are given")
            given = _UNDETECTED | given
        for name in _ON_FORMATS if "columns" not in given else ():
            if name in given and not _NUMERIC_FORMAT.fullmatch(given[name]):
                raise UnsupportedError(f"types under {name}={given[name]!r} need columns=")
        self._given = given
        nulls = given.get("nullstr", "")
        self._nulls: list[str] = nulls if isinstance(nulls, list) else [nulls]
        quoted_nulls = bool(given.get("allow_quoted_nulls", True))
        self._values = self._nulls, quoted_nulls, given.get("decimal_separator", ".")

    def schema(self) -> Schema:
        if remembered := self._notes.recall(self._memory):
            try:
                return self._detect_with(remembered["layouts"], remembered["heads"])
            except (UnsupportedError, RefoldError):
                pass  # The rows may have outgrown a layout that their header kept.
        return self._detect_with([], {})

    @property
    def _memory(self) -> str:
        return f"layouts{label_of(self._files.reference)} {self._given}"

    def _detect_with(self, layouts: list[Any], heads: dict[str, int]) -> Schema:
        known = [Layout.of(fields) for fields in layouts]
        names = [self._head_name(source) for source in self._sources]
        by_head = {name: known[heads[name]] for name in names if name in heads}
        by_form: dict[bytes | None, Layout] = {}
        for name, source in zip(names, self._sources, strict=True):
            if name not in by_head:
                head, main = source.first_chunk(), self._inference.database.main
                form = layout.first_row_form(head)
                found = by_form.get(form) or layout.detect(source, head, known, self._given, main)
                by_head[name] = found
                known += [found] * (found not in known)
                if form and found.is_bare:
                    by_form[form] = found
        self._layouts = [by_head[name] for name in names]

        self._findings, _, self._unsurveyed = self._survey()
        samples = {ascii(sample): sample for sample in map(_sample, self._findings)}
        if not (named := [sample for sample in samples.values() if sample.layout.names]):
            raise UnsupportedError("it is empty")
        by_name = bool(self._files.reference.options.get("union_by_name"))
        columns, formats, overrides = csv_types.detect(
            named, self._given, by_name, self._inference.database.main, self._inference.cache
        )
        self._formats = formats | {n: self._given[n] for n in _ON_FORMATS if n in self._given}
        for sample in named:
            lacking = set(map(str.lower, columns)) - set(map(str.lower, sample.layout.names))
            if lacking and sample.has_records and not by_name:
                raise UnsupportedError(f"one of its files has no column {min(lacking)}")

        used = {one: index for index, one in enumerate(dict.fromkeys(self._layouts))}
        heads = {name: used[one] for name, one in by_head.items()}
        self._notes.remember(self._memory, {"layouts": list(used), "heads": heads})
        options = {name: self._given[name] for name in _ON_VALUES if name in self._given}
        return Schema(
            columns,
            CsvReader(self._values, options | self._formats),
            self._layouts,
            spans_files=self._spans_files(),
            known_options=self._known_options(columns),
            overrides=overrides,
            why_text=self._why_text,
            warnings=self._doubts(columns),
            unsurveyed=self._unsurveyed,
        )

    def _head_name(self, source: Source) -> str:
        # With padding, the longest row decides the layout.
        is_short = source.size < 4 * self._inference.options.chunk_size
        whole = self._given.get("null_padding") or (
            is_short and self._inference.options.complete_lines
        )
        return (source.outline.digest if whole else source.outline.first)[:12].hex()

    def _survey(self) -> Survey:
        """Every line end is first taken to end a record, which saves most files a pass."""
        given = (
            self._files,
            self._layouts,
            self._spans_files(),
            _CsvSurveyor(self._values),
            self._inference,
        )
        pairs = list(zip(self._sources, self._layouts, strict=True))
        # The shortest chunks have a quarter of the usual size.
        smallest = self._inference.options.chunk_size // 4
        self._mark_records([pair for pair in pairs if pair[1].preamble > smallest])
        findings, problem, _ = found = survey.survey(*given)
        if problem or any(finding["multiline"] for finding in findings):
            self._mark_records(pairs)
            findings, problem, _ = found = survey.survey(*given)

        for finding in findings if "quote" not in self._given else ():
            outranked = not finding["quoted"] or Layout.of(finding["layout"]).quote != '"'
            if finding["other quotes"] and outranked:
                path = self._paths[finding["file"]]
                raise UnsupportedError(
                    f"it is not clear whether ' is a quote in {path}; set quote="
                )
        if problem:
            raise self._refusal(problem)
        return found

    def _mark_records(self, pairs: Sequence[tuple[Source, Layout]]) -> None:
        if any(isinstance(source, UnscannedSource) for source, _ in pairs):
            raise UnsupportedError("only a scan can tell where its records end")
        self._inference.scanner.mark_records(
            [Marking(source, one, one.quoting()) for source, one in pairs]
        )

    def _refusal(self, problem: Problem) -> Exception:
        where, one = problem.describe(self._paths), self._layouts[problem.file]
        if problem.fault != "fields" or one.pad or self._suggests_other_layout(problem):
            return UnsupportedError(where)
        if self._line(problem.file, 0).lstrip(b"\xef\xbb\xbf").startswith(b"sep="):
            path = self._paths[problem.file]
            return RefoldError(f"{path} starts with a line `sep=`. Use read_csv with skip=1.")
        # DuckDB would often read such a file as one column, or skip the rows above this one.
        return RefoldError(
            f"{where}, where the other rows have {len(one.names)}.\n"
            "Correct it, or use read_csv with ignore_errors=true to leave such rows out, or with "
            "null_padding=true to fill them up."
        )

    def _suggests_other_layout(self, problem: Problem) -> bool:
        """Whether the line may be a comment, or fits the first line by another delimiter."""
        first, line = (self._line(problem.file, number) for number in (0, problem.line))
        others = b"" if "delim" in self._given else b",;|\t"
        own = self._layouts[problem.file].delimiter.encode()
        fits = (0 < line.count(d) == first.count(d) for d in others.replace(own, b""))
        return line.startswith(b"#") or any(fits)

    def _line(self, file: int, number: int) -> bytes:
        with self._sources[file].open() as raw, open(raw.fileno(), "rb", closefd=False) as lines:
            return next(itertools.islice(lines, number, None), b"")

    def _doubts(self, columns: dict[str, str]) -> list[str]:
        doubts: list[str] = []
        for name, seen in self._seen().items():
            option = f"{columns.get(name, '').lower()}format"
            pattern = "" if option in self._given else self._formats.get(option, "")
            doubts += advice.on_column(name, seen, pattern, option)
        for one, path in dict(zip(self._layouts, self._paths, strict=True)).items():
            doubts += advice.on_layout(one, path, self._given)
        if empty := [self._paths[found["file"]] for found in self._findings if found["empty rows"]]:
            doubts.append(f"{empty[0]} has rows of nothing but delimiters, which count as NULLs")
        return doubts

    def _seen(self) -> dict[str, list[FirstValue]]:
        seen: dict[str, list[FirstValue]] = {}
        for finding in self._findings:
            names, path = Layout.of(finding["layout"]).names, self._paths[finding["file"]]
            for name, forms in zip(names, finding["columns"], strict=False):
                seen.setdefault(name, []).extend(
                    FirstValue(form, value, path + f", line {line + 1}" * (not self._unsurveyed))
                    for form, (line, value) in forms.items()
                )
        return seen

    def _why_text(self, name: str) -> str | None:
        if self._given.keys() & {"all_varchar", "columns"}:
            return None
        return advice.why_text(name, self._seen().get(name, ()), self._nulls)

    def _spans_files(self) -> bool:
        return len({one[:3] for one in self._layouts if one.names}) == 1

    def _known_options(self, columns: dict[str, str]) -> dict[str, object] | None:
        layouts = {one._replace(lead="") for one in self._layouts if one.names}
        if len(layouts) > 1 or any(one.pad for one in layouts):
            return None
        [one] = layouts
        types = {} if "columns" in self._given else {"types": columns}
        return {**one.options(), **self._formats, **types, "header": one.header, "sample_size": 1}


def _sample(finding: Finding) -> FileForms:
    columns = [csv_types.column_sample(forms) for forms in finding["columns"]]
    return FileForms(Layout.of(finding["layout"]), finding["has records"], columns)


class _CsvSurveyor(NamedTuple):
    """The surveyor of CSV records."""

    values: Values

    def look(self, file: IO[bytes], piece: Piece) -> tuple[Finding, tuple[int, str, int] | None]:
        one = Layout.of(context_of(piece))
        lines, flags, columns, problem = _core.survey_csv(file, piece.span(), one, self.values)
        finding = {"layout": one, "lines": lines, "columns": list(map(survey.forms_of, columns))}
        return finding | dict(zip(_FLAGS, flags, strict=True)), problem

    def add(self, finding: Finding, later: Finding) -> None:
        finding.update((flag, finding[flag] or later[flag]) for flag in _FLAGS)
        for forms, more in zip(finding["columns"], later["columns"], strict=True):
            survey.add_forms(forms, more, finding["lines"])

    def signature(self, finding: Finding) -> object:
        return _sample(finding), [finding[flag] for flag in _FLAGS]
