"""From the results of a sample of a grouping step to the SQL of the estimate."""

from collections import Counter
from collections.abc import Mapping, Sequence

from refold import text
from refold.cache.result import Result
from refold.inputs.tree import Node
from refold.jobs.sql.duck import results, syntax
from refold.jobs.sql.duck.connection import Connection
from refold.jobs.sql.execute.estimator import Clusters, Measure, estimates
from refold.jobs.sql.formats.sampling import Draw
from refold.jobs.sql.plan import intervals
from refold.jobs.sql.plan.comparisons import family_of
from refold.jobs.sql.plan.operators import Operator
from refold.report.counts import Counts
from refold.report.report import Report

_FEW_SPLITS = 30


class SampleResults:
    """A step's results for one `draw`, each with the number of its cluster if it was drawn."""

    def __init__(self, draw: Draw) -> None:
        self._draw, self._sizes = draw, Counter[bytes]()
        for node in draw.drawn if draw.left else ():
            self._sizes[node.name] += node.size
        self._numbers = {name: number for number, name in enumerate(self._sizes, start=1)}
        self._found: list[tuple[Result, int | None]] = []

    def add(self, node: Node, some: Sequence[Result]) -> None:
        self._found += ((result, self._numbers.get(node.name)) for result in some)

    def estimate(
        self,
        stub: str,
        step: Operator,
        last: str,
        measures: Mapping[str, Measure],
        main: Connection,
    ) -> str:
        """`last` has a `stub` for the step, and one for each of the `measures` and their ends."""
        found, left = self._found, self._draw.left
        source = results.attach(
            main, stub, [one for one, _ in found], step.columns, step.over_nothing()
        )
        runs = syntax.literal([[result.notes["rows"], number] for result, number in found])
        marks = (
            f"SELECT unnest(list_resize([]::INT[], r[1], r[2])) FROM unnest({runs}::INT[][]) t(r)"
        )
        partials = f"(FROM {source} POSITIONAL JOIN ({marks}) AS marks(cluster))"
        keys = [name for name, _ in step.columns if name.startswith(f"{syntax.RESERVED}k")]
        unseen = sum(node.size for node in left), len({node.name for node in left})
        clusters = Clusters([*self._sizes.values()], *unseen)
        names = {stub: f"m{at}" for at, stub in enumerate(measures)}
        groups = estimates(partials, keys, {names[s]: one for s, one in measures.items()}, clusters)
        finals = {stub: f"any_value({name})" for stub, name in names.items()}
        for end in intervals.ENDS:
            finals |= {intervals.end_of(s, end): f"any_value({n}_{end})" for s, n in names.items()}
        return syntax.fill(last, {stub: groups, **finals})


def measures_of(
    aggregates: Mapping[str, str], step: Operator, connection: Connection
) -> dict[str, Measure]:
    described = connection.describe(
        f"SELECT {', '.join(aggregates.values()) or 1} FROM {step.no_rows()}"
    )
    calls = dict(zip((name for name, _ in step.columns), step.tree["select_list"], strict=True))
    measures = {}
    for (stub, final), (_, kind) in zip(aggregates.items(), described, strict=False):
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


def describe(draw: Draw, table: str, size: int, report: Report) -> None:
    left = sum(node.size for node in draw.left)
    report.add(Counts(unseen_bytes=left))
    if not left:
        report.note("the sample has covered all of the input, so the answer is exact")
        return
    drawn = sum(node.size for node in draw.drawn)
    rough = " With so few splits the intervals are rough." * (len(draw.drawn) < _FEW_SPLITS)
    report.warn(
        f"this is an estimate, with 95% intervals: {(size - left - drawn) / size:.1%} of "
        f"{table} was cached, and {drawn / size:.1%} more was drawn in "
        f"{text.counted(len(draw.drawn), 'split')}. Rare groups may be missing.{rough}"
    )
