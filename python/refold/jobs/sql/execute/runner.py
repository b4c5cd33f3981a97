"""Runs a plan's steps on the engine, and gives the SQL that finishes its statement."""

import contextlib
import functools
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import duckdb

from refold.cache.keys import key_of
from refold.cache.result import Result
from refold.cache.store import Cache
from refold.engine.evaluate import Deliver, Evaluated
from refold.engine.executor import Executor
from refold.engine.job import FixedIdentity, Job
from refold.inputs.tree import Node
from refold.inputs.view import View
from refold.jobs.sql.duck import results, syntax
from refold.jobs.sql.duck.connection import first_line
from refold.jobs.sql.duck.syntax import UnsupportedError
from refold.jobs.sql.execute import hints, sample
from refold.jobs.sql.execute.deltas import DeltaServices, DeltaStep
from refold.jobs.sql.execute.identity import StepIdentities, identity_of
from refold.jobs.sql.execute.join_job import JoinMap, JoinMerge, JoinMerges, rows_in, splitting_for
from refold.jobs.sql.execute.step_job import SplitSource, StepMap, StepMerge, StepMerges
from refold.jobs.sql.execute.windows import WindowJudge, zones_of
from refold.jobs.sql.formats.parquet.reads import ParquetReads
from refold.jobs.sql.formats.parquet.table import ParquetTable
from refold.jobs.sql.formats.sampling import Draw, Sampling
from refold.jobs.sql.formats.streams import TableStreams
from refold.jobs.sql.formats.table import Table, label_of
from refold.jobs.sql.plan import explain
from refold.jobs.sql.plan.operators import FileRows, Operator, ParsedRows
from refold.jobs.sql.plan.query_plan import QueryPlan
from refold.report.counts import Counts, Forecast
from refold.report.report import Report
from refold.run.changes import Explainer, Label
from refold.run.evaluator import Evaluator, Phase
from refold.run.notes import Notes


class SqlContext(NamedTuple):
    """The services with which a session's plans are run."""

    identities: StepIdentities
    cache: Cache
    evaluator: Evaluator
    executor: Executor
    explainer: Explainer
    notes: Notes
    report: Report
    # The user's limit for a split, if any.
    split_size: int | None
    sampling: Sampling | None
    streams: TableStreams
    parquet: ParquetReads
    # Whether there are several statements, so that a note must name its own.
    is_script: bool


class _Turn(NamedTuple):
    """The engine's job for one table of a step, whose other tables are empty meanwhile."""

    table: Table
    columns: Sequence[str]
    root: Node
    job: Job
    label: Label
    # Sentences on its window, if it has one.
    window: Sequence[str]


