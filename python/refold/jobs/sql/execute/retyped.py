"""Tells the user when a column that a query uses has another type than in the last run."""

from collections.abc import Iterator, Set

from refold.jobs.sql.formats.table import Table, label_of
from refold.run.notes import Notes


def warnings(table: Table, used: Set[str], notes: Notes) -> Iterator[str]:
    """The types are remembered for the next run. Those from a sample or a head say too little."""
    schema, label = table.schema, f"types{label_of(table.reference)} {table.reference.options}"
    if schema.unsurveyed or table.files.is_head:
        return
    known = ((name, kind) for name, kind in schema.columns.items() if table.files.wants(name))
    now = {name: [kind, schema.causes.get(name)] for name, kind in known}
    before = notes.last(label) or {}
    notes.amend(label, now)
    for name, (kind, cause) in now.items():
        old_kind, old_cause = before.get(name, (kind, None))
        if name in used and kind != old_kind:
            why = f", because of {cause}" if cause and cause != old_cause else ""
            why = why or (f", when it had {old_cause}" if old_cause else "")
            change = f"is {kind}, and was {old_kind} in the last run"
            yield f"the column {name} of {table.name} {change}{why}"
