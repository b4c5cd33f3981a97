"""What CSV, JSON and logs share: from files' layouts, through their survey, to a table's schema."""

import contextlib
import json
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from refold import _core, text
from refold.cache.columns import column_key
from refold.errors import RefoldError
from refold.inputs.layout import FIRST_TOP, Layout, Problem, Sniffed, sniff
from refold.inputs.place import Found
from refold.inputs.reader import Follower, Following
from refold.inputs.source import Piece, Source, codec_for
from refold.inputs.tree import Node, file_tree, tree_over
from refold.jobs.sql.duck.syntax import UnsupportedError
from refold.jobs.sql.formats import faults, options
from refold.jobs.sql.formats.findings import Findings
from refold.jobs.sql.formats.format import Inference, ReadSpec
from refold.jobs.sql.formats.parsed import ParsedColumns
from refold.jobs.sql.formats.reference import Reference
from refold.jobs.sql.formats.rows import TodaysFile
from refold.jobs.sql.formats.survey import Surveyor
from refold.jobs.sql.formats.table import TableFiles, label_of
from refold.options import Options

# DuckDB's own name for it is none of the WHATWG standard's.
_ENCODINGS = {"latin-1": "latin1"}
# A smaller file is read again in less time than its top is sniffed.
_WORTH_FOLLOWING = 256 << 10


class FileTop(NamedTuple):
    """The layout and the other facts that a file's first bytes show."""

    layout: Layout
    problem: Problem | None
    # For CSV: the lines above the table, and the first of those that refold has passed over.
    skip: int
    title: str | None
    # Whether a chunk is likely to end within its header or within quotes.
    parts_records: bool
    # For JSON, some keys of the first records.
    keys: list[str]


def tops_of(files: TableFiles, given: Mapping[str, Any], inference: Inference) -> list[FileTop]:
    """`given` are the core's `SniffOptions`. A top that the last run has seen is not read again."""
    given = with_encoding(given, files.reference)
    label = f"tops{label_of(files.reference)} {given}"
    last = inference.notes.recall(label) or {"tops": [], "names": {}}
    distinct = [*map(FileTop._make, last["tops"])]
    known = {name: distinct[at] for name, at in last["names"].items()}
    shortest_chunk, now, tops = inference.options.chunk_size // 4, dict[str, FileTop](), []
    for source in files.sources:
        names = _names_of(source)
        if not (name := next((name for name in names if name in known), None)):
            top, size = _sniffed(source, given, shortest_chunk)
            known[name := names[0] if size == FIRST_TOP else names[-1]] = top
        tops.append(top := now.setdefault(name, known[name]))
        if not top.layout["is_split"]:
            require_scanned([source])
            source.keep_last_line()
        if top.problem:
            where = f"{source.path}, line {top.problem['record']['at']['line'] + 1}"
            raise faults.refusal(where, top.problem, top.layout, None)
    spelt = {id(top): json.dumps(top) for top in now.values()}
    index = {one: at for at, one in enumerate(dict.fromkeys(spelt.values()))}
    by_name = {name: index[spelt[id(top)]] for name, top in now.items()}
    inference.notes.remember(label, {"tops": [*map(json.loads, index)], "names": by_name})
    return tops


def with_encoding(given: Mapping[str, Any], reference: Reference) -> Mapping[str, Any]:
    if (encoding := reference.options.get("encoding")) is None:
        return given
    return {**given, "encoding": _ENCODINGS.get(str(encoding).lower(), str(encoding))}


