"""What the engine's jobs over a file table have in common."""

from collections.abc import Callable, Mapping, Sequence
from typing import ClassVar, NamedTuple

from refold import travel
from refold._core import digest
from refold.engine.job import Verdict
from refold.inputs.tree import Node
from refold.jobs.sql.bind.functions import Functions
from refold.jobs.sql.formats.table import Table
from refold.jobs.sql.plan.operators import Step, over_nothing
from refold.jobs.sql.work import Work


class Identity(NamedTuple):
    """Known in full before any task runs."""

    digest: bytes
    is_new: bool
    reasons: Sequence[str]

    def confirm(self) -> None:
        pass


class TableJob:
    merge_identity = b""
    min_split = 0
    start_up_share = 0.0
    batch_size = 0
    # The attributes that its tasks use.
    _TRAVELS: ClassVar[tuple[str, ...]] = ()

    def __init__(
        self,
        work: Work,
        parts: object,
        split_limit: int,
        shares_splits: bool,
        reasons: Sequence[str] = (),
    ) -> None:
        self.work = work
        name = digest(b"sql", ascii(parts).encode())
        self.identity = Identity(name, work.options.refresh, reasons)
        self.split_limit = split_limit
        self.shares_splits = shares_splits
        self.verdicts: Callable[[Node], Verdict] = lambda _: Verdict.USE

    def on_worker(self) -> travel.Recipe:
        return travel.only(self, "work", *self._TRAVELS)

    def choose(self, node: Node) -> Verdict:
        return self.verdicts(node)

    def start_up(self) -> None:
        pass


def landmark(node: Node, limit: int) -> Node:
    """A split that stands for a table. A verdict that is kept under its name ends with its data.

    An edit or an append picks another about as often as it touches any one split.
    """
    while (node.size > limit or not node.piece) and (halves := node.halves()):
        node = max(halves, key=lambda half: half.size)
    return node


def step_parts(
    step: Step, stub: str, tables: Mapping[str, Table], functions: Functions
) -> dict[str, object]:
    """What a split's result depends on, in the turn of the table `stub`."""
    own, used = step.tables[stub]
    database = tables[own].work.database
    return {
        "query": over_nothing(step, tables, stub),
        "columns": tables[own].identity(used),
        "settings": database.settings(),
        "parameters": sorted((database.main.bound(step.sql) or {}).items()),
        "macros": functions.definitions(step.tree),
    }
