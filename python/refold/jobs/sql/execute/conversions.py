"""For `--check`: SQL that makes of a text what the core's readings do."""

from collections.abc import Mapping
from typing import Any

from refold.jobs.sql.duck import syntax
from refold.jobs.sql.formats.columns import Column, Reading

_NULL_WORDS = "('', 'na', 'n/a', '#n/a', '\\n', 'null', 'none')"
_NUMBERS = {"integer": "BIGINT", "double": "DOUBLE", "numeral": "VARCHAR"}
_MOMENTS = {"date": "DATE", "time": "TIME", "timestamp": "TIMESTAMP", "instant": "TIMESTAMPTZ"}
_MOMENTS |= {"moment": "VARCHAR"}
_SPACES = "' ' || chr(9) || chr(13) || chr(10) || chr(12)"
# A date, a time of day, a half of the day and a zone, each of which may be missing.
_MOMENT = (
    r"^(\d+[-/. \\][0-9A-Za-z]+[-/. \\]\d+(?: \(BC\))?|[A-Za-z]+ \d+,? \d+)?,?[ T:]?"
    r"(\d+:\d\d(?::\d\d(?:\.\d+)?)?)?(?: *([AaPp])[Mm])? ?(.*)$"
)
_NUMERIC = {"ymd": ("y", "m", "d"), "dmy": ("d", "m", "Y"), "mdy": ("m", "d", "Y")}


def of_field(field: str | None, column: Column, quotes_hide_nulls: bool) -> str:
    """`field` is a column of text. Beside it is one that says whether it may have had quotes."""
    is_bare = f"NOT (q{field} AND {field} = '')" if quotes_hide_nulls and field else "true"
    return _scalar(field or "NULL::VARCHAR", column.reading, is_bare)


def of_record(record: str, column: Column) -> str:
    return _json(record if column.key is None else _member(record, column.key), column.reading, 0)


def _member(value: str, key: str) -> str:
    pointer = "/" + key.replace("~", "~0").replace("/", "~1")
    member = f"json_extract({value}, {syntax.literal(pointer)})"
    return f"CASE WHEN json_type({value}) = 'OBJECT' THEN {member} END"


def _json(value: str, reading: Reading, depth: int) -> str:
    kind, name = reading.get("kind", "text"), f"v{depth}"
    if not isinstance(kind, Mapping):
        text = f"nullif(json({value}), 'null')::VARCHAR" if kind == "json" else f"({value}) ->> '$'"
        return _scalar(text, reading, "true")
    inner: Any
    [(shape, inner)] = kind.items()
    if shape == "struct":
        values = (_json(_member(name, one["key"]), one["reading"], depth + 1) for one in inner)
        names = (syntax.identifier(one["name"]) for one in inner)
        fields = map("{} := {}".format, names, values)
        built = f"struct_pack({', '.join(fields)})"
    else:
        each = f"lambda e{depth}: {_json(f'e{depth}', inner, depth + 1)}"
        built = f"list_transform(json_extract({name}, '$[*]'), {each})"
        if shape == "map":
            built = f"map(json_keys({name}), list_transform(json_extract({name}, '$.*'), {each}))"
    wanted = "ARRAY" if shape == "list" else "OBJECT"
    return _let(name, value, f"CASE WHEN json_type({name}) = '{wanted}' THEN {built} END")


def _let(name: str, value: str, body: str) -> str:
    return f"list_transform([{value}], lambda {name}: {body})[1]"


def _scalar(text: str, reading: Reading, may_be_listed: str) -> str:
    kind, nulls = reading.get("kind", "text"), reading.get("nulls", [])
    is_null = f"{may_be_listed} AND t IN {syntax.literal(nulls)}" if nulls else "false"
    if reading.get("has_null_words"):
        is_null += f" OR lower(trim(t, {_SPACES})) IN {_NULL_WORDS}"
    bare, value = f"trim(t, {_SPACES})", "NULL" if kind == "null" else "t"
    if kind == "boolean":
        value = f"CAST({bare} AS BOOLEAN)"
    elif kind in _NUMBERS:
        point, group = map(syntax.literal, reading.get("notation", {"p": ".", "g": ","}).values())
        plain = f"replace(replace(replace({bare}, {group}, ''), {point}, '.'), chr(8722), '-')"
        value = f"CAST({plain} AS {_NUMBERS[kind]})"
    elif kind in _MOMENTS:
        value = f"CAST({_iso(bare, reading.get('order', 'ymd'))} AS {_MOMENTS[kind]})"
    return _let("t", text, f"CASE WHEN {is_null} THEN NULL ELSE {value} END")


def _iso(text: str, order: str) -> str:
    """A date, a time or both, as ISO 8601 has them."""
    numeric = "-".join(f"%{letter}" for letter in _NUMERIC[order])
    with_names = [f"%d-%{month}-%{year}" for year in "yY" for month in "bB"] + [
        "%b-%d-%Y",
        "%B-%d-%Y",
    ]
    formats = syntax.literal([numeric.replace("Y", "y"), numeric, *with_names])
    dashed = r"regexp_replace(regexp_replace(m.day, '[-/., \\]+', '-', 'g'), '(?i)sept-', 'sep-')"
    year_first = r"regexp_replace(m.day, '^(\d+)\D(\d+)\D', '\1-\2-')"
    day = rf"""CASE WHEN regexp_matches(m.day, '^\d{{3,}}\D\d') THEN {year_first}
        WHEN regexp_matches(m.day, '^\d{{4}}')
        THEN try_strptime({dashed}, ['%Y-%b-%d', '%Y-%B-%d'])::DATE::VARCHAR
        ELSE try_strptime({dashed}, {formats})::DATE::VARCHAR END"""
    hour = "split_part(m.time, ':', 1)::INT % 12 + 12 * (lower(m.half) = 'p')::INT"
    time = rf"if(m.half = '', m.time, ({hour}) || regexp_extract(m.time, ':.*'))"
    zone = """CASE WHEN m.zone IN ('UTC', 'GMT', 'Z') THEN '+00'
        WHEN m.zone[1] IN ('', '+', '-') THEN m.zone ELSE ' ' || m.zone END"""
    seconds = rf"regexp_replace({time}, '^(\d+:\d\d)$', '\1:00')"
    spelt = f"""CASE WHEN m.time = '' AND m.zone = '' THEN {day}
        WHEN m.day = '' AND m.time <> '' THEN {seconds}
        WHEN m.time <> '' THEN {day} || ' ' || {seconds} || {zone} END"""
    parts = f"regexp_extract({text}, {syntax.literal(_MOMENT)}, ['day', 'time', 'half', 'zone'])"
    return f"coalesce({_let('m', parts, spelt)}, {text})"