def following(
    reference: Reference, read_spec: ReadSpec, parsed: ParsedColumns, options: Options
) -> Following:
    """The source of followers, which parse the likely columns during the scan."""
    given = with_encoding(read_spec.options, reference)

    def follower(found: Found, top: Callable[[int], bytes]) -> Follower | None:
        if found.stamp.size < _WORTH_FOLLOWING and not codec_for(found):
            return None
        # Whoever reads the scanned file meets the same fault.
        with contextlib.suppress(RefoldError):
            seen = _top_from(sniff(top, given), options.chunk_size // 4)
            if not (seen.problem or seen.parts_records):
                layout, names = read_spec.columns(found.path, seen.layout, seen.keys)
                keys = [*map(column_key, names)]
                return parsed.follower(found.path, top, layout, keys)
        return None

    return follower


def _names_of(source: Source) -> list[str]:
    """Digests that stand for its top: that of its first chunk, if that may do, and its own."""
    first, whole = source.outline.first, f"{source.content} {source.size}"
    is_long = min(source.size, int.from_bytes(first[32:36], "little")) >= FIRST_TOP
    return [first[:12].hex(), whole] if is_long else [whole]


def _sniffed(source: Source, given: Mapping[str, Any], shortest_chunk: int) -> tuple[FileTop, int]:
    if source.disguise and not (source.disguise == "UTF-16" and "encoding" in given):
        advice = "Give encoding='utf-16'." if source.disguise == "UTF-16" else "Give it its ending."
        raise RefoldError(f"{source.path} seems to be {source.disguise}. {advice}")
    found = sniff(source.top, given)
    if source.waiting and not (found.layout["is_split"] and source.size):
        # What is no table of lines has no unfinished line.
        whole = sniff(source.with_last_line().top, given)
        found = found if whole.layout["is_split"] else whole
    return _top_from(found, shortest_chunk), found.size


def _top_from(found: Sniffed, shortest_chunk: int) -> FileTop:
    layout, top, problem, keys, _ = found
    # Another encoding may take twice the bytes.
    parts_records = bool(top) and (top["is_multiline"] or 2 * top["span"][1] > shortest_chunk)
    return FileTop(layout, problem, top.get("skip", 0), top.get("title"), parts_records, keys)


def require_scanned(sources: Sequence[Source]) -> None:
    if not all(source.is_scanned for source in sources):
        raise UnsupportedError("only a scan can tell where its records end")


def leaves(source: Source, context: bytes) -> Node:
    """A file that cannot be split is one leaf."""
    if b'"is_split": true' in context:
        return file_tree(source, context)
    root = source.outline
    piece = Piece(source, context, 0, root.size, 0, root.end_chunk)
    return Node(_core.digest(b"whole", context, root.digest), root.mark, root.size, piece, tuple)


def survey(
    files: TableFiles,
    layouts: Sequence[Layout],
    names: Sequence[str | None],
    inference: Inference,
    for_survey: Mapping[str, Any] = {},
    for_types: Mapping[str, Any] = {},
) -> Findings:
    """Of the columns with these `names`. The last two are the format's own `ValueOptions`."""
    given = files.reference.options
    surveyor = Surveyor(files, {**options.for_survey(given), **for_survey}, inference)
    keys, more = sorted(map(column_key, names)), {**options.for_types(given), **for_types}
    trees = files.trees(layouts, leaves)
    if files.parsed:
        files.parsed.expect([*zip(files.sources, layouts, strict=True)], keys)
        if not files.is_sampled:
            todays = [*map(TodaysFile, files.sources, layouts, trees)]
            files.parsed.rows.update(todays, keys, inference.executor)
    root = tree_over(trees)
    assert root
    return surveyor.findings(root, keys, more)


def require_readable(findings: Findings, layouts: Sequence[Layout]) -> None:
    if problem := findings.problem:
        layout = layouts[problem["record"]["at"]["file"] - 1]
        raise faults.refusal(findings.where(problem["record"]), problem, layout, findings)


def common(pairs: Sequence[Mapping[str, object]]) -> dict[str, object]:
    """The options that all files share."""
    first = pairs[0] if pairs else {}
    return {
        name: value for name, value in first.items() if all(p.get(name) == value for p in pairs)
    }


def title_note(files: TableFiles, tops: Sequence[FileTop]) -> list[str]:
    titled = [(path, top) for path, top in zip(files.paths, tops, strict=True) if top.title]
    if not titled:
        return []
    path, top = titled[0]
    others = f", and likewise in {text.counted(len(titled) - 1, 'more file')}" * (len(titled) > 1)
    lines = text.counted(top.skip, "line")
    return [f"passed over {lines} above the table in {path}, from {top.title!r} on{others}"]
