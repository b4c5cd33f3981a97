"""What the engine's jobs over a file table have in common."""

from collections.abc import Sequence
from typing import NamedTuple

from refold._core import digest
from refold.engine.job import Verdict
from refold.inputs.tree import Node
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

    def choose(self, node: Node) -> Verdict:
        return Verdict.USE

    def start_up(self) -> None:
        pass
