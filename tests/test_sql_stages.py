"""The rules for joins, windows and groups, against plain DuckDB on every night."""

import os
import random

import pytest

import pipelines
from effort import every, only, rounds
from pipelines import FILES, OPERATORS, Nights
from refold.jobs.sql.execute.stages import costs, storage
from refold.jobs.sql.execute.stages.statement import StagedQuery

SEEDS = range(int(os.environ.get("REFOLD_TEST_SEEDS", 12)))


@pytest.fixture
def forced(monkeypatch):
    """Each rule is taken, whatever it costs."""
    monkeypatch.setattr(costs, "MOST_SHARE", 1000)
    monkeypatch.setattr(costs, "_NOISE", 1000)
    monkeypatch.setattr(StagedQuery, "_is_served_by", lambda *_: False)


def failures(run):
    whys = [*(one["why"] for one in run.report.stage_tree), *run.report.reasons]
    return [why for why in whys if "failed" in why]


def stages(run):
    """All but the last, which is the query that gives the answer."""
    tree = run.report.stage_tree
    last = max(at for at, one in enumerate(tree) if not one["depth"])
    return [*tree[:last], *tree[last + 1 :]]


@pytest.mark.parametrize("operator", every(4, OPERATORS))
@pytest.mark.usefixtures("forced")
def test_each_rule_follows_changes_on_any_side(desk, monkeypatch, operator):
    monkeypatch.setattr(costs, "MOST_COMPARED", 0)
    nights, query = Nights(desk, 1), operator.format(a=FILES[0], b=FILES[1])
    # The join makes a stage even of what looks at one row at a time.
    script = f"CREATE TABLE t AS FROM ({query}) JOIN range(1) ON true; FROM t"
    desk.agrees(script)

    for names in ("p", "q", "pq", "pq")[: rounds(3, 4)]:
        for name in names:
            nights.edit(name, 12)
        run = desk.agrees(script)

        assert {one["outcome"] for one in stages(run)} <= {"patched", "reused"}, stages(run)
        assert run.report.rows_evaluated <= 24 * query.count(".csv")


@pytest.mark.parametrize("seed", only(SEEDS, *SEEDS[:4]))
@pytest.mark.usefixtures("forced")
def test_random_scripts_over_random_nights(desk, monkeypatch, seed):
    rng, nights = random.Random(seed), Nights(desk, seed)
    if seed % 3 == 1:
        monkeypatch.setattr(storage, "_FEW_ROWS", 0)
    statements, relations = pipelines.script(rng)
    queries = [pipelines.query(rng, relations), *(f"FROM {name}" for name in relations)]
    outputs = [f"SELECT {at} AS output, * FROM ({one})" for at, one in enumerate(queries)]
    # The second shares its stages with the first, and meets several nights' changes at once.
    scripts = [
        ";\n".join([*statements, " UNION ALL ".join(some)]) for some in (outputs[1:], outputs)
    ]

    for night in range(rounds(4, 8)):
        for script in scripts[: 1 + (night % 3 == 0)]:
            assert not failures(desk.agrees(script, incremental=None))
        nights.night()
