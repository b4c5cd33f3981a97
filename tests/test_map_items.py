"""`refold.map`."""

import binascii
import cmath
import copy
import dataclasses
import datetime
import decimal
import math
import random
import threading
import types

import numpy
import pandas
import pytest

import refold
from effort import long
from scripts import shown


@pytest.fixture(autouse=True)
def folders(shell, monkeypatch):
    monkeypatch.chdir(shell.folder)
    monkeypatch.setenv("REFOLD_CACHE_DIR", str(shell.cache))
    monkeypatch.setenv("REFOLD_DATA_DIR", str(shell.data))


class Paid:
    """Under a key it runs in this process, so it can keep the bill."""

    def __init__(self, answer=str):
        self.answer, self.batches = answer, []

    def __call__(self, batch):
        self.batches.append(batch)
        return [self.answer(item) for item in batch]

    def billed(self):
        items, self.batches = [item for batch in self.batches for item in batch], []
        return items


@pytest.mark.parametrize("key", [None, "v1"])
def test_random_edits(key):
    rng, items, seen = random.Random(0), [], set()
    for _ in range(8):
        at = rng.randint(0, len(items))
        items[at : at + rng.randrange(100)] = (f"t{rng.randrange(2000)}" for _ in range(200))
        run = refold.map(iter(items), lambda batch: [text[::-1] for text in batch], key=key)

        assert run.value == [text[::-1] for text in items]
        assert run.report.sent_lines == len(set(items) - seen) > 0
        seen.update(items)


def test_batches_hold_distinct_new_items_of_a_series_in_order():
    paid, texts = Paid(str.upper), pandas.Series(list("abcabdefg"), index=range(50, 59))
    assert refold.map(texts, paid, key="k", batch_size=2, limit=4).value == list("ABCA")
    assert refold.map(texts, paid, key="k", batch_size=3).value == list("ABCABDEFG")
    assert paid.batches == [["a", "b"], ["c"], ["d", "e", "f"], ["g"]]


VALUES = [
    *(1, 1.0, True, "1", b"1", "=1", "", None, "a\nb", "é\udc80", [1], (1,), {1}, {1: 2}),
    *({"1": 2}, {"$": ["bytes", ""]}, 10**30, float("inf"), decimal.Decimal("1.10")),
    *(datetime.date(2026, 3, 1), numpy.float32(1), pandas.Timestamp(0), numpy.eye(2)),
]


@pytest.mark.parametrize("key", [None, "v1"])
def test_items_and_answers_keep_their_types(key):
    for sent in (len(VALUES), 0):
        run = refold.map(VALUES, list, key=key)
        assert (ascii(run.value), run.report.sent_lines) == (ascii(VALUES), sent)


def test_answers_stored_in_format_1_are_found(shell):
    shell.write(
        "answers.jsonl",
        r"""{"refold_answers": 1, "key": "k", "command": ["refold.map"], "header": null}
{"input": "plain", "output": "=[1,2.5,null]"}
{"input": "={\"$\":[\"tuple\",[1,\"a\\n\"]]}", "output": "={\"$\":[\"bytes\",\"AP8=\"]}"}
{"input": "={\"$\":[\"object\",[\"date\",\"2026-03-01\"]]}", "output": "text"}
""",
    )
    shell.refold("keys", "import", "answers.jsonl")
    run = refold.map(["plain", (1, "a\n"), datetime.date(2026, 3, 1)], Paid(), key="k", max_new=0)
    assert run.value == [[1, 2.5, None], b"\0\xff", "text"]


def test_an_edit_computes_again_unless_there_is_a_key(shell):
    source = "import refold\nshow(refold.map([1, 2], lambda ns: [n * %d for n in ns], key=%r))"
    assert shown(shell, source % (2, None)).value == shown(shell, source % (2, "k")).value == [2, 4]
    assert shown(shell, source % (3, None)).value == [3, 6]

    shell.refold("cache", "clear")
    kept = shown(shell, source % (3, "k"))
    assert kept.value == [2, 4]
    assert "the function changed since the key k was first used" in kept.errors
    assert "refold.map" in shell.refold("keys", "list").text


def test_a_file_that_the_function_opens_counts(shell):
    def scale(batch):
        with open("factor") as file:
            factor = int(file.read())
        return [item * factor for item in batch]

    for factor, sent in [(2, 2), (2, 0), (3, 2)]:
        shell.write("factor", str(factor))
        run = refold.map([1, 2], scale)
        assert (run.value, run.report.sent_lines) == ([factor, 2 * factor], sent)


def test_the_guards_on_spending():
    paid = Paid()
    with pytest.raises(refold.RefoldError, match="10 items would be sent, and max_new is 9"):
        refold.map(range(10), paid, key="k", max_new=9)
    assert refold.map(range(10), paid, key="k", dry_run=True).report.would_send_lines == 10
    with pytest.raises(refold.RefoldError, match="yes=True"):
        refold.map(range(10), paid, key="k", refresh=True)
    with pytest.raises(refold.RefoldError, match="retry_matching is empty"):
        refold.map(range(10), paid, key="k", retry_matching="")
    assert paid.billed() == []

    refold.map(range(10), paid, key="k", max_new=10)
    refold.map(range(10), paid, key="k", retry_matching="[37]")
    assert paid.billed() == [*range(10), 3, 7]


