"""CSV and TSV tables: their options, their layouts, and how several files make one table."""

import re
import unicodedata
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from refold.errors import RefoldError
from refold.inputs.layout import Layout
from refold.inputs.records import Marking
from refold.jobs.sql.duck.database import Database
from refold.jobs.sql.duck.syntax import UnsupportedError
from refold.jobs.sql.formats import options, text
from refold.jobs.sql.formats.doubts import ENCODING_ADVICE
from refold.jobs.sql.formats.findings import Findings
from refold.jobs.sql.formats.format import Format, Inference, ReadSpec
from refold.jobs.sql.formats.reference import Reference
from refold.jobs.sql.formats.schema import NO_VALUES, SchemaBuilder
from refold.jobs.sql.formats.table import Schema, TableFiles, Wants

_SYNONYMS = {
    **dict.fromkeys(("sep", "separator", "delimiter"), "delim"),
    **dict.fromkeys(("dtypes", "column_types"), "types"),
    "column_names": "names",
    "null": "nullstr",
    "maximum_line_size": "max_line_size",
}
# refold reads every row, takes any line end and has its own limits, so these change nothing.
_IDLE = ("sample_size", "files_to_sniff", "buffer_size", "parallel", "new_line", "max_line_size")
_OPTIONS = {
    *("delim", "quote", "escape", "comment", "skip", "header", "encoding", "compression"),
    *("columns", "names", "types", "all_varchar", "normalize_names", "auto_detect"),
    *("nullstr", "allow_quoted_nulls", "force_not_null", "decimal_separator", "thousands"),
    *("dateformat", "timestampformat", "null_padding", "ignore_errors", "strict_mode", *_IDLE),
}
_KEYWORDS = "SELECT keyword_name FROM duckdb_keywords() WHERE keyword_category <> 'column_name'"
_MORE_KEYWORDS = {"struct", "columns", "try_cast", "generated", "map", "tuple"}


def _infer(files: TableFiles, inference: Inference) -> Schema:
    given = files.reference.options
    tops = text.tops_of(files, _sniff_options(given), inference)
    named = _Namer(given, inference.database).layouts(files.paths, [top.layout for top in tops])
    layouts, findings = _Surveys(files, inference).of(named, [top.parts_records for top in tops])
    _require_alike(files.paths, layouts, bool(given.get("union_by_name")))

    builder = SchemaBuilder(files, findings, inference.database)
    found = {column["key"]: column for column in findings.columns}
    for at, name in enumerate(_table_names(layouts, given)):
        own = found.get(key := name.lower(), NO_VALUES | {"key": key})
        builder.add(name, own, _type_of(name, at, given))
    distinct = {id(top): (top, one) for top, one in zip(tops, layouts, strict=True) if one["names"]}
    dialect = text.common([_dialect(one, top.skip) for top, one in distinct.values()])
    schema = builder.schema(layouts, dialect, [*_on_headers(files.paths, layouts, given)])
    return schema._replace(notes=text.title_note(files, tops))


def _read_spec(reference: Reference, wants: Wants, database: Database) -> ReadSpec:
    namer = _Namer(reference.options, database)

    def columns(path: str, found: Layout, _: Sequence[str]) -> tuple[Layout, list[str]]:
        [layout] = namer.layouts([path], [found])
        return layout, _needed([layout], wants, reference.options)

    return ReadSpec(_sniff_options(reference.options), columns)


CSV = Format(_OPTIONS, _infer, _SYNONYMS, _read_spec)


def _needed(layouts: Sequence[Layout], wants: Wants, given: Mapping[str, Any]) -> list[str]:
    """In lower case. Under `ignore_errors`, a column with a type decides which rows there are."""
    return [
        name.lower()
        for at, name in enumerate(_table_names(layouts, given))
        if wants(name) or (given.get("ignore_errors") and _type_of(name, at, given))
    ]


def _sniff_options(given: Mapping[str, Any]) -> dict[str, Any]:
    """The core's `csv::Options`."""
    if not given.get("auto_detect", True):
        if "columns" not in given:
            raise RefoldError("auto_detect=false needs the names and types in columns=")
        given = {"delim": ",", "header": False, "skip": 0, **given}
    marks = {
        name: given[name].replace("\0", "")
        for name in ("quote", "escape", "comment")
        if name in given
    }
    if any(len(mark.encode()) > 1 for mark in marks.values()):
        raise RefoldError("quote, escape and comment each take one character of ASCII")
    is_lenient = not given.get("strict_mode", True)
    if is_lenient and marks.get("escape", "") not in ("", marks.get("quote", '"')):
        raise UnsupportedError("refold does not follow an escape outside quotes")
    if given.get("skip", 0) < 0:
        raise RefoldError("skip takes a number of lines")
    nulls = given.get("nullstr", [])
    return {
        "format": "csv",
        "delimiter": given["delim"].replace("\\t", "\t") if "delim" in given else None,
        **marks,
        "skip": given.get("skip"),
        "header": given.get("header"),
        "width": len(given["columns"]) if "columns" in given else None,
        "nulls": [] if isinstance(nulls, dict) else options.texts_of(nulls),
        "pads": given.get("null_padding", False),
        "ignores": given.get("ignore_errors", False),
        "is_lenient": is_lenient,
    }


