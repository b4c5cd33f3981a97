"""`refold hadoop jar`, beside Hadoop's local mode."""

import gzip
import os
import random
import shutil

import pytest

from edits import Corpus, prose
from effort import long, only, rounds
from jars import EXAMPLES, files_in, lines_in
from shell import eventually

LIMIT = 100_000
SMALL_SPLITS = "--split-size", str(LIMIT)
WORD_COUNT = "jar", EXAMPLES, "wordcount", "in", "OUT"


def own(name, *settings):
    return "jar", "jobs.jar", "Jobs", *(f"-D{one}" for one in settings), name, "in", "OUT"


@pytest.fixture
def text(java):
    """Two files of some splits each. One line in the middle is rare."""
    java.shell.write("in/a", prose(300_000) + b"w1 rare\n" + prose(300_000, 1))
    java.shell.write("in/b", prose(200_000, 2))
    return java


@pytest.fixture
def jobs(text):
    text.build()
    return text


def insert(java):
    path = java.shell / "in/a"
    path.write_bytes(b"w0 a new line\n" + path.read_bytes())


def test_word_count_after_random_edits(java):
    corpus = Corpus(java.shell / "in", 3, [1_500_000, 600_000, 2000])
    first = java.agrees(*WORD_COUNT, flags=SMALL_SPLITS).report
    assert first.computed_bytes == first.input_bytes
    for _ in range(rounds(1, 12)):
        edit, moved = corpus.edit()

        run = java.agrees(*WORD_COUNT, flags=SMALL_SPLITS)

        assert run.report.computed_bytes <= moved + 5 * LIMIT, edit
    written = (java.ours / "part-r-00000").stat()
    again = java.refold(*WORD_COUNT, flags=SMALL_SPLITS).report
    assert (again.tasks_run, again.merges_run, again.finishes_run) == (0, 0, 0)
    assert (java.ours / "part-r-00000").stat().st_mtime_ns == written.st_mtime_ns


_ON_TEXT = {
    "grep": ["in", "OUT", "w1[0-9]"],
    "wordmean": ["in", "OUT"],
    "wordmedian": ["in", "OUT"],
    "wordstandarddeviation": ["in", "OUT"],
    "multifilewc": ["in", "OUT"],
    "aggregatewordcount": ["in", "OUT", "2", "textinputformat"],
    "secondarysort": ["numbers", "OUT"],
}


@pytest.mark.parametrize("name", only([*_ON_TEXT]))
def test_an_example_on_text(text, name):
    rng = random.Random(0)
    pairs = (f"{rng.randrange(-50, 50)} {rng.randrange(-999, 999)}\n" for _ in range(90_000))
    text.shell.write("numbers/a", "".join(pairs))
    # Words that are equally frequent come in no set order.
    job, seen = ("jar", EXAMPLES, name, *_ON_TEXT[name]), lines_in if name == "grep" else files_in
    text.agrees(*job, seen=seen, flags=SMALL_SPLITS)
    text.shell.append("in/a", b"w17 w17\n")
    text.shell.append("numbers/a", b"7 7\n")

    run = text.agrees(*job, seen=seen, flags=SMALL_SPLITS)

    # That one has a reader of its own, for several files at once.
    assert name == "multifilewc" or 0 < run.report.computed_bytes < 2 * LIMIT
    assert text.refold(*job, flags=SMALL_SPLITS).report.tasks_run == 0


@long
def test_sort_and_join_of_sequence_files(java):
    def sort(name, output, *more):
        kinds = [
            word
            for flag in ("-outKey", "-outValue")
            for word in (flag, "org.apache.hadoop.io.Text")
        ]
        return "jar", EXAMPLES, "sort", "-r", "2", *kinds, *more, name, output

    def as_text(folder):
        """Hadoop itself reads them."""
        if not folder.exists():
            return {}
        java.plain(*sort(folder.name, "shown", "-outFormat", f"{formats}.output.TextOutputFormat"))
        shown = files_in(java.shell / "shown")
        shutil.rmtree(java.shell / "shown")
        return shown

    formats = "org.apache.hadoop.mapreduce.lib"
    from_text = "-inFormat", f"{formats}.input.KeyValueTextInputFormat"
    for night in range(2):
        for side, step in ("left", 2), ("right", 3 + night):
            java.shell.write(
                f"{side}.txt", "".join(f"{n}\t{side}\n" for n in range(0, 90_000, step))
            )
            made = java.refold(*sort(f"{side}.txt", side, *from_text)).report
        assert made.tasks_run
        tuples = (
            "-outKey",
            "org.apache.hadoop.io.Text",
            "-outFormat",
            f"{formats}.output.TextOutputFormat",
        )
        java.agrees(
            "jar", EXAMPLES, "join", "-r", "1", *tuples, "left", "right", "OUT", prints=False
        )
        shutil.rmtree(java.ours)
        java.plain(*sort("left", "expected"))
        again = java.refold(*sort("left", "OUT")).report
        assert as_text(java.ours) == as_text(java.shell / "expected") != {}
        assert bool(again.tasks_run) == (night == 0)
        shutil.rmtree(java.shell / "expected")