def test_batches_that_finished_before_a_failure_are_kept():
    paid = Paid(lambda n: 1 // (n - 7))
    with pytest.raises(ZeroDivisionError) as caught:
        refold.map(range(10), paid, key="k", batch_size=3)
    assert "starts with item 6" in caught.value.__notes__[0]

    refold.map(range(10), mended := Paid(), key="k")
    assert mended.billed() == [6, 7, 8, 9]


@pytest.mark.parametrize("key", [None, "v1"])
@pytest.mark.parametrize(
    ("function", "message"), [(lambda b: b[1:], "1 answer for 2 items"), ("".join, "returned str")]
)
def test_a_wrong_count_of_answers_is_refused_and_not_kept(key, function, message):
    for _ in range(2):
        with pytest.raises(refold.RefoldError, match=message):
            refold.map(["a", "b"], function, key=key)


def test_a_refresh_that_is_refused_keeps_the_answers():
    def doubled(batch):
        return [2 * item for item in batch]

    refold.map(range(100), doubled)
    with pytest.raises(refold.RefoldError, match="was not called"):
        refold.map(range(100), doubled, refresh=True, max_new=10)

    assert refold.map(range(100), doubled, no_trace=numpy.False_).report.sent_lines == 0


def test_check_stops_paying_at_the_first_difference():
    calls = []

    def sizes(batch):
        calls.append(len(batch))
        return [len(batch)] * len(batch)

    with pytest.raises(refold.RefoldError, match="difference"):
        refold.map(range(100), sizes, batch_size=10, key="k", check=True, yes=True)

    assert sum(calls) == 106


def test_check_finds_an_answer_that_depends_on_its_batch():
    with pytest.raises(refold.RefoldError, match="difference"):
        refold.map(range(10), lambda batch: [n / max(batch) for n in batch], check=True)


@pytest.mark.parametrize("items", ["text", {"a": 1}, pandas.DataFrame({"a": [1]})])
def test_what_would_iterate_as_something_else_is_refused(items):
    with pytest.raises(refold.RefoldError, match="items must be a list"):
        refold.map(items, list)


def test_items_differ_in_all_that_the_function_can_see():
    @dataclasses.dataclass
    class Tagged:
        def tag(self, tag):
            self.extra = tag
            return self

    @dataclasses.dataclass
    class Listed(list):
        def having(self, member):
            self.append(member)
            return self

    rows = [pandas.DataFrame([[10, 3]], columns=list(names)) for names in ("ab", "ba")]
    items = [
        *(next(one.itertuples(index=False)) for one in rows),
        *(one.iloc[0] for one in rows),
        *(pandas.Timestamp("2026-01-01", tz=zone) for zone in ("UTC", "Europe/London")),
        *(Tagged().tag(tag) for tag in (1, 2)),
        *(types.SimpleNamespace(n=n) for n in (1, 2)),
        *(Listed().having(n) for n in (1, 2)),
        *(math.sqrt, cmath.sqrt, "a".upper, "b".upper),
        *(numpy.empty(shape, object) for shape in [(0,), (0, 2), (0, 3)]),
    ]
    assert refold.map(items, Paid(repr), key="k").report.sent_lines == len(items)
    assert refold.map(copy.deepcopy(items), Paid(repr), key="k").report.sent_lines == 0


def test_classes_that_share_a_name_never_share_an_answer():
    with pytest.raises(refold.RefoldError, match=r"classes binascii.Error and copy.Error"):
        refold.map([binascii.Error, copy.Error], Paid(repr), key="k")


@long
def test_the_class_of_the_items_counts_unless_there_is_a_key(shell):
    source = """
        import pydantic, refold
        RATES = {}
        class Order(pydantic.BaseModel):
            net: int
            def gross(self): return self.net * %d + RATES["tax"]
        def price(orders):
            RATES["tax"] = 1
            return [order.gross() for order in orders]
        show(refold.map([Order(net=10)], price, key=%r))
    """
    runs = [shown(shell, source % one) for one in [(2, "k"), (3, "k"), (2, None), (3, None)]]
    assert [run.value for run in runs] == [[21], [21], [21], [31]]
    assert shown(shell, source % (3, None)).report.sent_lines == 0


def test_answers_outlast_the_move_of_their_class(shell):
    defining = "@dataclasses.dataclass\nclass Label: text: str\n"
    call = "import refold\nrun = refold.map(['a'], lambda _: [%s], key='k')\n"
    call += "assert run.value == [Label('x')]\nshow(dataclasses.replace(run, value=None))"
    shown(shell, defining + call % "Label('x')")
    shell.write("labels.py", "import dataclasses\n" + defining)
    assert shown(shell, "from labels import Label\n" + call % "1 / 0").report.sent_lines == 0


def test_an_answer_that_cannot_be_stored_loses_no_other():
    class Local(int):
        pass

    paid = Paid(lambda n: threading.Lock() if n == 2 else Local(n))
    for billed in ([1, 2, 3], [2]):
        with pytest.raises(TypeError, match="lock"):
            refold.map([1, 2, 3], paid, key="k")
        assert paid.billed() == billed
    assert [type(one) for one in refold.map([1], paid, key="k").value] == [Local]


@pytest.mark.parametrize("jobs", [1, 2])
def test_a_call_within_its_own_key_is_refused(jobs):
    with pytest.raises(refold.RefoldError, match="wait for itself"):
        refold.map([1], lambda _: refold.map([2], list, key="k").value, key="k", jobs=jobs)
