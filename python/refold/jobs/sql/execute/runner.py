"""Runs a plan's steps on the engine, and gives the SQL that finishes its statement."""

import contextlib
import functools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import duckdb

from refold.cache.keys import key_of
from refold.cache.result import Result
from refold.cache.store import Cache
from refold.engine.evaluate import Deliver, Evaluated
from refold.engine.job import Job, Splitting
from refold.inputs.tree import Node
from refold.inputs.view import View
from refold.jobs.sql.duck import results, syntax
from refold.jobs.sql.duck.database import first_line
from refold.jobs.sql.duck.syntax import UnsupportedError
from refold.jobs.sql.execute import hints, sample
from refold.jobs.sql.execute.churn import Churn
from refold.jobs.sql.execute.identity import StepIdentities, identity_of
from refold.jobs.sql.execute.join_job import JoinMerge, JoinMerges
from refold.jobs.sql.execute.step_job import SplitSource, StepMap, StepMerge, StepMerges
from refold.jobs.sql.execute.windows import WindowJudge, zones_of
from refold.jobs.sql.formats.sampling import Draw, Sampling
from refold.jobs.sql.formats.streams import TableStreams
from refold.jobs.sql.formats.table import Table, label_of
from refold.jobs.sql.plan import explain
from refold.jobs.sql.plan.operators import Operator, ParsedRows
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
    explainer: Explainer
    notes: Notes
    report: Report
    # The user's limit for a split, if any.
    split_size: int | None
    sampling: Sampling | None
    streams: TableStreams


