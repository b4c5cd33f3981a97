"""`refold spark`."""

import json
import re
import textwrap
from pathlib import Path
from types import SimpleNamespace

import pytest

from effort import every, long
from project import parts_in
from refold.spark import RDD
from shell import eventually

TOP = "import sys\nfrom pyspark.sql import SparkSession\n"
TOP += "spark = SparkSession.builder.appName('test').getOrCreate()\nsc = spark.sparkContext\n"


@pytest.fixture
def spark(shell):
    def spark(source, *flags, argv=(), status=0, **variables):
        shell.write("job.py", TOP + textwrap.dedent(source))
        own = "--report", "../report.json", *flags
        run = shell.refold("spark", *own, "job.py", *argv, status=status, **variables)
        if not status:
            run.report = SimpleNamespace(**json.loads((shell / "../report.json").read_text()))
        return run

    shell.write("in", "b 1\na 2\nb 3\n")
    return spark


def test_a_shuffle_takes_more_files_than_may_be_open(shell):
    for n in range(120):
        shell.write(f"many/{n}", f"{n}\n")
    grouped = "sc.textFile('many').map(lambda n: (0, int(n))).groupByKey()"
    shell.write("job.py", f"{TOP}print({grouped}.mapValues(sum).collect())")

    run = shell.sh("ulimit -n 80; refold spark -j 2 job.py")

    assert run.output == b"[(0, 7140)]\n", run.errors


def test_it_needs_neither_java_nor_pyspark_and_passes_its_arguments_on(shell, spark):
    shell.write("elsewhere/pyspark/__init__.py", "raise SystemExit('the real one')")
    shell.write("helper.py", "from pyspark import Row\ndef parse(row): return Row(w=row[0][0])")
    source = """
        import helper
        print(spark.read.text("in").rdd.map(helper.parse).collect(), sys.argv[1:])
    """
    for computed in (1, 0):
        run = spark(source, argv=["-q", "--", "x y"], PATH="", PYTHONPATH="elsewhere")
        assert run.text == "[Row(w='b'), Row(w='a'), Row(w='b')] ['-q', '--', 'x y']\n"
        assert run.report.tasks_run == computed

    shell.write("helper.py", "from pyspark import Row\ndef parse(row): return Row(w=row[0][2])")
    assert "Row(w='3')" in spark(source, PATH="", PYTHONPATH="elsewhere").text
    assert "helper.py" in shell.refold("why").text


@pytest.mark.parametrize(
    "call",
    every(
        3,
        [
            "spark.read.csv('in')",
            "spark.sql('select 1')",
            "spark.read.text('in').count()",
            "sc.textFile('in').toDF()",
            "from pyspark.sql.functions import col; col('a')",
        ],
    ),
)
def test_a_data_frame_call_points_to_refold_sql(spark, call):
    errors = spark(call, status=1).errors
    assert "refold sql" in errors
    assert "job.py, line 5" in errors


def test_a_failing_task_shows_the_scripts_traceback_and_the_split(spark):
    source = """
        def parse(line):
            return int(line)
        sc.textFile("in").map(parse).sum()
    """
    errors = spark(source, status=1).errors
    for part in ("return int(line)", ".map(parse).sum()", "ValueError", "the task for in"):
        assert part in errors


@pytest.mark.parametrize(
    ("source", "status", "message"),
    every(
        2,
        [
            ("sys.exit(7)", 7, "status 7"),
            ("sc.textFile('absent').count()", 1, "absent"),
            ("sc.textFile('hdfs://host/in')", 1, "only local"),
            ("rdd = sc.range(3); rdd.map(lambda _: rdd.count()).first()", 1, "only the driver"),
            ("sc.range(3).saveAsSequenceFile('out')", 1, "has no saveAsSequenceFile"),
            ("sc._jvm.java.io.File('in').delete()", 1, "runs no Java"),
            ("sc.range(3).zip(sc.range(9)).count()", 1, "zipWithIndex"),
            ("sc.range(3).saveAsTextFile('.')", 1, "refold"),
            ("sc.range(3).map(lambda _: next(iter([]))).collect()", 1, "StopIteration"),
        ],
    ),
)
def test_errors(shell, spark, source, status, message):
    assert message in spark(source, status=status).errors
    assert (shell / "in").exists()


@long
def test_numbers_without_a_seed_are_told_from_those_with_one(shell, spark):
    shell.write("trials.py", "from random import uniform\ndef trial(_): return uniform(0, 1)")
    source = """
        import json, numpy, random, trials, uuid
        from trials import trial
        unseeded = [
            trial,
            lambda n: trials.trial(n),
            lambda _: numpy.random.default_rng().random(),
            lambda _: random.seed() or random.random(),
            lambda _: uuid.uuid4().hex,
            lambda n: trial(n) + (lambda: random.Random(1).random())(),
        ]
        seeded = [lambda n: random.Random(n).random(), lambda n: random.seed(n) or trial(n)]
        for functions in (unseeded, seeded):
            before = sc.report.tasks_run
            values = [sc.parallelize([1, 1], 2).map(one).collect() for one in functions]
            print(json.dumps([sum(values, []), sc.report.tasks_run - before]))
    """
    first, second = ([*map(json.loads, spark(source).text.splitlines())] for _ in range(2))
    assert len({*first[0][0], *second[0][0]}) == 24
    assert second[1] == [first[1][0], 0]


def test_it_replaces_its_own_output_and_a_dry_run_leaves_it(shell, spark):
    source = "sc.textFile('in').sortBy(str).coalesce(1).saveAsTextFile('out')"
    spark(source)
    shell.append("in", b"a 1\n")

    assert spark(source, "--dry-run").report.would_run_tasks == 1
    assert parts_in(shell / "out") == {"part-00000": b"a 2\nb 1\nb 3\n"}
    assert "from scratch gave the same" in spark(source, "--check").errors
    assert parts_in(shell / "out") == {"part-00000": b"a 1\na 2\nb 1\nb 3\n"}


def test_watch_follows_the_input_the_script_and_its_modules(shell):
    shell.write("in", "1\n")
    shell.write("helper.py", "SCALE = 1")
    source = TOP + "import helper\ntotal = sc.textFile('in').map(int).sum() * helper.SCALE\n"
    source += "open('../total', 'w').write(str(total))"
    shell.write("job.py", source)
    total = shell.write("../total", "")
    shell.begin("spark", "--watch", "job.py")

    for name, content, expected in [
        ("other", "", "1"),
        ("in", "1\n2\n", "3"),
        ("helper.py", "SCALE = 2", "6"),
        ("job.py", source.replace("sum()", "max()"), "4"),
    ]:
        shell.write(name, content)
        eventually(lambda expected=expected: total.read_text() == expected)


def test_the_manual_lists_every_method():
    page = (Path(__file__).parent.parent / "docs" / "spark.md").read_text()
    methods = {name for name in dir(RDD) if not name.startswith("_")}
    assert methods - set(re.findall(r"`(\w+)`", page)) == {"toDF"}