@long
def test_terasort(java):
    job = "jar", EXAMPLES, "terasort", "-Dmapreduce.job.reduces=3", "tera", "OUT"
    for rows in ("20000", "30000"):
        java.refold("jar", EXAMPLES, "teragen", rows, "tera")
        assert (java.shell / "tera/part-m-00000").stat().st_size == 100 * int(rows)
        java.agrees(*job, prints=False)

    assert java.agrees(*job, prints=False).report.tasks_run == 0


@long
def test_pi(java):
    job = "jar", EXAMPLES, "pi", "3", "10000"
    runs = [java.refold(*job) for _ in range(2)]

    assert {run.output.split()[-1] for run in runs} == {java.plain(*job).split()[-1]}
    # Its driver writes the input anew each time, with other sync markers.
    assert [(run.report.incremental, run.report.finishes_run) for run in runs] == [
        (True, 1),
        (True, 0),
    ]


@long
def test_several_inputs_and_outputs_with_the_cache_and_counters(jobs):
    shell = jobs.shell
    shell.write("in/c.gz", gzip.compress(prose(50_000, 3)))
    shell.write("weights", "w1\t1000\n")
    shell.write("lists/stop.txt", "w2\n")
    shell.write("more/words", "w3\n")
    shutil.make_archive(shell / "packed", "zip", shell / "more")
    shutil.rmtree(shell / "more")
    cached = "-files", "lists/stop.txt#stop", "-archives", "packed.zip#more"
    job = "jar", "jobs.jar", "Jobs", *cached, "everything", "in", "OUT"
    jobs.refold(*job, flags=SMALL_SPLITS)
    shell.append("in/a", b"w2 w3 new\n")

    run = jobs.agrees(*job, flags=SMALL_SPLITS)

    assert b"stopped" in run.output
    assert "even/part-r-00002.gz" in files_in(jobs.ours)
    assert (run.report.computed_bytes < 2 * LIMIT, run.report.finishes_run) == (True, 1)
    shell.write("lists/stop.txt", "w4\n")
    assert "the cached file stop changed" in jobs.refold(*job, flags=SMALL_SPLITS).reasons


@long
@pytest.mark.parametrize("is_named", ["false", "true"])
def test_the_old_api_and_a_renamed_file(jobs, is_named):
    job = own("old", f"named={is_named}")
    jobs.agrees(*job, flags=SMALL_SPLITS)
    os.rename(jobs.shell / "in/b", jobs.shell / "in/c")

    run = jobs.agrees(*job, flags=SMALL_SPLITS)

    assert bool(run.report.tasks_run) == (is_named == "true")


@long
def test_only_the_classes_and_settings_that_a_task_reads_count(jobs):
    def counts(*edits, settings=()):
        jobs.build("Jobs", *edits)
        run = jobs.agrees(*own("lines", *settings))
        return bool(run.report.tasks_run), bool(run.report.finishes_run), run.reasons

    counts()
    assert counts(settings=["unread=1"]) == (False, False, "")
    mapper, reducer = ('[0] + ""', '[0] + "!"'), ("long total = 0", "long total = 1")
    assert counts(reducer) == (
        False,
        True,
        "the jar's Jobs$Sums.class changed, which the reducer uses",
    )
    assert counts(mapper)[:2] == (True, True)
    assert "the setting key appeared" in counts(settings=["key=path"])[2]


@pytest.mark.parametrize("setting", only(["key=offset", "rare key=offset", "rare key=path"]))
def test_a_splits_place_counts_if_the_mapper_looks_at_it(jobs, setting):
    """No sample has the rare line. These jobs have no reducer."""
    job = own("lines", setting, "mapreduce.job.reduces=0")
    jobs.refold(*job, flags=SMALL_SPLITS)
    if "path" in setting:
        os.rename(jobs.shell / "in/a", jobs.shell / "in/c")
    else:
        insert(jobs)

    run = jobs.agrees(*job, seen=lines_in, flags=SMALL_SPLITS)

    assert (
        run.report.computed_bytes == run.report.input_bytes - (jobs.shell / "in/b").stat().st_size
    )


@long
@pytest.mark.parametrize(
    ("job", "is_incremental", "note"),
    [
        (own("lines", "key=header"), True, "another answer when its input is split"),
        (own("lines", "key=task"), True, "asks for its task's number"),
        (own("lines", "key=year"), False, "follows the clock, so it runs on Hadoop's local runner"),
        (own("static"), False, "its driver sets the static field Jobs.needle"),
        (own("shared"), False, "share the static field Jobs.lines"),
    ],
)
def test_a_job_that_needs_more_than_its_lines_gets_hadoops_answer(jobs, job, is_incremental, note):
    for _ in range(2):
        run = jobs.agrees(*job, incremental=is_incremental, flags=SMALL_SPLITS)
        insert(jobs)

        assert note in run.reasons