class _Namer:
    """The renamer of columns, for the options `names`, `columns` and `normalize_names`."""

    def __init__(self, given: Mapping[str, Any], database: Database) -> None:
        self._names = [*given.get("columns", given.get("names", ()))]
        self._pads, self._keywords = given.get("null_padding"), None
        if given.get("normalize_names"):
            self._keywords = {word for (word,) in database.main.rows(_KEYWORDS)} | _MORE_KEYWORDS
        if len({name.lower() for name in self._names}) < len(self._names):
            raise RefoldError("the names of the columns must differ in more than case")

    def layouts(self, paths: Sequence[str], found: Sequence[Layout]) -> list[Layout]:
        if self._names:
            _require_one_order(paths, found)
        named: dict[int, Layout] = {}
        for path, layout in zip(paths, found, strict=True):
            if id(layout) not in named:
                named[id(layout)] = layout | {"names": self._of(layout["names"], path)}
        return [named[id(layout)] for layout in found]

    def _of(self, own: list[str], path: str) -> list[str]:
        if own and len(self._names) > len(own) and not self._pads:
            raise RefoldError(f"names has {len(self._names)} names, and {path} {len(own)} columns")
        if self._keywords is not None:
            own = _distinct([_normalised(name, self._keywords) for name in own])
        return own and _distinct([*self._names, *own[len(self._names) :]])


def _normalised(name: str, keywords: set[str]) -> str:
    letters = unicodedata.normalize("NFD", name).encode("ascii", "ignore").decode().lower()
    plain = "_".join(re.sub(r"[^\w\s]", "", letters).split()) or "_"
    return f"_{plain}" if plain in keywords or plain[0].isdigit() else plain


def _distinct(names: Sequence[str]) -> list[str]:
    repeats: dict[str, int] = {}
    distinct = []
    for name in names:
        while name.lower() in repeats:
            repeats[name.lower()] += 1
            name = f"{name}_{repeats[name.lower()]}"
        repeats[name.lower()] = 0
        distinct.append(name)
    return distinct


def _require_one_order(paths: Sequence[str], layouts: Sequence[Layout]) -> None:
    """Names that the user gives go by position."""
    first: dict[frozenset[str], tuple[str, list[str]]] = {}
    for path, layout in zip(paths, layouts, strict=True):
        names = [name.lower() for name in layout["names"]]
        other, order = first.setdefault(frozenset(names), (path, names))
        if order != names:
            raise RefoldError(
                f"{path} has the columns of {other} in another order, and names= and columns= go "
                "by position. Give types= instead."
            )


