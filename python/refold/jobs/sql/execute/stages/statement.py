"""One statement's query among a script's stages: what it reads, and how it is kept up to date."""

import dataclasses
import functools
import os
from collections.abc import Sequence
from typing import NamedTuple

from refold.cache.entry import EntryKind
from refold.cache.keys import key_of
from refold.jobs.sql.bind.binder import BoundStatement
from refold.jobs.sql.bind.catalog import Catalog
from refold.jobs.sql.bind.query import OpenQuery
from refold.jobs.sql.bind.row_wise import is_row_wise
from refold.jobs.sql.duck import syntax
from refold.jobs.sql.duck.connection import Columns
from refold.jobs.sql.duck.syntax import UnsupportedError
from refold.jobs.sql.execute.identity import StepIdentities
from refold.jobs.sql.execute.stages import choice, costs
from refold.jobs.sql.execute.stages.binding import InputBinder
from refold.jobs.sql.execute.stages.choice import StatementHistory
from refold.jobs.sql.execute.stages.inputs import (
    DatabaseInput,
    FileInput,
    ScriptTable,
    StageInput,
)
from refold.jobs.sql.execute.stages.refresh import Refresher, StageServices
from refold.jobs.sql.formats.opening import OpenTables
from refold.jobs.sql.formats.table import Table
from refold.jobs.sql.plan.query_plan import QueryPlan
from refold.jobs.sql.plan.stages.builder import StageBuilder
from refold.jobs.sql.plan.stages.cutter import StageCutter
from refold.jobs.sql.plan.stages.linear import stubs_in
from refold.jobs.sql.plan.stages.probe import BindingProbe
from refold.jobs.sql.plan.stages.stage import Stage
from refold.jobs.sql.plan.stages.tables import TableStage
from refold.report.counts import Forecast
from refold.report.stages import StageRun

# By the folder, the statement's text and the parameters.
_PAST = EntryKind("statement", StatementHistory._make, is_history=True)


@dataclasses.dataclass
class StageContext:
    """All that a session's statements share of stages."""

    services: StageServices
    identities: StepIdentities
    catalog: Catalog
    # Whether other statements may be edited while this one stays.
    is_script: bool
    # Whether its files are known to have changed since a run that has left no history.
    is_changing: bool = False
    # By the names of their views.
    tables: dict[str, ScriptTable] = dataclasses.field(default_factory=dict)
    # The file tables that those come from.
    files: list[Table] = dataclasses.field(default_factory=list)
    # The file tables whose parsing a dry run has counted.
    foreseen: set[str] = dataclasses.field(default_factory=set)

    def add(self, table: ScriptTable) -> str:
        """Gives a query for its rows."""
        sql = "FROM " + self.services.tables.view(f"FROM {table.now(True)}")
        self.tables[syntax.stage_in(sql)] = table
        return sql


class StagedResult(NamedTuple):
    """A query over what is up to date. That of a table reads only the views of stages."""

    sql: str
    # It stands for the rows of `sql`, if anything can.
    fingerprint: bytes | None
    runs: Sequence[StageRun]
    # Whether it is the stored table that its statement makes.
    is_stored: bool = False
    rows_in: int | None = None