@long
def test_a_driver_that_iterates_in_random_folders(jobs):
    first = jobs.agrees(*own("rounds")).report
    again = jobs.agrees(*own("rounds")).report

    assert (first.finishes_run > 2, again.finishes_run, again.tasks_run) == (True, 0, 0)
    assert again.files_left == []


@long
def test_a_failure_names_its_lines_and_leaves_the_old_output(jobs):
    jobs.refold(*own("lines"))
    before = files_in(jobs.ours)

    errors = jobs.refold(*own("lines", "rare key=fail"), flags=SMALL_SPLITS, status=7).errors

    assert "the mapper failed on in/a, lines " in errors
    assert "IllegalStateException: a rare line\n\tat Jobs$Lines.map" in errors
    assert files_in(jobs.ours) == before


@long
def test_no_file_of_the_users_is_replaced(jobs):
    notes = jobs.shell.write("ours/notes", "mine")
    assert "already exists" in jobs.refold(*own("lines"), status=1).errors
    for name in ("monday", "tuesday"):
        jobs.refold(*own("unchecked", f"mapreduce.output.basename={name}"))
    assert {*files_in(jobs.ours)} == {"notes", "monday-r-00000", "tuesday-r-00000", "_SUCCESS"}

    shutil.rmtree(jobs.ours)
    jobs.refold(*own("lines"))
    assert "the job's own input" in jobs.refold(*own("lines")[:-2], "OUT", "OUT", status=7).errors
    notes.write_text("mine")
    assert "refold did not write: notes" in jobs.refold(*own("lines"), status=7).errors
    assert notes.read_text() == "mine"


@long
def test_a_submission_that_fails_leaves_its_earlier_output(jobs):
    jobs.refold(*own("lines")[:-1], "yesterday")
    before = files_in(jobs.shell / "yesterday")

    run = jobs.refold(*own("days"))

    assert files_in(jobs.shell / "yesterday") == before
    assert run.text == "false\nfalse\n", "the driver is shown a hidden file"


@long
def test_a_dry_run_and_a_check(jobs):
    assert "would compute 8" in jobs.refold(*own("lines"), flags=["--dry-run"]).text
    assert not jobs.ours.exists()
    assert "gave the same output" in jobs.agrees(*own("lines"), flags=["--check"]).errors

    flags = "--check", "--ignore-splits"
    assert (
        "found a difference"
        in jobs.refold(*own("lines", "key=header"), flags=flags, status=7).errors
    )


@long
def test_it_runs_again_when_a_file_comes(text):
    text.shell.begin("hadoop", "--watch", *WORD_COUNT[:-1], "ours")
    eventually((text.ours / "_SUCCESS").exists, 60)

    text.shell.write("in/new", "newcomer\n")

    eventually(lambda: b"newcomer\t1" in (text.ours / "part-r-00000").read_bytes(), 60)


@long
def test_it_runs_on_a_cluster(jobs, cluster):
    flags = "--cluster", cluster.address, *SMALL_SPLITS
    for job in (WORD_COUNT, own("lines", "rare key=offset")):
        jobs.agrees(*job, flags=flags)
        jobs.shell.append("in/b", b"one more\n")

        run = jobs.agrees(*job, flags=flags)

        assert 0 < run.report.computed_bytes < 2 * LIMIT


def test_what_is_missing_is_named(shell, require):
    require("java")
    shell.write("a.jar", "")
    shell.environment |= {"HADOOP_CLASSPATH": "", "HADOOP_HOME": str(shell.folder)}

    assert "does not exist" in shell.refold("hadoop", "jar", "b.jar", status=2).errors
    assert "Hadoop's classes are not" in shell.refold("hadoop", "jar", "a.jar", status=2).errors
    assert "Pig's classes are not" in shell.refold("pig", "a.jar", status=2).errors
    assert "no java" in shell.refold("hadoop", "jar", "a.jar", status=2, JAVA_HOME="/none").errors
    unclosed = shell.refold("hadoop", "jar", "a.jar", status=2, HADOOP_OPTS='-Da="b')
    assert "cannot read HADOOP_OPTS: no closing quotation" in unclosed.errors


@long
def test_a_job_needs_no_shared_folder_and_leaves_nothing_behind(text):
    (temporary := text.shell.cache.with_name("tmp")).mkdir()
    text.shell.environment["TMPDIR"] = str(temporary)
    closed = f"-Dmapreduce.jobtracker.staging.root.dir={text.shell.write('a file', '')}"

    text.refold(*WORD_COUNT[:3], closed, *WORD_COUNT[3:])

    assert lines_in(text.ours)
    assert os.listdir(temporary) == []