class PlanRunner:
    """The runner of one plan. `label` tells its statement from the session's others."""

    def __init__(self, plan: QueryPlan, label: str, context: SqlContext) -> None:
        self._plan, self._label, self._context = plan, label, context
        self._database, self._report = context.identities.database, context.report
        # The work that is done only if its SQL is run.
        self.deferred = Counts()

    def forecast(self) -> str:
        """Print the plan, and say what it would compute. The SQL has no rows from any step."""
        plan = self._begin()
        if plan.whole_because or (plan.tables and not plan.steps):
            size = sum(table.size for table in plan.tables)
            told = explain.whole(plan.bound.statement.text) if plan.whole_because else []
            self._report.foresee(Forecast(0, size, None), told)
        if plan.split:
            self._report.foresee(Forecast(), explain.steps(plan))
        for name, step in plan.steps.items():
            if plan.estimate:
                # It refuses what it cannot estimate.
                sample.measures_of(plan.estimate.aggregates, step, self._database.main)
            if isinstance(step, FileRows):
                self._report.foresee(Forecast(0, _parquet_of(step).counts().computed_bytes, None))
                continue
            for turn in self._turns(name, step, self._foresee_rule):
                self._report.foresee(Forecast(), turn.window)
                root = self._drawn(turn)[0] if plan.estimate else turn.root
                unparsed = functools.partial(turn.table.schema.reader.unparsed, names=turn.columns)
                if isinstance(step, ParsedRows):
                    self._report.foresee(Forecast(0, unparsed(root.pieces()), None))
                    continue
                self._context.evaluator.forecast(root, turn.job, turn.label, unparsed)
        return self._last({name: step.no_rows() for name, step in plan.steps.items()})

    def _foresee_rule(self, step: Operator, stub: str, name: str) -> bool:
        """Gives whether its delta rule would take this turn."""
        if not ((ruled := self._delta_step(step, stub, name)) and ruled.rule):
            return False
        table = step.scans[stub].table
        self._report.foresee(Forecast(), [explain.rule(table, ruled.delta)])
        if any(table.files.changes):
            self._context.explainer.explain(*self._labelled(step, stub, name))
        return True

    def run(self) -> str:
        """Raises `UnsupportedError` if a split fails, since the whole query may not."""
        plan, main = self._begin(), self._database.main
        if plan.whole_because:
            sizes = {found.path: found.stamp.size for table in plan.tables for found in table.found}
            sizes |= {
                s.path: s.size for t in plan.tables if isinstance(t, Table) for s in t.files.sources
            }
            unparsed = (t for t in plan.tables if not (isinstance(t, Table) and t.files.parsed))
            counts = Counts(computed_bytes=sum(table.size for table in unparsed))
            self._report.add(counts, [(path, 0, size) for path, size in sizes.items()])
        if plan.estimate:
            [(name, step)] = plan.steps.items()
            measures = sample.measures_of(plan.estimate.aggregates, step, main)
            [turn] = self._turns(name, step)
            root, draw = self._drawn(turn)
            drawn = sample.SampleResults(draw)
            self._counted(turn._replace(root=root), drawn.add)
            sample.describe(draw, turn.table.name, turn.root.size, self._report)
            return drawn.estimate(name, step, plan.estimate.sql, measures, main)
        return self._last({name: self._rows_of(name, step) for name, step in plan.steps.items()})

    def _rows_of(self, name: str, step: Operator) -> str:
        """A subquery for all that `step` gives."""
        if not isinstance(step, ParsedRows | FileRows):
            found = self._results(name, step)
            return results.attach(self._database.main, name, found, step.columns, step.model())
        [(stub, (table, *_))], context = step.scans.items(), self._context
        labelled = self._labelled(step, stub, f" {name} {stub}")
        if any(table.files.changes) or not context.explainer.is_same_job(*labelled):
            context.explainer.explain(*labelled)
        if isinstance(table, ParquetTable):
            rows = context.parquet.whole(table)
            self.deferred = self.deferred.plus(table.counts())
        else:
            rows = context.streams.sql(table, is_lasting=False)
        return results.renamed(syntax.fill(step.sql, {stub: rows}), step.columns)

    def _begin(self) -> QueryPlan:
        plan, report = self._plan, self._report
        if plan.whole_because:
            report.note_reason(
                self._context.is_script * f"{plan.bound.title} runs each time: "
                + plan.whole_because
            )
            report.explain(*hints.reasons(plan.tables))
        for table in plan.tables:
            if isinstance(table, Table) and table.files.is_head:
                report.add(Counts(computed_bytes=table.size))
                report.note_reason(explain.head(table))
        for note in plan.notes:
            report.note(note)
        report.explain(*(table.reason for table in plan.loaded))
        report.add(Counts(computed_bytes=sum(table.size for table in plan.loaded)))
        return plan

    def _last(self, parts: dict[str, str]) -> str:
        if not self._plan.split:
            return self._plan.last
        empty = {stub: table.empty(table.columns) for stub, table in self._plan.split.items()}
        return syntax.fill(self._plan.last, parts | empty)

    def _turns(
        self,
        name: str,
        step: Operator,
        is_taken: Callable[[Operator, str, str], bool] = lambda *_: False,
    ) -> list[_Turn]:
        """Those of a step and of its inputs, unless taken. A join's driver lacks its merges."""
        if not step.inputs:
            turns = ((step, stub, f" {name} {stub}") for stub in step.scans)
            return [self._turn(*turn) for turn in turns if not is_taken(*turn)]
        _, *others = step.inputs
        sides = [turn for stub in others for turn in self._turns(stub, step.inputs[stub], is_taken)]
        if is_taken(*_driving(name, step)):
            return sides
        driver = self._driver(name, step)
        if driver.table.is_quick_to_read:
            last = self._context.notes.recall(f"sides{driver.label.name}")
            is_same = last and not any(any(one.table.files.changes) for one in sides)
            digest, rows = last if is_same else ("", 0)
            driver = self._joining(driver, step, digest, rows, has_changed=False)
        return [*sides, driver]

    def _driver(self, name: str, join: Operator) -> _Turn:
        turn = self._turn(*_driving(name, join))
        joining = {
            f"the part of the query that joins {turn.table.name}": self._context.identities.of_text(
                join
            )
        }
        return turn._replace(label=turn.label._replace(parts={**turn.label.parts, **joining}))

    def _labelled(self, step: Operator, stub: str, name: str) -> tuple[FixedIdentity, Label]:
        identities, (table, _, window) = self._context.identities, step.scans[stub]
        identity = identity_of("step", parts := identities.parts(step.bare(stub), stub))
        if window:
            parts[f"the window over {table.name}"] = identities.of_text(step)
        return identity, Label(
            self._label + name + label_of(table.reference), parts, table.files.changes
        )

    def _turn(self, step: Operator, stub: str, name: str) -> _Turn:
        context, scratch = self._context, self._context.cache.scratch
        table, used, window = step.scans[stub]
        identity, label = self._labelled(step, stub, name)
        root = table.tree(used)
        limit = table.split_limit()
        told = []
        if window:
            limit = context.split_size or window.split_limit
            zones = zones_of(window, stub, limit, context.identities, context.evaluator, scratch)
            judge = WindowJudge(step, stub, window, zones, context.identities)
            root, told = View(root, judge), judge.describe()
        merging = StepMerge.of(step, self._database, scratch)
        job = Job(
            identity,
            StepMap(SplitSource.of(step, stub, self._database), step.columns, scratch).map,
            merging.merge if merging else None,
            splitting=table.splitting(limit, used),
            merge_policy=StepMerges(),
        )
        return _Turn(table, used, root, job, label, told)

    def _drawn(self, turn: _Turn) -> tuple[Node, Draw]:
        assert self._context.sampling
        draw = self._context.sampling.draw(turn.root, turn.job, self._context.evaluator)
        if turn.table.schema.unsurveyed & draw.drawn_starts():
            raise UnsupportedError("the types of a split in the sample are not known")
        return draw.view(turn.root) if draw.left else turn.root, draw

    def _results(self, name: str, step: Operator) -> list[Result]:
        if not step.inputs:
            turns = ((step, stub, f" {name} {stub}") for stub in step.scans)
            each = (self._by_rule(*turn) or self._evaluate(self._turn(*turn)) for turn in turns)
            return [result for some in each for result in some]
        context, (_, *others) = self._context, step.inputs
        sides = {stub: self._results(stub, step.inputs[stub]) for stub in others}
        grouping = StepMerge.of(step, self._database, context.cache.scratch)
        assert grouping
        join, (rows, stub, own) = JoinMerge.of(step, sides, grouping), _driving(name, step)
        parts = self._by_rule(rows, stub, own) or self._driven(name, step, join)
        with _failing_alone(rows.scans[stub].table):
            return join.joined(parts)

    def _driven(self, name: str, step: Operator, join: JoinMerge) -> Sequence[Result]:
        """The results of a join's driver in the tree, whose merges join."""
        context, sides = self._context, join.sides
        turn = self._driver(name, step)
        self._report.explain(*context.explainer.job_changes(turn.job.identity, turn.label))
        listed = [(step.inputs[stub].columns, [r.digest for r in sides[stub]]) for stub in sides]
        now = key_of("sides", listed).hex()
        last = context.notes.exchange(f"sides{turn.label.name}", [now, rows_in(sides)])
        has_changed = bool(last) and last[0] != now
        if turn.table.is_quick_to_read:
            rows, stub, _ = _driving(name, step)
            turn = self._joining(turn, step, now, rows_in(sides), has_changed)
            task = JoinMap(SplitSource.of(rows, stub, self._database), join)
            return self._evaluate(
                turn._replace(job=turn.job._replace(map=task.map, merge=join.merge))
            )
        policy = JoinMerges(sides, context.split_size or turn.job.splitting.limit, has_changed)
        identity = key_of("join", context.identities.of_text(step), now, policy.joins_early)
        job = turn.job._replace(merge=join.merge, merge_identity=identity, merge_policy=policy)
        return self._evaluate(turn._replace(job=job))

    def _joining(
        self, turn: _Turn, join: Operator, sides: str, side_rows: int, has_changed: bool
    ) -> _Turn:
        """The turn of a driver whose `map` joins. `sides` is a digest of the other inputs."""
        text, job = self._context.identities.of_text(join), turn.job
        identity = FixedIdentity(key_of("joined", job.identity.digest, text, sides))
        splitting = splitting_for(turn.table, job.splitting, side_rows, has_changed)
        label = turn.label._replace(name=f"{turn.label.name} joined")
        return turn._replace(job=job._replace(identity=identity, splitting=splitting), label=label)

    def _evaluate(self, turn: _Turn) -> Sequence[Result]:
        with _failing_alone(turn.table):
            return self._counted(turn).results

    def _by_rule(self, step: Operator, stub: str, name: str) -> list[Result] | None:
        """None if the tree is to take this turn."""
        if not (delta := self._delta_step(step, stub, name)):
            return None
        found = delta.run()
        self._report.add(delta.counts)
        if found:
            identity, label = self._labelled(step, stub, name)
            is_same = self._context.explainer.is_same_job(identity, label)
            if delta.counts.merges_run or delta.counts.tasks_run or not is_same:
                self._context.explainer.explain(identity, label)
        return found

    def _delta_step(self, step: Operator, stub: str, name: str) -> DeltaStep | None:
        context, (table, used, window) = self._context, step.scans[stub]
        # A row that moves to another file is the same row, and equal values need not be alike.
        if not table.files.parsed or table.from_path.filename in used:
            return None
        if context.identities.may_collate(step):
            return None
        table.files.parsed.rows.note_rule()
        if not (rows := table.files.rows):
            return None
        of_paths = [name for name in used if name in table.from_path.hive]
        identity = key_of("rule", [*context.identities.parts(step, stub).values()], of_paths)
        # A window that moves is a new query each time, and the tree has most of its results.
        label = f"bounds{self._label}{name}"
        if window and context.notes.exchange(label, identity.hex()) != identity.hex():
            return None
        services = DeltaServices(self._database, context.cache, context.executor)
        return DeltaStep(step, stub, identity, rows, services)

    def _counted(self, turn: _Turn, deliver: Deliver | None = None) -> Evaluated:
        phase = Phase.MAP_PARSED if turn.table.files.parsed else Phase.MAP
        done = self._context.evaluator.evaluate(turn.root, turn.job, turn.label, deliver, phase)
        self._report.add(Counts(rows_evaluated=sum(one.notes["evaluated"] for one in done.mapped)))
        return done


def _driving(name: str, join: Operator) -> tuple[Operator, str, str]:
    """The step of a join's driver, the stub of its table, and the name of its turn."""
    rows = next(iter(join.inputs.values()))
    return rows, next(iter(rows.scans)), f" {name}"


def _parquet_of(step: FileRows) -> ParquetTable:
    [(table, *_)] = step.scans.values()
    assert isinstance(table, ParquetTable)
    return table


@contextlib.contextmanager
def _failing_alone(table: Table) -> Iterator[None]:
    try:
        yield
    except (duckdb.Error, UnsupportedError) as error:
        problem = f"a split of {table.name} failed on its own ({first_line(error)})"
        raise UnsupportedError(problem) from None
