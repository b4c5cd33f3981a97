"""When a Python function is the same, and when it is not."""

import sys

import pytest

from effort import long, rounds, some
from scripts import shown

JOB = """
import dataclasses, enum, functools, re
import refold, helper, scale

STOP = {"a", "b", "c", ("d", None), frozenset({"e", "f"})}
OFFSET = 1000
UNUSED = 1
WORD = re.compile("w+")

class Mode(enum.Enum):
    LOW = 0
    HIGH = 10

@dataclasses.dataclass
class Weigher:
    unit: int
    extra = 0
    def weigh(self, data):
        return self.unit * len(data) + self.extra

@functools.cache
def bonus():
    return int(open("bonus.txt").read())

def deep(times=2):
    return times * OFFSET

def make(factor):
    weigher = Weigher(unit=3)
    def map(data):
        import late
        own = len(STOP) + deep() + Mode.HIGH.value + len(WORD.findall(data.decode()))
        others = helper.used() + late.VALUE + scale.of(1) + bonus()
        return factor * (weigher.weigh(data) + own + others)
    return map

map = make(7)
run = refold.fold("text", map, lambda a, b: a + b)
assert run.value == map(open("text", "rb").read())
show(run)
"""

FILES = {
    "job": JOB,
    "text": "w x w\n",
    "bonus.txt": "5",
    "helper.py": "LEVEL = 20\ndef used(): return LEVEL + 1\ndef unused(): return 2\n",
    "late.py": "VALUE = 30\n",
    "site-packages/scale/__init__.py": "def of(n): return n * 40\n",
    "site-packages/scale-1.0.dist-info/METADATA": "",
}


@pytest.fixture
def run(shell):
    for name, content in FILES.items():
        shell.write(name, content)

    def run(name="job", old="", new="", **variables):
        content = (shell / name).read_text()
        assert old in content
        shell.write(name, content.replace(old, new))
        # Python itself would miss an edit within the second of a .pyc.
        variables |= {"PYTHONPATH": "site-packages", "PYTHONDONTWRITEBYTECODE": "1"}
        return shown(shell, (shell / "job").read_text(), **variables)

    return run


def test_what_does_not_count(shell, run):
    run(PYTHONHASHSEED="1")
    deep = "def deep(times=2):\n    return times * OFFSET\n"
    edits = [
        ("job", "import refold", "\n\n# A comment.\nimport refold"),
        ("job", "return times * OFFSET", "return (times  # Wrapped.\n   * OFFSET)"),
        ("job", "return (times  # Wrapped.\n   * OFFSET)", "return times * OFFSET"),
        ("job", "UNUSED = 1\n", "UNUSED = 2\n" + deep),
        ("job", '"a", "b", "c"', '"c", "a", "b"'),
        ("helper.py", "def unused(): return 2", "# Another.\ndef unused(): return 3"),
    ]
    for seed, edit in enumerate(edits, start=2):
        shell.write(f"notes{seed}.py", "")
        again = run(*edit, PYTHONHASHSEED=str(seed))
        assert again.report.tasks_run == 0, (edit, again.reasons)


def test_what_counts(run):
    last = run()
    for name, old, new, reason in [
        ("job", "OFFSET = 1000", "OFFSET = 2000", "the variable OFFSET"),
        ("job", "times * OFFSET", "times + OFFSET", "the function deep"),
        ("job", "times=2", "times=3", "the function deep"),
        ("job", "make(7)", "make(8)", "the variable factor"),
        ("job", "unit=3", "unit=4", "the variable weigher"),
        ("job", "extra = 0", "extra = 1", "the class Weigher"),
        ("job", "+ self.extra", "- self.extra", "the function weigh"),
        ("job", "HIGH = 10", "HIGH = 11", "the class Mode"),
        ("job", '"a", "b"', '"a"', "the variable STOP"),
        ("job", '"w+"', '"x+"', "the variable WORD"),
        ("helper.py", "LEVEL + 1", "LEVEL + 2", "the function helper.used"),
        ("helper.py", "LEVEL = 20", "LEVEL = 21", "the variable helper.LEVEL"),
        ("late.py", "30", "31", "late.py"),
        ("bonus.txt", "5", "6", "bonus.txt"),
        ("site-packages/scale/__init__.py", "40", "41", "scale/__init__.py"),
    ][rounds(1, 0) :: rounds(2, 1)]:
        last, before = run(name, old, new), last
        assert last.value != before.value, new
        assert reason in last.reasons, new


def test_a_packages_version_and_the_environment_count(shell, run):
    run()
    (shell / "site-packages/scale-1.0.dist-info").rename(
        shell / "site-packages/scale-1.1.dist-info"
    )
    assert "the version of scale" in run().reasons
    assert "REGION" in run(REGION="north").reasons


def test_a_module_counts_as_it_is_in_memory(shell):
    shell.write("text", "a\n")
    shell.write("settings.py", "LEVEL = 1\ndef level(_): return LEVEL\n")
    source = """
        import refold, settings, sys
        settings.LEVEL = %d
        show(refold.fold("text", settings.level, max))
    """
    assert [shown(shell, source % level).value for level in (2, 3, 2)] == [2, 3, 2]


@long
def test_a_large_array_counts_to_its_last_element(shell):
    shell.write("text", "a\n")
    source = """
        import numpy, refold
        table = numpy.zeros((2000, 500))[:, ::2]
        table[-1, -1] = %d
        show(refold.fold("text", lambda _: int(table.sum()), max))
    """
    runs = [shown(shell, source % last) for last in (1, 2, 1)]
    assert [(run.value, run.report.tasks_run) for run in runs] == [(1, 1), (2, 1), (1, 0)]


