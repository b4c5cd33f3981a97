"""One planned statement as an action, which the driver's modes forecast, run or check."""

from typing import TYPE_CHECKING

from refold.jobs.sql.bind.guard import Guard
from refold.jobs.sql.duck.statements import StatementKind
from refold.jobs.sql.execute.runner import PlanRunner
from refold.jobs.sql.execute.sender import Sender
from refold.jobs.sql.plan.query_plan import QueryPlan
from refold.run.action import Action

if TYPE_CHECKING:
    from refold.jobs.sql.execute.check import QueryCheck


class PlannedStatement(Action[str]):
    """A statement with its plan. Its answer is SQL. Only a bound query can have a `check`."""

    def __init__(
        self,
        plan: QueryPlan,
        runner: PlanRunner,
        sender: Sender,
        guard: Guard,
        check: "QueryCheck | None",
    ) -> None:
        self._plan, self._runner, self._sender, self._guard = plan, runner, sender, guard
        self._statement, self._check, self.is_checked = plan.bound.statement, check, bool(check)

    def forecast(self) -> None:
        sql = self._in_statement(self._runner.forecast())
        with self._guard.running(self._statement):
            self._sender.rehearse(self._statement, sql)

    def deliver(self) -> str:
        self.publish(sql := self._runner.run())
        return sql

    def compute(self) -> str:
        assert self._check
        return self._check.ours(self._runner.run())

    def recompute(self, ours: str) -> str:
        assert self._check
        return self._check.from_scratch()

    def compare(self, ours: str, theirs: str) -> str:
        assert self._check
        return self._check.compare(ours, theirs)

    def publish(self, answer: str) -> None:
        with self._guard.running(self._statement):
            self._sender.send(self._statement, self._in_statement(answer))

    def _in_statement(self, sql: str) -> str:
        statement = self._statement
        if not self._plan.bound.query:
            return sql
        if statement.kind is StatementKind.COPY and "name" in statement.spans:
            return statement.with_part("name", f"({sql})")
        return statement.with_part("query", sql)