class _Turn(NamedTuple):
    """One table's turn in a step, ready for the engine."""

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
        self._unstored: set[Table] = set()

    @property
    def stores(self) -> bool:
        """Once it has run, whether it keeps any results."""
        return not self._unstored >= {*self._plan.split.values()}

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
            for turn in self._turns(name, step):
                self._report.foresee(Forecast(), turn.window)
                root = self._drawn(turn)[0] if plan.estimate else turn.root
                unparsed = functools.partial(turn.table.schema.reader.unparsed, names=turn.columns)
                if isinstance(step, ParsedRows):
                    self._report.foresee(Forecast(0, unparsed(root.pieces()), None))
                    continue
                with self._evaluator(turn.table) as evaluator:
                    evaluator.forecast(root, turn.job, turn.label, unparsed)
        return self._last({name: step.no_rows() for name, step in plan.steps.items()})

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
            self._counted(self._context.evaluator, turn._replace(root=root), drawn.add)
            sample.describe(draw, turn.table.name, turn.root.size, self._report)
            return drawn.estimate(name, step, plan.estimate.sql, measures, main)
        return self._last({name: self._rows_of(name, step) for name, step in plan.steps.items()})

    def _rows_of(self, name: str, step: Operator) -> str:
        """A subquery for all that `step` gives."""
        if not isinstance(step, ParsedRows):
            found = self._results(name, step)
            return results.attach(
                self._database.main, name, found, step.columns, step.over_nothing()
            )
        [stub], [turn], explainer = step.scans, self._turns(name, step), self._context.explainer
        if any(turn.table.files.changes) or not explainer.is_same_job(
            turn.job.identity, turn.label
        ):
            explainer.explain(turn.job.identity, turn.label)
        rows = self._context.streams.sql(turn.table, is_lasting=False)
        return results.renamed(syntax.fill(step.sql, {stub: rows}), step.columns)

    def _begin(self) -> QueryPlan:
        plan, report = self._plan, self._report
        if plan.whole_because:
            report.note_reason(plan.whole_because)
            report.explain(*hints.reasons(plan.tables))
        for table in plan.tables:
            if isinstance(table, Table) and table.files.is_head:
                report.add(Counts(computed_bytes=table.size))
                report.note_reason(explain.head(table))
        report.explain(*(table.reason for table in plan.loaded))
        report.add(Counts(computed_bytes=sum(table.size for table in plan.loaded)))
        for table in () if plan.estimate else dict.fromkeys(plan.split.values()):
            if (churn := Churn(table, self._context.notes, self._label)).goes_on():
                self._unstored.add(table)
                report.note_reason(churn.reason())
        return plan

    def _last(self, parts: dict[str, str]) -> str:
        if not self._plan.split:
            return self._plan.last
        empty = {stub: table.empty(table.columns) for stub, table in self._plan.split.items()}
        return syntax.fill(self._plan.last, parts | empty)

    def _turns(self, name: str, step: Operator) -> list[_Turn]:
        """Those of a step and of its inputs. A join's driver is without its merges."""
        if not step.inputs:
            return [self._turn(step, stub, f" {name} {stub}") for stub in step.scans]
        _, *others = step.inputs
        sides = [turn for stub in others for turn in self._turns(stub, step.inputs[stub])]
        return [*sides, self._driver(name, step)]

    def _driver(self, name: str, join: Operator) -> _Turn:
        rows = next(iter(join.inputs.values()))
        turn = self._turn(rows, next(iter(rows.scans)), f" {name}")
        joining = {
            f"the part of the query that joins {turn.table.name}": self._context.identities.of_text(
                join
            )
        }
        return turn._replace(label=turn.label._replace(parts={**turn.label.parts, **joining}))

    def _turn(self, step: Operator, stub: str, name: str) -> _Turn:
        context, scratch = self._context, self._context.cache.scratch
        table, used, window = step.scans[stub]
        parts = context.identities.parts(step.bare(stub), stub)
        identity = identity_of("step", parts)
        root = table.tree(used)
        limit = table.split_limit()
        told = []
        if window:
            zones = zones_of(window, stub, context.identities, context.evaluator, scratch)
            judge = WindowJudge(step, stub, window, zones, context.identities)
            root, limit, told = View(root, judge), window.split_limit, judge.describe()
            parts[f"the window over {table.name}"] = context.identities.of_text(step)
        merging = StepMerge.of(step, self._database, scratch)
        job = Job(
            identity,
            StepMap(SplitSource.of(step, stub, self._database), step.columns, scratch).map,
            merging.merge if merging else None,
            splitting=Splitting(limit, table.spans_files(used)),
            merge_policy=StepMerges(),
        )
        label = Label(self._label + name + label_of(table.reference), parts, table.files.changes)
        return _Turn(table, used, root, job, label, told)

    def _drawn(self, turn: _Turn) -> tuple[Node, Draw]:
        assert self._context.sampling
        draw = self._context.sampling.draw(turn.root, turn.job, self._context.evaluator)
        if turn.table.schema.unsurveyed & draw.drawn_starts():
            raise UnsupportedError("the types of a split in the sample are not known")
        return draw.view(turn.root) if draw.left else turn.root, draw

    def _results(self, name: str, step: Operator) -> list[Result]:
        if not step.inputs:
            return [result for turn in self._turns(name, step) for result in self._evaluate(turn)]
        context, (_, *others) = self._context, step.inputs
        sides = {stub: self._results(stub, step.inputs[stub]) for stub in others}
        turn = self._driver(name, step)
        self._report.explain(*context.explainer.job_changes(turn.job.identity, turn.label))
        listed = [(step.inputs[stub].columns, [r.digest for r in sides[stub]]) for stub in others]
        now = key_of("sides", listed).hex()
        has_changed = context.notes.exchange(f"sides{turn.label.name}", now) not in (None, now)
        policy = JoinMerges(sides, context.split_size or turn.job.splitting.limit, has_changed)
        grouping = StepMerge.of(step, self._database, context.cache.scratch)
        assert grouping
        join = JoinMerge.of(step, sides, grouping)
        identity = key_of("join", context.identities.of_text(step), now, policy.joins_early)
        job = turn.job._replace(merge=join.merge, merge_identity=identity, merge_policy=policy)
        parts = self._evaluate(turn._replace(job=job))
        with _failing_alone(turn.table):
            return join.joined(parts)

    def _evaluate(self, turn: _Turn) -> Sequence[Result]:
        is_same = self._context.explainer.is_same_job(turn.job.identity, turn.label)
        with _failing_alone(turn.table), self._evaluator(turn.table) as evaluator:
            done = self._counted(evaluator, turn)
        if is_same:
            Churn(turn.table, self._context.notes, self._label).note(done.counts.computed_bytes)
        return done.results

    def _counted(
        self, evaluator: Evaluator, turn: _Turn, deliver: Deliver | None = None
    ) -> Evaluated:
        phase = Phase.MAP_PARSED if turn.table.files.parsed else Phase.MAP
        done = evaluator.evaluate(turn.root, turn.job, turn.label, deliver, phase)
        self._report.add(Counts(rows_evaluated=sum(one.notes["evaluated"] for one in done.mapped)))
        return done

    @contextlib.contextmanager
    def _evaluator(self, table: Table) -> Iterator[Evaluator]:
        evaluator, cache = self._context.evaluator, self._context.cache
        if table not in self._unstored:
            yield evaluator
            return
        with contextlib.closing(Cache(cache.scratch.new_path(), cache.warn)) as temporary:
            yield evaluator.storing_in(temporary)


@contextlib.contextmanager
def _failing_alone(table: Table) -> Iterator[None]:
    try:
        yield
    except (duckdb.Error, UnsupportedError) as error:
        problem = f"a split of {table.name} failed on its own ({first_line(error)})"
        raise UnsupportedError(problem) from None
