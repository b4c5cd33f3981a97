"""Notices a table that is rewritten from run to run, as a shuffled export is.

After one such run its splits are remembered. If the next run has none of them either, nothing is
stored until a run does.
"""

from refold.engine.plan import Map, Rules, plan, walk
from refold.jobs.sql.formats.table import Table, label_of
from refold.jobs.sql.plan import payoff
from refold.run.notes import Notes

# A table is rewritten if less than this share of it is as it was in the last run.
_KEPT_SHARE = 0.1


class Churn:
    """The watch on one table of the statement with this `label`."""

    def __init__(self, table: Table, notes: Notes, label: str) -> None:
        self._table, self._notes = table, notes
        self._label = f"churn{label}{label_of(table.reference)}"

    def goes_on(self) -> bool:
        size = self._table.size
        if size <= payoff.SMALL_TABLE or not (before := self._notes.recall(self._label)):
            return False
        splits = self._splits()
        if sum(splits.get(name, 0) for name in before) > _KEPT_SHARE * size:
            return False
        self._notes.remember(self._label, list(splits))
        return True

    def reason(self) -> str:
        return (
            f"nearly all of {self._table.name} changes from run to run, as when its rows are "
            f"shuffled or each has a new timestamp, {payoff.STORES_NOTHING} until that ends"
        )

    def note(self, computed: int) -> None:
        """A step that is as it was in the last run has computed so many bytes."""
        changes, size = self._table.files.changes, self._table.size
        is_most = size > payoff.SMALL_TABLE and computed > (1 - _KEPT_SHARE) * size
        if is_most and (changes.edited or changes.new):
            self._notes.remember(self._label, list(self._splits()))

    def _splits(self) -> dict[str, int]:
        steps = walk(
            plan(self._table.tree(), Rules(self._table.fine_limit(), False, lambda _: None))
        )
        return {step.node.name[:6].hex(): step.node.size for step in steps if isinstance(step, Map)}
