"""Logs: `read_lines`, and `read_access_log`, which also has the fields of each request."""

from refold.errors import RefoldError
from refold.jobs.sql.duck.connection import TIMESTAMPTZ
from refold.jobs.sql.duck.database import Database
from refold.jobs.sql.formats import faults, text
from refold.jobs.sql.formats.columns import Column
from refold.jobs.sql.formats.format import Format, Inference, ReadSpec
from refold.jobs.sql.formats.reference import Reference
from refold.jobs.sql.formats.table import Schema, TableFiles, Wants
from refold.jobs.sql.formats.text_reader import TextTableReader

_OPTIONS = {"encoding", "max_line_size"}
_REQUEST = "ip remote_user ts method path protocol status bytes referer user_agent line host"


def _infer(files: TableFiles, inference: Inference) -> Schema:
    given, kind = files.reference.options, files.reference.format
    read_spec = _read_spec(files.reference, files.wants, None)
    layouts = [top.layout for top in text.tops_of(files, read_spec.options, inference)]
    findings = text.survey(files, layouts, read_spec.columns("", {}, ())[1], inference)
    text.require_readable(findings, layouts)
    if (unparsed := findings.events.get("no_request")) and "request" not in findings.events:
        raise RefoldError(
            f"{findings.where(unparsed['first'])}: neither this line nor any other is a request in "
            f"the common or the combined format\n  {unparsed['first']['text']!r}\n"
            "read_lines gives the lines as they are, and read_json reads JSON."
        )
    columns, pinned = {"line": Column("VARCHAR", "line", {})}, dict(given)
    if kind == "access_log":
        # Only DuckDB knows the time zone of a time without an offset.
        time = "moment" if "local_time" in findings.events else "instant"
        typed = {
            "ts": (TIMESTAMPTZ, time),
            "status": ("INTEGER", "integer"),
            "bytes": ("BIGINT", "integer"),
        }
        for name in _REQUEST.split():
            own, reading = typed.get(name, ("VARCHAR", "text"))
            columns.pop(name, None)
            columns[name] = Column(own, name, {"kind": reading})
        pinned |= text.common([{"virtual_hosts": one["virtual_hosts"]} for one in layouts])
    return Schema(
        {name: column.type for name, column in columns.items()},
        TextTableReader(columns, files.store),
        layouts,
        text.leaves,
        rows=findings.records,
        pinned=pinned,
        warnings=[*faults.warnings(findings)],
        unsurveyed=findings.unsurveyed,
    )


def _read_spec(reference: Reference, wants: Wants, _: Database | None) -> ReadSpec:
    every = _REQUEST.split() if reference.format == "access_log" else ["line"]
    names = [name for name in every if wants(name)]
    options = {"format": reference.format, "virtual_hosts": reference.options.get("virtual_hosts")}
    return ReadSpec(options, lambda _, layout, keys: (layout, names))


LINES = Format(_OPTIONS, _infer, read_spec=_read_spec)
ACCESS_LOG = Format({*_OPTIONS, "virtual_hosts"}, _infer, read_spec=_read_spec)
