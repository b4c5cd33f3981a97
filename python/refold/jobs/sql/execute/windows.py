"""A table's tree as a step with a window sees it.

A node inside the window has its own name, and its result is that of the step without the window.
One outside is skipped. Any other has, in its name, the conditions that its rows must still meet.

A zone map starts coarse, and is made finer only where an edge passes.

Cost, when the window moves: the splits on its edges, and those that have entered it.
"""

import functools
import textwrap
from collections.abc import Sequence

from refold._core import digest
from refold.cache.scratch import Scratch
from refold.engine.job import Job
from refold.inputs.tree import Node, Wanted
from refold.inputs.view import Judgement, View
from refold.jobs.sql.bind import expand
from refold.jobs.sql.execute.identity import StepIdentities, identity_of
from refold.jobs.sql.execute.inlining import inlined_values, with_shapes_inlined
from refold.jobs.sql.execute.step_job import SplitQuery, SplitSource
from refold.jobs.sql.execute.zone_maps import Extent, ZoneMapTask, extents_in
from refold.jobs.sql.execute.zones import Zones
from refold.jobs.sql.plan.operators import Operator, ScanWindow
from refold.jobs.sql.plan.windows import Zone, in_zones
from refold.run.evaluator import Evaluator, Phase

# The most characters of a condition that a dry run prints. A polygon may take pages.
_LONGEST = 200


def zones_of(
    window: ScanWindow,
    stub: str,
    limit: int,
    identities: StepIdentities,
    evaluator: Evaluator,
    scratch: Scratch,
) -> list[Zones]:
    """For each of its conditions, from a zone map of the table `stub`.

    On an edge, splits have at most `limit` bytes.
    """

    def extents_of(root: Node, job: Job) -> list[Extent]:
        results = evaluator.evaluate(root, job, phase=Phase.SURVEY).results
        return [extent for result in results for extent in extents_in(result)]

    database, found = identities.database, []
    for condition in window.conditions:
        test, values, kind = condition
        identity = identity_of("zone map", identities.parts(values, stub))
        table, used, _ = values.scans[stub]
        source = SplitSource.of(inlined_values(condition, database.main), stub, database)
        task = ZoneMapTask(source, len(test.values), scratch)
        splitting = table.splitting(window.coarse_limit, used)
        job = Job(identity, task.map, task.merge, splitting=splitting)
        coarse = extents_of(root := table.tree(used), job)
        zones = Zones(test, coarse, kind, database.main)
        fine = extents_of(View(root, functools.partial(_parting_edges, zones, limit)), job)
        found.append(zones if fine == coarse else Zones(test, fine, kind, database.main))
    return found


def _parting_edges(zones: Zones, limit: int, node: Node, start: int) -> Judgement:
    """The judge of a view in which no node that touches an edge has more than `limit` bytes."""
    is_parted = node.size > limit and zones.has_edge(start, start + node.size) and node.halves()
    return Judgement(Wanted.PART if is_parted else Wanted.ALL)


class WindowJudge:
    """The judge of the view that `step` has of the table `stub`, whose `zones` are known."""

    def __init__(
        self,
        step: Operator,
        stub: str,
        window: ScanWindow,
        zones: Sequence[Zones],
        identities: StepIdentities,
    ) -> None:
        self._step, self._stub, self._window, self._zones = step, stub, window, zones
        self._identities, self._main = identities, identities.database.main
        # By a node's zones, its query and what that adds to its name.
        self._variants = {(Zone.INSIDE,) * len(zones): (SplitQuery.of(window.bare, stub), b"")}

    def __call__(self, node: Node, start: int) -> Judgement:
        found = [zones.of(start, start + node.size) for zones in self._zones]
        if any(is_all_outside for _, is_all_outside in found):
            return Judgement(Wanted.NONE)
        zones = tuple(min(zone, Zone.EDGE) for zone, _ in found)
        if zones not in self._variants:
            step = in_zones(self._step, self._window, zones, self._main)
            name = identity_of("edge", self._identities.parts(step, self._stub)).digest
            step = with_shapes_inlined(step, self._identities.functions, self._main)
            self._variants[zones] = SplitQuery.of(step, self._stub), name
        query, variant = self._variants[zones]
        wanted = Wanted.PART if any(zone is Zone.OUTSIDE for zone, _ in found) else Wanted.ALL
        return Judgement(wanted, digest(variant, node.name) if variant else None, query)

    def describe(self) -> list[str]:
        lines, table = [], self._step.scans[self._stub].table
        for (test, _, _), zones in zip(self._window.conditions, self._zones, strict=True):
            counts, spelt = zones.counts(), expand.sql_of(test.condition, self._main)
            lines.append(
                f"{textwrap.shorten(spelt, _LONGEST, placeholder=' …')} is a window over "
                f"{table.name}: {counts[Zone.INSIDE] + counts[Zone.WITH_NULLS]:,} splits are "
                f"inside, {counts[Zone.EDGE]:,} on an edge and {counts[Zone.OUTSIDE]:,} outside"
            )
        return lines
