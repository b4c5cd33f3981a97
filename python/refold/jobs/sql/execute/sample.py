"""Computes a sample of a grouping step, and gives the SQL of the estimate."""

from collections import Counter
from collections.abc import Mapping, Sequence

from refold import text
from refold.cache.result import Result
from refold.inputs.tree import Node
from refold.jobs.sql.duck import results, syntax
from refold.jobs.sql.duck.database import Connection
from refold.jobs.sql.duck.syntax import UnsupportedError
from refold.jobs.sql.execute.estimator import Clusters, Measure, estimates
from refold.jobs.sql.execute.step_job import StepJob
from refold.jobs.sql.execute.zone_maps import family_of
from refold.jobs.sql.formats.sampling import Draw, place_of
from refold.jobs.sql.formats.table import Table
from refold.jobs.sql.plan import intervals
from refold.jobs.sql.plan.cutter import Cut
from refold.jobs.sql.plan.operators import Shape, Step, over_nothing

_FEW_SPLITS = 30


def only_step(cut: Cut) -> tuple[str, Step]:
    stub = syntax.stub_of(cut.tree.get("from_table", {}), "r")
    if not stub or len(cut.steps) > 1 or len(cut.steps[stub].tables) > 1:
        raise intervals.refusal("a query that reads several tables, or groups in a subquery")
    if cut.steps[stub].shape is not Shape.GROUPS:
        raise intervals.refusal(
            "a query that does not aggregate each split's rows, as when it has no aggregate, or a "
            "subquery, the clock or random numbers among its conditions, groups or aggregates"
        )
    return stub, cut.steps[stub]


def estimate(cut: Cut, job: StepJob, tables: Mapping[str, Table]) -> str:
    (stub, step), work = only_step(cut), job.work
    main, empty = work.database.main, over_nothing(step, tables)
    last = intervals.with_intervals(cut.tree, cut.finals, main)
    measures = _measures(cut, step, results.renamed(empty, step.columns), main)

    assert work.sampling
    draw = work.sampling.draw(job.root, job, work.run)
    if job.table.unsurveyed & {*map(place_of, draw.drawn)}:
        raise UnsupportedError("the types of a split in the sample are not known")
    sizes = Counter[bytes]()
    for node in draw.drawn if draw.left else ():
        sizes[node.name] += node.size
    numbers = {name: number for number, name in enumerate(sizes, start=1)}
    found: list[tuple[Result, int | None]] = []

    def deliver(node: Node, some: Sequence[Result]) -> None:
        found.extend((result, numbers.get(node.name)) for result in some)

    size = job.root.size
    if draw.left:
        job.root, job.verdicts = draw.view()
    job.evaluate(keep=True, deliver=deliver)
    if not work.options.dry_run:
        _label(draw, job, size)

    source = results.attach(main, stub, [result for result, _ in found], step.columns, empty)
    runs = syntax.literal([[result.notes["rows"], number] for result, number in found])
    marks = f"SELECT unnest(list_resize([]::INT[], r[1], r[2])) FROM unnest({runs}::INT[][]) t(r)"
    partials = f"(FROM {source} POSITIONAL JOIN ({marks}) AS marks(cluster))"
    keys = [name for name, _ in step.columns if name.startswith(f"{syntax.RESERVED}k")]
    left = {node.name for node in draw.left}
    clusters = Clusters([*sizes.values()], sum(node.size for node in draw.left), len(left))
    names = {stub: f"m{at}" for at, stub in enumerate(measures)}
    groups = estimates(partials, keys, {names[s]: one for s, one in measures.items()}, clusters)
    finals = {stub: f"any_value({name})" for stub, name in names.items()}
    for end in intervals.ENDS:
        finals |= {
            intervals.end_of(s, end): f"any_value({name}_{end})" for s, name in names.items()
        }
    return syntax.fill(last, {stub: groups, **finals})


def _measures(cut: Cut, step: Step, nothing: str, connection: Connection) -> dict[str, Measure]:
    described = connection.describe(f"SELECT {', '.join(cut.finals.values()) or 1} FROM {nothing}")
    calls = dict(zip((name for name, _ in step.columns), step.tree["select_list"], strict=True))
    measures = {}
    for (stub, final), (_, kind) in zip(cut.finals.items(), described, strict=False):
        [partial] = (name for name in calls if f"({name})" in final)
        name = syntax.function_name(calls[partial])
        if family_of(kind) != "number":
            raise intervals.refusal(f"{name} of values of the type {kind}")
        if name in intervals.AVERAGES:
            count = f'CAST({partial} AS STRUCT("count" UBIGINT))."count"'
            measures[stub] = Measure(f"finalize({partial}) * {count}", count, kind)
        else:
            measures[stub] = Measure(partial, None, kind, name in intervals.COUNTS)
    return measures


def _label(draw: Draw, job: StepJob, size: int) -> None:
    report, left = job.work.report, sum(node.size for node in draw.left)
    report.unseen_bytes += left
    if not left:
        report.notes.append("the sample has covered all of the input, so the answer is exact")
        return
    drawn = sum(node.size for node in draw.drawn)
    rough = " With so few splits the intervals are rough." * (len(draw.drawn) < _FEW_SPLITS)
    report.warn(
        f"this is an estimate, with 95% intervals: {(size - left - drawn) / size:.1%} of "
        f"{job.table.name} was cached, and {drawn / size:.1%} more was drawn in "
        f"{text.counted(len(draw.drawn), 'split')}. Rare groups may be missing.{rough}"
    )
