"""What a session knows beforehand of the statements that it will get."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from refold.jobs.sql.duck.statements import Statement


class SessionLookahead(NamedTuple):
    """The statements that a session will get, or others that call and set the same."""

    statements: Sequence[Statement]
    # Whether one statement may be edited while others stay, or may read another's table.
    is_script: bool
    # Whether another connection has the last word, and reads the files that only DuckDB can.
    is_hosted: bool = False

    def may_have(self, test: Callable[[Statement], object]) -> bool:
        return any(map(test, self.statements))
