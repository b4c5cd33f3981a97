"""`refold pig`, beside Pig's local mode."""

import random

import pytest

from effort import long, only
from jars import files_in, lines_in

LIMIT = 100_000
_LOADS = """
REGISTER initial.jar;
IMPORT 'macros.pig';
a = LOAD 'orders' USING PigStorage(',') AS (id:long, who:chararray, amount:int);
b = LOAD 'people' AS (who:chararray, town:chararray);
"""
_MACROS = """
DEFINE totals(rows, key) RETURNS sums {
    $sums = FOREACH (GROUP $rows BY $key) GENERATE group AS key, SUM($rows.amount) AS total;
};"""
# Each makes `r`.
SCRIPTS = {
    "group": """
        large = FOREACH (FILTER a BY amount > $least) GENERATE Initial(who) AS start, amount;
        r = totals(large, start);""",
    "filter": "r = FILTER a BY amount > $least AND who MATCHES 'p1.*';",
    "join": "j = JOIN a BY who, b BY who; r = totals(j, town);",
    "replicated join": "j = JOIN a BY who LEFT, b BY who USING 'replicated'; r = totals(j, town);",
    "cogroup": "r = FOREACH (COGROUP a BY who, b BY who) GENERATE group, COUNT(a), COUNT(b);",
    "distinct": "r = DISTINCT (FOREACH a GENERATE who, amount % 3) PARALLEL 2;",
    "nested": """
        r = FOREACH (GROUP a BY who) {
            sorted = ORDER a BY amount DESC, id; top = LIMIT sorted 2; kinds = DISTINCT a.amount;
            GENERATE group, FLATTEN(top.id), COUNT(kinds);
        };""",
    "order": "t = totals(a, who); r = ORDER t BY total DESC, key PARALLEL 2;",
    "order and limit": "o = ORDER a BY amount DESC, id; r = LIMIT o 5;",
    "two stores": "r = totals(a, who); s = FILTER a BY amount > 990; STORE s INTO '$out-2';",
    "rank": "r = RANK b;",
}


def in_order(folder):
    return b"".join(data for _, data in sorted(files_in(folder).items()))


@pytest.fixture
def pig(java):
    rng = random.Random(0)
    rows = (f"{n},p{rng.randrange(300)},{rng.randrange(1000)}\n" for n in range(40_000))
    java.shell.write("orders/a.csv", "".join(rows))
    java.shell.write("people", "".join(f"p{n}\tt{n % 7}\n" for n in range(280)))
    java.shell.write("macros.pig", _MACROS)
    java.build("Initial")

    def agrees(script, least=5, **more):
        java.shell.write("s.pig", f"{_LOADS}{script}\nSTORE r INTO '$out';")
        job = "pig", "-param", "out=OUT", "-param", f"least={least}", "s.pig"
        seen = in_order if "r = ORDER" in script or "r = LIMIT" in script else lines_in
        for path in java.shell.folder.glob("theirs-2"):
            path.rename(java.shell / f"old-{rng.random()}")
        return java.agrees(*job, seen=seen, flags=["--split-size", str(LIMIT)], **more).report

    return agrees


@pytest.mark.timeout(300)
@pytest.mark.parametrize("name", only([*SCRIPTS], "group"))
def test_a_script_before_and_after_an_edit(java, pig, name):
    first = pig(SCRIPTS[name])
    java.shell.append("orders/a.csv", b"40000,p1,999\n")

    edited = pig(SCRIPTS[name])

    # The plan of a RANK is new each time. Other jobs may read all of a large temporary file.
    assert edited.tasks_run < first.tasks_run or name == "rank"
    assert edited.computed_bytes < 2 * LIMIT or name in ("join", "order and limit")
    assert lines_in(java.shell / "ours-2") == lines_in(java.shell / "theirs-2")


@long
@pytest.mark.timeout(300)
def test_a_parameter_and_a_function_count_only_for_the_jobs_that_use_them(java, pig):
    script = """
        t = totals(a, who);
        g = FOREACH (GROUP t BY total % 10) GENERATE group, COUNT(t) AS n, MIN(t.key) AS first;
        r = FOREACH (FILTER g BY n > $least) GENERATE group, Initial(first);"""
    pig(script)
    assert pig(script).tasks_run == 0
    assert pig(script, least=30).computed_bytes < LIMIT / 10
    java.build("Initial", ("Math.min(2", "Math.min(3"))

    edited = pig(script, least=30)

    assert edited.computed_bytes < LIMIT / 10
    assert "Initial.class changed" in " ".join(edited.reasons)


@long
def test_a_failed_job_leaves_the_output_and_a_new_schema_is_stored(java):
    def store(column, status=0):
        script = (
            f"a = LOAD 'a' AS ({column}); STORE a INTO 'ours' USING PigStorage(',', '-schema');"
        )
        java.shell.write("s.pig", script)
        java.refold("pig", "s.pig", status=status)

    java.shell.write("a", "x\n")
    store("first:chararray")
    store("second:chararray")
    assert (java.ours / ".pig_header").read_text() == "second\n"
    notes = java.shell.write("ours/notes", "mine")

    store("third:chararray", status=2)

    assert notes.read_text() == "mine"
