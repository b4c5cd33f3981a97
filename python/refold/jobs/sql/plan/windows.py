"""A table's tree as a step with a window sees it.

A node inside the window has its own name, and its result is that of the step without the window.
One outside is skipped. Any other has, in its name, the conditions that its rows must still meet.

Cost, when the window moves: the splits on its edges, and those that have entered it.
"""

import contextlib
import functools
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import duckdb

from refold._core import digest
from refold.engine.job import Split, Verdict
from refold.inputs.tree import Node
from refold.jobs.sql.bind import expand
from refold.jobs.sql.bind.functions import Functions
from refold.jobs.sql.duck import syntax
from refold.jobs.sql.duck.syntax import Tree
from refold.jobs.sql.execute.job import step_parts
from refold.jobs.sql.execute.zone_maps import Extent, ExtentsJob, Order, family_of
from refold.jobs.sql.execute.zones import Zone, Zones
from refold.jobs.sql.formats.table import Table
from refold.jobs.sql.plan import demand
from refold.jobs.sql.plan.comparisons import Comparison, comparisons, with_conditions
from refold.jobs.sql.plan.operators import Shape, Step, over_nothing

# Both edges are computed in every run, so splits are smaller than a table's others.
_FINER, _SMALLEST_LIMIT = 4, 128 << 10
_ZONED = "TIMESTAMP WITH TIME ZONE"


class _Variant(NamedTuple):
    step: Step
    # Empty for the bare step.
    name: bytes