class StagedQuery:
    """A statement's query, with an input for each use of a table of any kind."""

    def __init__(
        self, bound: BoundStatement, query: OpenQuery, opened: OpenTables, context: StageContext
    ) -> None:
        self._bound, self._context, self._services = bound, context, context.services
        database, functions = context.identities
        self._main, self._probe = database.main, BindingProbe(database.main, functions, {})
        self._builder = StageBuilder(self._probe, context.identities.context_of)
        self._is_row_wise = is_row_wise(query.tree, functions)
        self.is_in_script = bool(bound.table or any(map(syntax.stage_of, syntax.walk(query.tree))))
        key = os.getcwd(), bound.statement.text, database.parameters
        self._entry = context.services.cache.entry(_PAST, *key)
        self.past = self._entry.load() or StatementHistory()
        # The stage that is its table, and the rows of that.
        self._stage: Stage | None = None
        self._rows = 0
        self._uses: Sequence[tuple[StageInput, Sequence[str]]] = []
        binder = InputBinder(opened, self._services.selected, context.tables, context.catalog.names)
        # Why its rows cannot be kept for another run, if so.
        self.obstacle = context.catalog.obstacle
        try:
            if not self.obstacle:
                context.identities.require_stages_possible()
                self._tree, self._uses = binder.bind(query, self._builder)
                self.obstacle = functions.impurity(query.tree)
        except UnsupportedError as error:
            self.obstacle = str(error)

    @classmethod
    def of(
        cls, bound: BoundStatement, query: OpenQuery, opened: OpenTables, context: StageContext
    ) -> "StagedQuery | None":
        """None for a lone query on small files, which its steps serve well."""
        is_large = any(table.size > costs.SMALL_FILE for table in opened.all())
        return cls(bound, query, opened, context) if context.is_script or is_large else None

    def why_run(self, result: StagedResult) -> str:
        """Why DuckDB runs the rest of its query."""
        if self.obstacle or not self.past.origin:
            return self.obstacle or "it is new or edited"
        is_same = result.fingerprint and result.fingerprint.hex() == self.past.fingerprint
        return "its last result is gone or changed" if is_same else "its input changed"

    @functools.cached_property
    def _origin(self) -> bytes:
        """A digest of all the files behind it."""
        files = [one.table.mark() for one, _ in self._uses if isinstance(one, FileInput)]
        tables = [one.origin for one, _ in self._uses if isinstance(one, ScriptTable)]
        return key_of("origin", files, tables)

    @property
    def _is_changing(self) -> bool:
        return self._context.is_changing or self.past.origin not in ("", self._origin.hex())

    def wants_rules(self, plan: QueryPlan) -> bool:
        """Whether to cut it into stages, and not to follow its `plan`."""
        can = bool(self._uses) and not self._is_row_wise
        return can and choice.wants_rules(plan, self._uses, self.past, self._is_changing)

    def cut(self) -> bool:
        """Gives whether some stage has a rule. It is of no more use if none has."""
        builder = self._builder
        self._copy_inputs(also_files=True)
        if not (columns := self._probe.columns(self._tree)):
            raise UnsupportedError("its query does not bind")
        StageCutter(builder, self._tree).cut(self._tree)
        if self._probe.columns(self._tree) != columns:
            raise UnsupportedError("cut into stages, the query would give other columns")
        if self._bound.table and not self.obstacle:
            self._stage = TableStage(builder).of(self._tree, not self._context.catalog.may_reorder)
        sources = [self._stage, *(use.source for use in builder.uses.values())]
        return any(isinstance(one, Stage) and one.rule for one in sources)

    def by_rules(self, is_dry: bool) -> StagedResult:
        """Call `cut` first."""
        if is_dry:
            self._foresee_parsing()
        return self._result(None, Refresher(self._services, is_dry))

    def by_plan(self, sql: str, is_dry: bool) -> StagedResult:
        """`sql` is the last query of its plan."""
        if self.obstacle:
            return StagedResult(sql, None, [])
        self._copy_inputs(also_files=False)
        self._stage = self._builder.whole(self._tree) if self._bound.table else None
        return self._result(sql, Refresher(self._services, is_dry))

    def remember(self, result: StagedResult, uses_rules: bool, seconds: float) -> None:
        """For the next run."""
        plain = self.past.plain_seconds if uses_rules else seconds
        fingerprint = (result.fingerprint or b"").hex()
        self._entry.save(
            StatementHistory(
                self._origin.hex(), fingerprint, uses_rules, seconds, plain, self._rows
            )
        )

    def _copy_inputs(self, also_files: bool) -> None:
        """An input without deltas is read into a stage, which is compared with its last version."""
        for stub, use in [*self._builder.uses.items()]:
            is_file = isinstance(use.source, FileInput) and not use.source.can_be_followed(
                use.names
            )
            if (also_files and is_file) or isinstance(use.source, DatabaseInput):
                self._builder.uses[stub] = self._builder.copy_of(use)

    def _foresee_parsing(self) -> None:
        """Where rows are compared, the new ones have been counted."""
        foreseen = self._context.foreseen
        for table, names in [(one.table, n) for one, n in self._uses if isinstance(one, FileInput)]:
            if table.files.sources and not table.files.rows and table.name not in foreseen:
                foreseen.add(table.name)
                size = table.schema.reader.unparsed(table.tree().pieces(), names)
                self._services.report.foresee(Forecast(size=size))

    def _result(self, sql: str | None, refresher: Refresher) -> StagedResult:
        """`sql` gives its rows by a plan, if that is followed."""
        text = self._main.render(self._tree)
        if self._stage:
            columns = self._main.describe(f"FROM ({syntax.fill(text, self._probe.empty)})")
            return self._as_table(*refresher.refresh(self._stage, sql), columns)
        uses = {stub: self._builder.uses[stub] for stub in sorted(stubs_in(self._tree))}
        inputs, runs = refresher.inputs(uses)
        sql = sql or syntax.fill(
            text, {stub: one.now(in_order=True) for stub, one in inputs.items()}
        )
        read = [
            (one.input.identity(one.names), one.input.fingerprint(one.names))
            for one in inputs.values()
        ]
        context = self._context.identities.context_of(self._tree, text)
        fingerprint = None if self.obstacle else key_of("result", text, read, context)
        return StagedResult(
            sql, fingerprint, runs, rows_in=sum(one.input.rows for one in inputs.values())
        )

    def _as_table(self, rows: StageInput, run: StageRun, columns: Columns) -> StagedResult:
        assert self._bound.table
        assert self._stage
        table = ScriptTable(self._bound.table[-1], self._stage, rows, columns, self._origin)
        table.is_expected_to_grow = any(one.is_expected_to_grow for one, _ in self._uses)
        self._rows = table.rows
        self._context.files += (one.table for one, _ in self._uses if isinstance(one, FileInput))
        return StagedResult(self._context.add(table), None, [run], is_stored=True)
