"""One statement's query among a script's stages: what it reads, and how it is kept up to date."""

import dataclasses
import functools
import os
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from refold.cache.entry import EntryKind
from refold.cache.keys import key_of
from refold.jobs.sql.bind.binder import BoundStatement
from refold.jobs.sql.bind.catalog import Catalog
from refold.jobs.sql.bind.query import OpenQuery
from refold.jobs.sql.bind.row_wise import is_row_wise
from refold.jobs.sql.duck import syntax
from refold.jobs.sql.duck.syntax import Tree, UnsupportedError
from refold.jobs.sql.execute.identity import StepIdentities
from refold.jobs.sql.execute.stages import costs
from refold.jobs.sql.execute.stages.inputs import (
    DatabaseInput,
    FileInput,
    InputColumns,
    ScriptTable,
    StageInput,
)
from refold.jobs.sql.execute.stages.refresh import Refresher, StageServices
from refold.jobs.sql.formats.opening import OpenTables
from refold.jobs.sql.formats.table import Table
from refold.jobs.sql.plan import demand
from refold.jobs.sql.plan.operators import PartialAggregate, TopRows
from refold.jobs.sql.plan.query_plan import QueryPlan
from refold.jobs.sql.plan.stages.cutter import StageCutter
from refold.jobs.sql.plan.stages.linear import stubs_in
from refold.jobs.sql.plan.stages.probe import BindingProbe
from refold.jobs.sql.plan.stages.stage import SourceUse, Stage
from refold.report.counts import Forecast
from refold.report.stages import StageRun


class _Past(NamedTuple):
    """What is known of a statement from its last run."""

    # In hex, a digest of all the files behind it.
    origin: str
    uses_rules: bool
    # What DuckDB took after its steps and stages, and the rows of the table that it made.
    seconds: float
    rows: int


# By the folder, the statement's text and the parameters.
_PAST = EntryKind("statement", _Past._make, is_history=True)


