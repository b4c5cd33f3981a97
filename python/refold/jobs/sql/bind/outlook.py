"""What a session knows beforehand of the statements that it will get."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from refold.jobs.sql.duck.statements import Statement


class Outlook(NamedTuple):
    """A script's statements. Without them, anything may come."""

    statements: Sequence[Statement] = ()

    @property
    def is_known(self) -> bool:
        return bool(self.statements)

    def may_have(self, test: Callable[[Statement], object]) -> bool:
        return not self.statements or any(map(test, self.statements))