class Window:
    """For the turn of the table `stub`. It is false if the step has no window on that table."""

    def __init__(
        self, step: Step, stub: str, tables: Mapping[str, Table], functions: Functions
    ) -> None:
        self._step, self._stub, self._tables, self._functions = step, stub, tables, functions
        self._table = table = tables[step.tables[stub][0]]
        self._main = table.work.database.main
        self.split_limit = max(table.split_limit() // _FINER, _SMALLEST_LIMIT)
        self._all = list(comparisons(step.tree))
        reading = [stub in _stubs(select) for select in syntax.selects(step.tree)]
        # Those in another branch of a union are over an empty table.
        self._idle = [one for one in self._all if not reading[one.place[0]]]
        found = ((one, self._extents_for(one)) for one in self._all if one not in self._idle)
        self._clustered = [(one, *extents) for one, extents in found if extents]
        self._variants: dict[tuple[Zone, ...], _Variant] = {}

    def __bool__(self) -> bool:
        return bool(self._clustered)

    @functools.cached_property
    def bare(self) -> Step:
        """The step without the window."""
        return self._step_in([Zone.INSIDE] * len(self._clustered)) if self else self._step

    def tree(self) -> Node:
        return _Seen(self._table.tree(self._step.tables[self._stub][1]), 0, self)

    def choose(self, node: Node) -> Verdict:
        assert isinstance(node, _Seen)
        return node.verdict

    def describe(self) -> list[str]:
        lines = []
        for (comparison, _, _), zones in zip(self._clustered, self._zones, strict=True):
            counts = zones.counts()
            lines.append(
                f"{expand.sql_of(comparison.condition, self._main)} is a window over "
                f"{self._table.name}: {counts[Zone.INSIDE] + counts[Zone.WITH_NULLS]:,} splits are "
                f"inside, {counts[Zone.EDGE]:,} on an edge and {counts[Zone.OUTSIDE]:,} outside"
            )
        return lines

    def judge(self, node: Node, start: int) -> tuple[bytes, Verdict, Step | None]:
        """The name under which the node's result is stored, what to do with it, and its step."""
        found = [zones.of(start, start + node.size) for zones in self._zones]
        if any(is_all_outside for _, is_all_outside in found):
            return node.name, Verdict.SKIP, None
        zones = tuple(min(zone, Zone.EDGE) for zone, _ in found)
        if zones not in self._variants:
            step = self._step_in(zones) if any(zones) else self.bare
            parts = any(zones) and step_parts(step, self._stub, self._tables, self._functions)
            self._variants[zones] = _Variant(step, digest(ascii(parts).encode()) if parts else b"")
        step, variant = self._variants[zones]
        name = digest(variant, node.name) if variant else node.name
        is_partly_outside = any(zone is Zone.OUTSIDE for zone, _ in found)
        return name, Verdict.DESCEND if is_partly_outside else Verdict.USE, step

    @functools.cached_property
    def _zones(self) -> list[Zones]:
        known: dict[bytes, list[Extent]] = {}
        for _, job, _ in self._clustered:
            known[job.identity.digest] = known.get(job.identity.digest) or job.all()
        return [
            Zones(comparison, known[job.identity.digest], kind, self._main)
            for comparison, job, kind in self._clustered
        ]

    def _step_in(self, zones: Sequence[Zone]) -> Step:
        conditions: dict[tuple[int, int], Tree | None] = {one.place: None for one in self._idle}
        for (one, _, _), zone in zip(self._clustered, zones, strict=True):
            if zone is not Zone.EDGE:
                conditions[one.place] = syntax.is_not_null(one.value) if zone else None
        return self._as_step(with_conditions(self._step.tree, conditions), self._step)

    def _as_step(self, query: Tree, like: Step) -> Step:
        owners = {stub: self._step.tables[stub][0] for stub in _stubs(query)}
        columns = {stub: self._tables[own].columns for stub, own in owners.items()}
        used = demand.of_tables(query, None, columns)
        tables = {stub: (owners[stub], names) for stub, names in used}
        return like._replace(tree=query, sql=self._main.render(query), tables=tables)

    def _extents_for(self, comparison: Comparison) -> tuple[ExtentsJob, str] | None:
        """The job and the type of its value, if the rows are clustered by that."""
        # The other conditions count only if they keep out rows on which the value would fail.
        for is_guarded in (False, True):
            is_kept = ("COMPARE_EQUAL",) if is_guarded else ()
            gone = [o for o in self._all if o is comparison or o.condition["type"] not in is_kept]
            tree = with_conditions(self._step.tree, dict.fromkeys(one.place for one in gone))
            select = syntax.selects(tree)[comparison.place[0]]
            guards = syntax.operands(select["where_clause"], "AND") if is_guarded else []
            query = syntax.select([comparison.value], select["from_table"], guards)
            if (order := self._job(query).order()) is not Order.FAILING:
                return self._typed(comparison, query) if order is Order.CLUSTERED else None
        return None

    def _typed(self, comparison: Comparison, query: Tree) -> tuple[ExtentsJob, str] | None:
        sides = query | {"select_list": [comparison.value, *comparison.bounds]}
        with contextlib.suppress(duckdb.Error):
            described = self._main.describe(over_nothing(self._values(sides), self._tables))
            kind, *others = (kind for _, kind in described)
            family, spelt = family_of(kind), ("CONSTANT", "PARAMETER")
            for bound, other in zip(comparison.bounds, others, strict=True):
                if family_of(other) != family and not (
                    other == "VARCHAR" and bound["class"] in spelt
                ):
                    return None
            if (
                family == "text"
                and self._main.rows("SELECT current_setting('default_collation')")[0][0]
            ):
                return None
            if kind.startswith("TIMESTAMP") and kind != _ZONED and _ZONED in others:
                # An hour that the clocks skip comes out after the next one starts.
                zoned = f"SELECT CAST({expand.sql_of(comparison.value, self._main)} AS {_ZONED})"
                parsed, kind = self._main.parse(zoned), _ZONED
                assert parsed
                query = query | {"select_list": parsed["select_list"]}
            return self._job(query), kind
        return None

    def _values(self, query: Tree) -> Step:
        return self._as_step(query, Step(Shape.ROWS, query, "", (), {}))

    def _job(self, query: Tree) -> ExtentsJob:
        step = self._values(query)
        return ExtentsJob(step, self._stub, self._tables, self._functions, self.split_limit)


class _Seen(Node):
    __slots__ = ("_node", "_start", "_step", "_window", "verdict")

    def __init__(self, node: Node, start: int, window: Window) -> None:
        name, self.verdict, self._step = window.judge(node, start)
        super().__init__(name, node.mark, node.size, node.piece, tuple, node.is_group)
        self._node, self._start, self._window = node, start, window

    def halves(self, even: bool = False) -> Sequence[Node]:
        if not (halves := self._node.halves(even)):
            return ()
        starts = self._start, self._start + halves[0].size
        return [_Seen(*pair, self._window) for pair in zip(halves, starts, strict=True)]

    def pieces(self) -> Split:
        return Split(self._node.pieces(), self.name, self._step)


def _stubs(query: Tree) -> list[str]:
    return [stub for node in syntax.walk(query) if (stub := syntax.stub_of(node, "t"))]