@dataclasses.dataclass
class StageContext:
    """All that a session's statements share of stages."""

    services: StageServices
    identities: StepIdentities
    catalog: Catalog
    # Whether other statements may be edited while this one stays.
    is_script: bool
    # By the names of their views.
    tables: dict[str, ScriptTable] = dataclasses.field(default_factory=dict)
    # The file tables whose parsing a dry run has counted.
    foreseen: set[str] = dataclasses.field(default_factory=set)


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
    """A statement's query, with a stub for each use of a table of any kind."""

    def __init__(
        self, bound: BoundStatement, query: OpenQuery, opened: OpenTables, context: StageContext
    ) -> None:
        self._bound, self._query, self._opened, self._context = bound, query, opened, context
        database, functions = context.identities
        self._probe = BindingProbe(database.main, functions, {})
        self._cutter = StageCutter(self._probe, context.identities.context_of)
        self._tree: Tree = syntax.copy(query.tree)
        self._leaves: list[SourceUse] = []
        self._inputs: list[StageInput] = []
        self.is_in_script = bool(bound.table or any(map(syntax.stage_of, syntax.walk(query.tree))))
        self._entry = context.services.cache.entry(
            _PAST, os.getcwd(), bound.statement.text, database.parameters
        )
        self.past, self._rows = self._entry.load(), 0

    @classmethod
    def of(
        cls, bound: BoundStatement, query: OpenQuery, opened: OpenTables, context: StageContext
    ) -> "StagedQuery | None":
        """None for a lone query on small files, which its steps serve well."""
        is_needed = context.is_script or bound.table or _is_large(opened)
        return cls(bound, query, opened, context) if is_needed else None

    def why_run(self) -> str:
        """Why DuckDB runs the rest of its query."""
        if self.obstacle or not self.past:
            return self.obstacle or "it is new or edited"
        return (
            "its input changed"
            if self.past.origin != self._origin.hex()
            else "its result is not at hand"
        )

    @functools.cached_property
    def unreadable(self) -> str | None:
        """Why no stage can read its tables, if so. Otherwise they have their stubs now."""
        if obstacle := self._context.catalog.obstacle:
            return obstacle
        try:
            self._context.identities.require_stages_possible()
            self._put_stubs()
        except UnsupportedError as error:
            return str(error)
        return None

    @property
    def obstacle(self) -> str | None:
        """Why its rows cannot be kept for another run, if so."""
        return self.unreadable or self._probe.functions.impurity(self._query.tree)

    def _put_stubs(self) -> None:
        tree, inputs = self._tree, dict[str, StageInput]()
        ctes = {
            entry["key"].lower()
            for n in syntax.walk(tree)
            if syntax.is_query(n)
            for entry in n["cte_map"]["map"]
        }
        uses = [
            n
            for n in syntax.walk(tree)
            if (path := syntax.table_path(n)) and ".".join(path).lower() not in ctes
        ]
        for node in uses:
            inputs[stub := syntax.stub("t", len(inputs))] = self._input_for(node)
            node["alias"] = node["alias"] or syntax.table_path(node)[-1]
            syntax.rename(node, stub)
        demands = demand.of_stubs(tree)
        for node, (stub, source) in zip(uses, inputs.items(), strict=True):
            names = demand.chosen([name for name, _ in source.columns], demands[stub])
            self._inputs.append(source)
            self._leaves.append(
                use := SourceUse(source, [one for one in source.columns if one[0] in names])
            )
            syntax.rename(node, self._cutter.stub_for(use))

    def _input_for(self, node: Tree) -> StageInput:
        context, path = self._context, syntax.table_path(node)
        if view := syntax.stage_of(node):
            return context.tables[view]
        if table := self._query.tables.get(path[0]):
            if not isinstance(table, Table):
                raise UnsupportedError(table.reason)
            return FileInput(table, self._opened, context.services.selected)
        found, main = context.catalog.names.meaning(path), self._probe.connection
        if not (found and found.full):
            raise UnsupportedError(
                f"it reads {'.'.join(path)}, which is a view of DuckDB's or no table"
            )
        source = f"FROM {'.'.join(map(syntax.identifier, found.full))}"
        [(rows,)] = main.rows(f"SELECT count(*) {source}")
        if rows > costs.MOST_COMPARED or context.catalog.names.has_collation(found.full):
            kind = "a large table" if rows > costs.MOST_COMPARED else "a table with a collation"
            raise UnsupportedError(f"it reads {'.'.join(path)}, {kind} that DuckDB holds")
        return DatabaseInput(found.full, main.describe(source), rows)

    @functools.cached_property
    def _origin(self) -> bytes:
        own = (one for one in self._inputs if not isinstance(one, DatabaseInput))
        return key_of(
            "origin",
            [one.origin if isinstance(one, ScriptTable) else one.seen(()).content for one in own],
        )

    def wants_rules(self, plan: QueryPlan) -> bool:
        """Whether to cut it into stages. Otherwise its `plan` is followed.

        What rules store costs time and room, so a large input must first be seen to change.
        """
        past, is_large = self.past, _is_large(self._opened)
        if not (self.is_in_script or (is_large and past)) or not self._can_have_rules():
            return False
        if past and past.uses_rules:
            return True
        is_slow = bool(past and past.seconds > costs.SLOW_QUERY)
        if self._is_served_by(plan) and not is_slow:
            return False
        is_changing = bool(past and past.origin != self._origin.hex())
        if self.is_in_script:
            return is_changing or not (
                is_large or any(one.rows > costs.FEW_ROWS for one in self._inputs)
            )
        versions = (one.table.files.rows for one in self._inputs if isinstance(one, FileInput))
        return is_changing and (is_slow or any(rows and rows.is_scattered for rows in versions))

    def _can_have_rules(self) -> bool:
        """A large file without deltas is better served by the tree."""
        if self.unreadable or is_row_wise(self._query.tree, self._probe.functions):
            return False
        return not any(
            isinstance(one := use.source, FileInput)
            and one.table.size > costs.SMALL_FILE
            and not one.can_be_followed(use.names)
            for use in self._leaves
        )

    def _is_served_by(self, plan: QueryPlan) -> bool:
        """Whether its steps leave few rows, whose delta a comparison can find."""
        steps, has_many = plan.steps.values(), self.past and self.past.rows > costs.MOST_COMPARED
        are_reducing = bool(steps) and all(
            type(one) in (PartialAggregate, TopRows) for one in steps
        )
        return (
            are_reducing
            and not has_many
            and all(isinstance(one, FileInput) for one in self._inputs)
        )

    def cut(self) -> bool:
        """Gives whether some stage has a rule."""
        self._compare_by_content(also_files=True)
        columns = self._probe.columns(self._tree)
        self._cutter.cut(self._tree)
        if not columns or self._probe.columns(self._tree) != columns:
            raise UnsupportedError("cut into stages, the query would give other columns")
        stages = (use.source for use in self._cutter.uses.values() if isinstance(use.source, Stage))
        return bool(self._bound.table) or any(one.rule for one in stages)

    def _compare_by_content(self, also_files: bool) -> None:
        """An input without deltas is read into a stage, which is compared with its last version."""
        for stub, use in [*self._cutter.uses.items()]:
            is_file = (
                also_files
                and isinstance(use.source, FileInput)
                and not use.source.can_be_followed(use.names)
            )
            if is_file or isinstance(use.source, DatabaseInput):
                self._cutter.uses[stub] = self._cutter.copy_of(use)

    def by_rules(self, is_dry: bool) -> StagedResult:
        """Call `cut` first."""
        refresher = Refresher(self._context.services, is_dry)
        if is_dry:
            self._foresee_parsing()
        if self._bound.table and not self.obstacle:
            return self._as_table(refresher, None)
        readings, runs = refresher.readings(self._uses())
        sql = self._probe.connection.render(self._tree)
        filled = syntax.fill(sql, {stub: one.now(in_order=True) for stub, one in readings.items()})
        return self._result(filled, readings, runs)

    def _foresee_parsing(self) -> None:
        """Where rows are compared, the new ones have been counted."""
        context = self._context
        for use, one in zip(self._leaves, self._inputs, strict=True):
            if (
                isinstance(one, FileInput)
                and not one.table.files.rows
                and one.name not in context.foreseen
            ):
                context.foreseen.add(one.name)
                size = one.table.schema.reader.unparsed(one.table.tree().pieces(), use.names)
                context.services.report.foresee(Forecast(size=size))

    def by_plan(self, sql: str, is_dry: bool) -> StagedResult:
        """`sql` is the last query of its plan."""
        if self.obstacle:
            return StagedResult(sql, None, [])
        self._compare_by_content(also_files=False)
        refresher = Refresher(self._context.services, is_dry)
        if self._bound.table:
            return self._as_table(refresher, sql)
        readings, runs = refresher.readings(self._uses())
        return self._result(sql, readings, runs)

    def _uses(self) -> dict[str, SourceUse]:
        return {stub: self._cutter.uses[stub] for stub in sorted(stubs_in(self._tree))}

    def _result(
        self, sql: str, readings: Mapping[str, InputColumns], runs: Sequence[StageRun]
    ) -> StagedResult:
        text = self._probe.connection.render(self._tree)
        read = [(one.input.identity(one.names), one.seen().content) for one in readings.values()]
        fingerprint = key_of(
            "result", text, read, self._context.identities.context_of(self._tree, text)
        )
        rows = sum(one.input.rows for one in readings.values())
        return StagedResult(sql, None if self.obstacle else fingerprint, runs, rows_in=rows)

    def _as_table(self, refresher: Refresher, whole: str | None) -> StagedResult:
        assert self._bound.table
        tree, cutter, context = self._tree, self._cutter, self._context
        columns = self._probe.connection.describe(
            f"FROM ({syntax.fill(self._probe.connection.render(tree), self._probe.empty)})"
        )
        picks = None if whole else _picks(tree, cutter.uses)
        if picks:
            stage = cutter.uses[tree["from_table"]["table_name"]].source
        else:
            stage = cutter.whole(tree) if whole else cutter.stored(tree)
        assert isinstance(stage, Stage)
        rows, run = refresher.refresh(stage, whole)
        picks = picks or [name for name, _ in stage.columns]
        table = ScriptTable(self._bound.table[-1], rows, picks, columns, self._origin)
        view, self._rows = context.services.tables.view(f"FROM {table.now(True)}"), table.rows
        context.tables[view.rpartition(".")[2]] = table
        return StagedResult(f"FROM {view}", None, [run], is_stored=True)

    def remember(self, uses_rules: bool, seconds: float) -> None:
        """For the next run."""
        if not self.unreadable:
            self._entry.save(_Past(self._origin.hex(), uses_rules, seconds, self._rows))


def _is_large(opened: OpenTables) -> bool:
    return any(table.size > costs.SMALL_FILE for table in opened.all())


def _picks(query: Tree, uses: Mapping[str, SourceUse]) -> list[str] | None:
    """The columns of one stage, if it gives just those."""
    if query["type"] != "SELECT_NODE" or not (stub := syntax.stub_of(query["from_table"], "t")):
        return None
    names = [".".join(item.get("column_names", ())) for item in query["select_list"]]
    is_plain = syntax.is_bare(query | {"select_list": [syntax.star()]}) and isinstance(
        uses[stub].source, Stage
    )
    return (
        names
        if is_plain
        and {*names} <= {*uses[stub].names}
        and not query["from_table"]["column_name_alias"]
        else None
    )
