"""What a table's survey shows."""

from collections.abc import Mapping, Sequence, Set
from typing import Any, NamedTuple

from refold.inputs.layout import Problem
from refold.jobs.sql.formats.sampling import SplitStart

# The start of a value or a record as its `text`, and `at` which `file` and `line` it stands.
Sighting = Mapping[str, Any]


class Findings(NamedTuple):
    """The result of a table's survey: the fields of the core's `Inferred`, and its files."""

    records: int
    widest: int
    # By kind, the `count` of records and the `first`.
    events: Mapping[str, Any]
    problem: Problem | None
    columns: Sequence[dict[str, Any]]
    stray: Sighting | None
    paths: Sequence[str]
    # Under `--sample`, the splits that were left out.
    unsurveyed: Set[SplitStart] = frozenset()

    def where(self, sighting: Sighting) -> str:
        """A line is known only if all before it are counted."""
        path = self.paths[sighting["at"]["file"] - 1]
        return path if self.unsurveyed else f"{path}, line {sighting['at']['line'] + 1}"
