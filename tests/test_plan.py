"""Planning and sizing, on trees that have no files behind them."""

from types import SimpleNamespace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from effort import long
from refold._core import digest
from refold.engine import sizing
from refold.engine.job import Splitting
from refold.engine.plan import Map, Merge, Reuse, Rules, plan, spread, walk
from refold.engine.stored import Stored
from refold.inputs.pipes import arrived
from refold.inputs.source import Piece
from refold.inputs.tree import Node, Wanted, tree_over
from refold.inputs.view import Judgement, View

LEAF = 64_000
SPLITTING = Splitting(spans_files=True)


def tree(contents):
    def leaf(position, content):
        name = digest(str(content).encode())
        piece = Piece(object(), b"", position, LEAF, 0, 0)
        return Node(name, int.from_bytes(name[:8]), LEAF, piece, tuple)

    return tree_over([leaf(*pair) for pair in enumerate(contents)])


def covered(steps):
    ends = [step for step in walk(steps) if not isinstance(step, Merge)]
    return [piece.offset for step in ends for piece in step.node.pieces()]


class Memory:
    def __init__(self):
        self.known, self.lookups = {}, 0

    def lookup(self, node):
        self.lookups += 1
        return self.known.get(node.name)

    def run(self, contents, limit):
        self.lookups = 0
        steps = plan(tree(contents), Rules(limit, True, self.lookup))
        self.known |= {step.node.name: Stored(b"", [], 1, 0) for step in walk(steps)}
        return steps


def count(kind, steps):
    return sum(isinstance(step, kind) for step in walk(steps))


@given(st.lists(st.lists(st.integers(0, 99), min_size=1, max_size=200)), st.integers(1, 30))
def test_steps_cover_the_input_once_and_in_order(versions, leaves):
    memory = Memory()
    for contents in versions:
        steps = memory.run(contents, leaves * LEAF)

        assert covered(steps) == list(range(len(contents)))
        assert all(s.node.size <= leaves * LEAF for s in walk(steps) if isinstance(s, Map))


def test_a_rerun_visits_a_path_and_not_every_task():
    memory, contents = Memory(), list(range(50_000))
    assert count(Map, memory.run(contents, 10 * LEAF)) > 5000

    for place in (0, 20_000, 50_002):
        contents.insert(place, f"new at {place}")
        steps = memory.run(contents, 10 * LEAF)

        assert count(Map, steps) <= 3
        assert count(Merge, steps) <= 10
        assert memory.lookups < 200

    assert [type(step) for step in memory.run(contents, 10 * LEAF)] == [Reuse]


def test_idle_workers_share_a_split_and_later_plans_are_not_affected():
    steps = plan(tree(range(100)), Rules(200 * LEAF, True, lambda _: None))
    [split] = [step.node for step in walk(steps) if isinstance(step, Map)]

    shared = spread(steps, 4, 2 * LEAF)

    sizes = [step.node.size for step in walk(shared) if isinstance(step, Map)]
    assert (len(sizes), sum(sizes)) == (4, split.size)
    assert max(sizes) <= split.size / 2
    assert covered(shared) == list(range(100))
    assert split.name in {step.node.name for step in walk(shared)}
    assert count(Map, spread(steps, 4, split.size + 1)) == 1


def test_a_view_can_skip_nodes_and_descend_into_others():
    def judge(node, start):
        inside = {300 <= piece.offset < 700 for piece in node.pieces()}
        assert start == node.pieces()[0].offset * LEAF
        return Judgement(
            Wanted.PART if len(inside) > 1 else Wanted.ALL if True in inside else Wanted.NONE
        )

    steps = plan(View(tree(range(1000)), judge), Rules(10 * LEAF, True, lambda _: None))

    assert covered(steps) == list(range(300, 700))
    assert all(step.node.wanted is Wanted.ALL for step in walk(steps))


def test_files_get_a_task_each_unless_the_job_shares_splits():
    steps = plan(tree(range(100)), Rules(1000 * LEAF, False, lambda _: None))
    assert count(Map, steps) == 100


@pytest.mark.parametrize(("start_up", "per_byte"), [(0.05, 1e-7), (0.01, 1e-7), (0.05, 1e-6)])
def test_splits_are_just_large_enough_to_make_start_up_a_small_share(start_up, per_byte):
    root = tree(range(10_000))

    def time_map(node):
        return start_up + node.size * per_byte

    chosen = sizing.measure(root, root.size, SPLITTING, time_map, lambda: start_up, set())

    overhead = count(Map, plan(root, Rules(chosen.limit, True, lambda _: None))) * start_up
    assert 0.08 < overhead / (overhead + root.size * per_byte) < 0.2


def test_a_limit_that_a_small_input_held_down_rises_with_the_input():
    small = sizing.measure(
        tree(range(40)), 40 * LEAF, SPLITTING, lambda n: 1 + n.size * 1e-7, lambda: 1, set()
    )

    assert small.limit <= 10 * LEAF
    assert small.for_input(80 * LEAF, 1 / 8) == small
    assert small.for_input(40_000 * LEAF, 1 / 8).limit > 10 * small.limit


def file_of(leaves):
    source = SimpleNamespace(size=leaves * LEAF)

    def leaf(position):
        name = digest(str(position).encode())
        piece = Piece(source, b"", position * LEAF, LEAF, position, position + 1)
        return Node(name, int.from_bytes(name[:8]), LEAF, piece, tuple)

    return tree_over([leaf(position) for position in range(leaves)])


def splits(steps):
    return [step.node for step in walk(steps) if isinstance(step, Map)]


@given(st.lists(st.integers(1, 300), min_size=1, max_size=8), st.integers(1, 100))
def test_a_pipe_has_the_splits_of_a_file_however_it_arrives(arrivals, leaves):
    limit, found, size = leaves * LEAF, [], 0
    for number, more in enumerate(arrivals, start=1):
        root = file_of(size := size + more)
        view = arrived(root, sum(node.size for node in found), number == len(arrivals))
        found += splits(plan(view, Rules(limit, True, lambda _: None)))

    whole = splits(plan(file_of(size), Rules(limit, True, lambda _: None)))
    assert [node.name for node in found] == [node.name for node in whole]


@long
def test_an_append_costs_little_more_than_itself_if_the_end_is_kept_small():
    def computed(end_limit):
        known, sizes = {}, []
        for leaves in range(2000, 2600, 5):
            steps = plan(
                file_of(leaves),
                Rules(400 * LEAF, True, lambda n: known.get(n.name), end_limit=end_limit),
            )
            known.update({step.node.name: Stored(b"", [], 1, 0) for step in walk(steps)})
            sizes.append(sum(node.size for node in splits(steps)) // LEAF)
        return sizes[1:]

    assert max(computed(20 * LEAF)) <= 5 + 20
    assert max(computed(None)) > 100