class _Surveys:
    """The surveys of one table. Rows below the top may show that a layout has to change."""

    def __init__(self, files: TableFiles, inference: Inference) -> None:
        self._files, self._inference, self._given = files, inference, files.reference.options

    def of(self, layouts: list[Layout], parted: Sequence[bool]) -> tuple[list[Layout], Findings]:
        """Every line end is first taken to end a record, which saves most files a pass."""
        findings = self._survey(layouts, parted)
        if findings.problem and not all(parted):
            findings = self._survey(layouts, parted := [True] * len(layouts))
        while wider := self._widened(layouts, findings):
            findings = self._survey(layouts := wider, parted)
        if findings.problem and not self._given.keys() & {"escape", "null_padding"}:
            escaped = [one | {"escape": ord("\\")} for one in layouts]
            if not (other := self._survey(escaped, parted)).problem:
                layouts, findings = escaped, other
        needed = {*_needed(layouts, self._files.wants, self._given)}
        # The advice on a row of the wrong width depends on all its columns.
        is_ragged = findings.problem and findings.problem["fault"]["kind"] == "fields"
        needs_others = any(one["needs_others"] for one in findings.columns if one["key"] in needed)
        if needs_others and self._files.is_head and layouts[0]["delimiter"] != ",":
            raise UnsupportedError("later rows may show that a point parts thousands")
        if is_ragged or needs_others:
            findings = self._survey(layouts, parted, Wants())
        text.require_readable(findings, layouts)
        return layouts, findings._replace(
            columns=[c for c in findings.columns if c["key"] in needed]
        )

    def _survey(
        self, layouts: Sequence[Layout], parted: Sequence[bool], wants: Wants | None = None
    ) -> Findings:
        pairs = zip(self._files.sources, layouts, parted, strict=True)
        markings = [
            Marking(source, one)
            for source, one, is_parted in pairs
            if is_parted and one["is_split"]
        ]
        text.require_scanned([marking.source for marking in markings])
        self._inference.scanner.mark_records(markings)
        delimiters = {one["delimiter"] for one in layouts if one["names"]}
        delimiter = min(delimiters)[:1] if len(delimiters) == 1 else ""
        for_types = {"delimiter": delimiter or None, "has_several_dialects": len(delimiters) > 1}
        names = _needed(layouts, self._files.wants if wants is None else wants, self._given)
        return text.survey(self._files, layouts, names, self._inference, {}, for_types)

    def _widened(self, layouts: list[Layout], findings: Findings) -> list[Layout] | None:
        """Under `null_padding` a file has as many columns as its longest row."""
        problem = findings.problem
        if not problem or problem["fault"]["kind"] != "fields" or "columns" in self._given:
            return None
        if not (layout := layouts[at := problem["record"]["at"]["file"] - 1])["pads"]:
            return None
        width = findings.widest if len(layouts) == 1 else problem["fault"]["detail"]
        more = (f"column{n:0{len(str(width - 1))}}" for n in range(len(layout["names"]), width))
        wider = layout | {"names": _distinct([*layout["names"], *more]), "trailing": 0}
        return [*layouts[:at], wider, *layouts[at + 1 :]]


def _table_names(layouts: Sequence[Layout], given: Mapping[str, Any]) -> list[str]:
    named = [layout["names"] for layout in layouts if layout["names"]]
    spelt: dict[str, str] = {}
    for names in named if given.get("union_by_name") else named[:1]:
        for name in names:
            spelt.setdefault(name.lower(), name)
    return [*spelt.values()] or [*given.get("columns", given.get("names", ["column0"]))]


def _type_of(name: str, at: int, given: Mapping[str, Any]) -> str | None:
    types = given.get("columns", given.get("types", {}))
    own = (
        (types[at : at + 1] or [None])[0]
        if isinstance(types, list)
        else options.for_column(types, name)
    )
    return own or ("VARCHAR" if given.get("all_varchar") else None)


def _require_alike(paths: Sequence[str], layouts: Sequence[Layout], by_name: bool) -> None:
    named = [(path, one) for path, one in zip(paths, layouts, strict=True) if one["names"]]
    for path, layout in named[1:]:
        first_path, first = named[0]
        if layout["names"] == first["names"]:
            continue
        if bool(layout["header"]) != bool(first["header"]):
            headed, bare = (path, first_path) if layout["header"] else (first_path, path)
            raise RefoldError(
                f"{headed} seems to have a header, and {bare} none.\n"
                "Give header=true or header=false if they are alike, or else read them apart."
            )
        own, wanted = ({name.lower() for name in one["names"]} for one in (layout, first))
        if not by_name and (wanted - own or not layout["header"]):
            lacks = [name for name in first["names"] if name.lower() not in own]
            what = f"lacks the column {lacks[0]} of" if lacks else "has more columns than"
            raise RefoldError(f"{path} {what} {first_path}.\n{options.UNION_ADVICE}")


def _on_headers(
    paths: Sequence[str], layouts: Sequence[Layout], given: Mapping[str, Any]
) -> Iterator[str]:
    wanted = {name.lower() for name in _table_names(layouts, given)}
    for path, layout in {id(one): (p, one) for p, one in zip(paths, layouts, strict=True)}.values():
        names, header = layout["names"], layout["header"] or ""
        if new := [name for name in names if name.lower() not in wanted]:
            yield f"{path} has a new column {new[0]}, which only union_by_name=true reads"
            return
        if "\ufffd" in header and not layout["encoding"]:
            raise RefoldError(
                f"{path}, line {layout['lead']}: the header is not UTF-8. {ENCODING_ADVICE}"
            )
        if header and "quote" not in given and all(re.fullmatch("'.*'", name) for name in names):
            yield f"the names in {path} are in single quotes. If those quote, give quote=''''."
            return


def _dialect(layout: Layout, skip: int) -> dict[str, object]:
    marks = {name: chr(layout[name]) if layout[name] else "" for name in ("quote", "escape")}
    delimiter = layout["delimiter"].replace("\t", "\\t") + " " * layout["is_spaced"]
    return {"delim": delimiter, **marks, "skip": skip, "header": layout["header"] is not None}