def test_map_and_merge_share_their_classes_and_globals(shell):
    shell.write("text", "".join(f"{n}\n" for n in range(400_000)))
    source = """
        import refold
        MISSING = object()
        class Tally:
            def __init__(self, n): self.n = n
            def parse(line): return MISSING if line.endswith(b"0") else int(line)
        def count(data): return Tally(sum(Tally.parse(one) is MISSING for one in data.split()))
        run = refold.fold("text", count, lambda a, b: Tally(a.n + b.n), split_size=100_000)
        show(dataclasses.replace(run, value=run.value.n))
    """
    assert shown(shell, source).value == 40_000


def test_an_import_within_the_function_gets_the_module_in_memory(shell):
    shell.write("text", "a\n")
    shell.write("shop/__init__.py", "")
    shell.write("shop/config.py", "LIMIT = 1\nclass Kind: pass")
    shell.write("shop/rules.py", "def limit():\n from .config import LIMIT\n return LIMIT")
    source = """
        import refold, shop.config, shop.rules
        shop.config.LIMIT, kind = %d, shop.config.Kind()
        def map(_):
            import shop.config
            from shop.config import Kind
            return shop.rules.limit(), shop.config.LIMIT, isinstance(kind, Kind)
        show(refold.fold("text", map, max))
    """
    assert [shown(shell, source % n).value for n in (5, 6)] == [(5, 5, True), (6, 6, True)]


def test_settings_of_the_process_reach_the_function_and_count(shell):
    shell.write("text", "2.665;" + "x" * 200_000)
    source = """
        import csv, decimal, refold
        decimal.getcontext().rounding = decimal.%s
        csv.field_size_limit(10**6)
        csv.register_dialect("ours", delimiter=";")
        def map(data):
            return str(round(decimal.Decimal(next(csv.reader([data.decode()], "ours"))[0]), 2))
        show(refold.fold("text", map, max))
    """
    roundings = ("ROUND_HALF_UP", "ROUND_HALF_EVEN")
    assert [shown(shell, source % one).value for one in roundings] == ["2.67", "2.66"]


@long
def test_generated_classes_are_the_same_in_every_process(shell):
    shell.write("text", "a\n")
    source = """
        import enum, pydantic, refold
        class Model(pydantic.BaseModel):
            size: int = pydantic.Field(gt=%d)
            @pydantic.field_validator("size")
            def doubled(cls, size): return 2 * size
        @dataclasses.dataclass
        class Rules:
            words: frozenset = frozenset("abcdef")
        Access = enum.Flag("Access", "READ WRITE")
        def map(data): return Model(size=len(data)).size, len(Rules().words), (~Access(0)).value
        show(refold.fold("text", map, max))
    """
    runs = [shown(shell, source % n, PYTHONHASHSEED=str(at)) for at, n in enumerate([0, 0, 1])]
    assert [(run.value, run.report.tasks_run) for run in runs] == [
        ((4, 6, 3), n) for n in (1, 0, 1)
    ]


@pytest.mark.parametrize("base", some(["", "typing.TypedDict", "typing.NamedTuple"], 1))
def test_the_annotations_of_a_class_reach_the_function_and_count(shell, base):
    shell.write("text", "a\n")
    source = f"""
        import refold, typing
        class Row({base}):
            a: int
            b: %s
        def map(_): return [*Row.__annotations__], typing.get_type_hints(Row)["b"].__name__
        %s
        show(refold.fold("text", map, max))
    """
    runs = [shown(shell, source % one) for one in [("int", ""), ("int", "map(0)"), ("str", "")]]

    assert [run.value for run in runs] == [(["a", "b"], kind) for kind in ("int", "int", "str")]
    assert [run.report.tasks_run for run in runs] == [1, 0, 1]


# By the Python that brought it, code whose `map` gives the number that it is filled with.
NEW_SYNTAX = {
    "aliases": (
        (3, 12),
        """
        type Json = list[Json] | typing.Literal[%d]
        type Pair[T] = tuple[T, T]
        class Box[T, *Ts, **P]: pass
        def map[U](_: Pair[U], box: Box = Box()): return Json.__value__.__args__[1].__args__[0]
        """,
    ),
    "unknown names": (
        (3, 14),
        """
        @dataclasses.dataclass
        class Row:
            items: list[Unknown]
        def map(_: Unknown[str]): return Row([%d]).items[0]
        """,
    ),
    "lazy imports": (
        (3, 15),
        """
        lazy import fractions, helper
        lazy from helper import same
        def map(_): return same(helper.same(int(fractions.Fraction(%d))))
        """,
    ),
}


@pytest.mark.parametrize("name", NEW_SYNTAX)
def test_new_syntax_is_copied_and_counts(shell, name):
    version, source = NEW_SYNTAX[name]
    if sys.version_info < version:
        pytest.skip("it takes a newer Python")
    shell.write("text", "a\n")
    shell.write("helper.py", "def same(n): return n")
    source = f"""
        import refold, typing{source}show(refold.fold("text", map, max))
    """

    runs = [shown(shell, source % n) for n in (1, 1, 2)]

    assert [(run.value, run.report.tasks_run) for run in runs] == [(1, 1), (1, 0), (2, 1)]
    assert not any(run.errors for run in runs)
