"""One planned statement as an action, which the driver's modes forecast, run or check."""

import time
from collections.abc import Callable
from typing import TYPE_CHECKING, NamedTuple

from refold.jobs.sql.execute.runner import PlanRunner
from refold.jobs.sql.execute.stages.statement import StagedQuery, StagedResult
from refold.jobs.sql.plan.query_plan import QueryPlan
from refold.report.report import Report
from refold.report.stages import REUSED, WHOLE, StageRun
from refold.run.action import Action

if TYPE_CHECKING:
    from refold.jobs.sql.execute.check import QueryCheck


class Recipient(NamedTuple):
    """The functions that take a statement's result, in a real run and in a dry one."""

    # It gives whether it had to run the query.
    take: Callable[[StagedResult], bool]
    rehearse: Callable[[StagedResult], bool]


class PlannedStatement(Action[str]):
    """A statement with its plan. Its answer is SQL.

    Only a bound query is `staged`, or has a `check`.
    """

    def __init__(
        self,
        plan: QueryPlan,
        runner: PlanRunner,
        staged: StagedQuery | None,
        recipient: Recipient,
        report: Report,
        check: "QueryCheck | None",
    ) -> None:
        self._plan, self._runner, self._staged, self._recipient = plan, runner, staged, recipient
        self._report, self._check, self.is_checked = report, check, bool(check)
        self._result = StagedResult("", None, [])

    def forecast(self) -> None:
        self._tell(self._recipient.rehearse(self._prepared(is_dry=True)), 0.0)

    def deliver(self) -> str:
        self.publish(sql := self._prepared(is_dry=False).sql)
        return sql

    def compute(self) -> str:
        assert self._check
        return self._check.ours(self._prepared(is_dry=False).sql)

    def recompute(self, ours: str) -> str:
        assert self._check
        return self._check.from_scratch()

    def compare(self, ours: str, theirs: str) -> str:
        assert self._check
        return self._check.compare(ours, theirs)

    def publish(self, answer: str) -> None:
        result, staged, started = self._result, self._staged, time.perf_counter()
        if self._check and not result.is_stored:
            result = result._replace(sql=answer)
        has_run = self._recipient.take(result)
        if has_run or any(run.outcome == WHOLE for run in result.runs if result.is_stored):
            self._report.add(self._runner.deferred)
        seconds = self._tell(has_run, time.perf_counter() - started)
        if staged:
            staged.remember(result, self._plan.has_stages, seconds)

    def _prepared(self, is_dry: bool) -> StagedResult:
        runner, staged = self._runner, self._staged
        if staged and self._plan.has_stages:
            self._result = staged.by_rules(is_dry)
        else:
            sql = runner.forecast() if is_dry else runner.run()
            self._result = staged.by_plan(sql, is_dry) if staged else StagedResult(sql, None, [])
        return self._result

    def _tell(self, has_run: bool, seconds: float) -> float:
        """Gives what DuckDB takes for the rest of the query."""
        plan, staged, result = self._plan, self._staged, self._result
        if not (plan.bound.query or plan.whole_because):
            return seconds
        # Stages take longer from scratch than the statement does without them.
        most = staged.past.plain_seconds if staged and plan.has_stages else 0.0
        if result.is_stored:
            [run] = result.runs
            self._report.add_stage(run._replace(name=f"{plan.bound.title}: {run.name}"), most)
            return run.whole_seconds
        whole = staged.past.seconds if staged and not has_run else seconds
        why = plan.whole_because or (staged.why_run(result) if staged else "")
        if has_run and staged and staged.is_in_script and (obstacle := staged.obstacle):
            self._report.note_reason(f"{plan.bound.title} runs each time: {obstacle}")
        run = StageRun(plan.bound.title, REUSED, seconds=seconds, whole_seconds=whole)
        if has_run:
            run = run._replace(outcome=WHOLE, why=why, rows_in=result.rows_in)
        self._report.add_stage(run._replace(below=result.runs), most)
        return whole
