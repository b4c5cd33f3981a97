"""`refold.Window` beside a naive fold, with a merge that is not commutative."""

import functools
import math
import random

import pytest

from effort import only, rounds, some
from refold import Window


class Counting:
    """The first value, the last, and how many there are."""

    def __init__(self, size):
        self.merges = 0
        self.window = Window(self)
        for key in range(size):
            self.window.add(key, (key, key, 1))
        self.cost()

    def __call__(self, left, right):
        self.merges += 1
        return left[0], right[1], left[2] + right[2]

    def cost(self):
        """The merges since the last call, with those for a result."""
        self.result = self.window.result()
        merges, self.merges = self.merges, 0
        return merges


@pytest.mark.parametrize("seed", some(range(12), 4))
def test_random_operations(seed):
    rng, window, plain, newest = random.Random(seed), Window(lambda a, b: a + b), {}, 0
    kinds = ["append", "late", "early", "drop", "drop first", "drop last", "slide", "prepare"]
    for step in range(3000):
        if step % 500 == 0:
            weights = [rng.random() * most for most in (9, 3, 1, 4, 2, 2, 1, 2)]
        [kind], keys = rng.choices(kinds, weights), sorted(plain)
        if kind in ("append", "late", "early") or not keys:
            newest += 2
            early = min(keys, default=0) - 1
            key = {"late": rng.randint(early, newest), "early": early}.get(kind, newest)
            window.add(key, (*plain.setdefault(key, ()), step))
            plain[key] += (step,)
        elif kind.startswith("drop"):
            key = {"drop first": keys[0], "drop last": keys[-1]}.get(kind, rng.choice(keys))
            window.drop(key)
            del plain[key]
        elif kind == "slide":
            share = rng.choice([0.0, 0.01, 0.01, 0.02, 0.05] * 6 + [0.5, 0.99, 1.1])
            window.drop_before(bound := keys[0] + 1 + share * (keys[-1] - keys[0]))
            plain = {key: value for key, value in plain.items() if key >= bound}
        else:
            window.prepare()

        assert len(window) == len(plain)
        if plain and rng.random() < 0.6:
            assert window.result() == sum((plain[key] for key in sorted(plain)), ())


def test_a_slide_costs_the_same_at_any_size():
    means = []
    for size in (1000, rounds(30_000, 100_000)):
        counting, merges = Counting(size), 0
        for key in range(size, size + 20_000):
            counting.window.add(key, (key, key, 1))
            counting.window.drop(key - size)
            merges += counting.cost()
            assert counting.result == (key - size + 1, key, size)
        means.append(merges / 20_000)
    assert max(means) <= 8
    assert max(means) - min(means) < 0.3


@pytest.mark.parametrize("distance", only([1, 10, 100, 1000, 10_000], 1, 1000))
def test_a_late_key_and_a_drop_of_many_cost_their_logarithm(distance):
    size, times = 60_000, 5 if distance > 1000 else 50
    counting, late, dropped = Counting(size), 0, 0
    for number in range(1, times + 1):
        counting.window.add(size - distance - number / 100, (0, 0, 1))
        late += counting.cost()
    for number in range(1, times + 1):
        counting.window.drop_before(number * distance - 1)
        dropped += counting.cost()
    assert max(late, dropped) / times <= 20 + 4 * math.log2(distance)


@pytest.mark.parametrize("leaving", [0, 1, 30])
def test_after_prepare_a_slide_takes_one_merge(leaving):
    counting = Counting(5000)
    for number in range(1, 100):
        counting.window.prepare()
        counting.cost()
        counting.window.drop_before(number * leaving)
        counting.window.add(key := 5000 + number, (key, key, 1))

        assert counting.cost() == 1 or number == 1
        assert counting.result == (number * leaving, key, 5000 + number - number * leaving)


def test_errors_leave_it_as_it_was():
    window = Window(lambda a, b: a + b)
    with pytest.raises(ValueError, match="empty"):
        window.result()
    for key in range(100):
        window.add(key, [key])
    for error, wrong in [
        (KeyError, functools.partial(window.drop, 100)),
        (KeyError, functools.partial(window.drop, math.nan)),
        (TypeError, functools.partial(window.add, "text", [])),
        (TypeError, functools.partial(window.drop_before, None)),
        (ValueError, functools.partial(window.add, math.nan, [])),
    ]:
        with pytest.raises(error):
            wrong()
    window.add(50, None)
    with pytest.raises(TypeError):
        window.result()
    window.add(50, [50])

    assert window.result() == list(range(100))
