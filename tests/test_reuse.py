"""What a rerun computes, and what it tells the user."""

import operator
import random
import re
import time

import refold
from edits import Corpus, prose
from effort import long, rounds
from internals import chunks_of
from project import EXAMPLE, HIDE_PATHS, SMALL_SPLITS, SUM, WORD_COUNT, WORDS, counted, python
from refold.engine.sizing import Sizing

LARGE, TEXT = prose(4_000_000), prose(rounds(1_000_000, 4_000_000))


def test_an_insert_at_the_top_recomputes_only_the_top(project):
    project.write("in", LARGE)
    first = project.stream(*WORD_COUNT, *SMALL_SPLITS)
    project.write("in", b"a new first line\n" + LARGE)

    run = project.stream(*WORD_COUNT, *SMALL_SPLITS)

    assert run.output == counted(b"a new first line\n", LARGE)
    assert run.report.tasks_run == 1
    assert run.report.tasks_reused == first.report.tasks_run - 1 > 20
    assert 1 <= run.report.merges_run <= 3 < first.report.merges_run
    assert run.report.reasons == ["in changed"]
    assert re.fullmatch(r"reused 9\d(\.\d)?% of 4.0 MB, computed \d+ kB, .* s.*\n", run.stderr)
    assert run.stdout == ""


@long
def test_measuring_the_split_size_maps_no_byte_twice(project):
    project.write("in", LARGE)
    reducer = python(EXAMPLE / "reducer.py")

    first = project.stream("-mapper", WORDS, "-combiner", reducer, "-reducer", reducer)
    project.append("in", b"one more\n")
    second = project.stream("-mapper", WORDS, "-combiner", reducer, "-reducer", reducer)

    assert first.report.computed_bytes == len(LARGE)
    assert second.output == counted(LARGE, b"one more")
    assert second.report.split_limit == first.report.split_limit
    assert second.report.computed_bytes <= len(LARGE) // 4


def test_merges_after_an_edit_hand_the_combiner_only_the_changed_keys(project):
    # Every line that the combiner gets is echoed to standard error, which refold relays.
    job = ("-mapper", WORDS, "-combiner", "sh echoing.sh", "-reducer", SUM, *SMALL_SPLITS)
    project.write("echoing.sh", f"""awk '{{ print; print > "/dev/stderr" }}' | {SUM}""")
    text = LARGE[:2_000_000].rpartition(b"\n")[0] + b"\n"
    project.write("in", text)
    project.stream(*job)
    words = [f"w{n:x}" for n in range(100)]
    line = " ".join(words).encode() + b"\n"
    project.write("in", line + text)

    run = project.stream(*job, "-q")

    assert run.output == counted(line, text)
    mapped = len((line + text)[: run.report.computed_bytes].split())
    merged = run.stderr.splitlines()[mapped:]
    assert {record.split()[0] for record in merged} == set(words)


def test_the_combiner_stays_out_of_the_tree_when_keys_do_not_repeat(project):
    text = b"".join(b"key%d\n" % n for n in range(200_000))
    project.write("in", text)

    run = project.stream(*WORD_COUNT, *SMALL_SPLITS)

    assert run.output == counted(text)
    assert run.report.tasks_run > 8
    assert run.report.merges_run == 0


def test_with_nothing_changed_nothing_is_read_written_or_loaded(project):
    project.write("in", TEXT)
    first = project.stream(*WORD_COUNT, *SMALL_SPLITS)
    before = (project / "out/part-00000").stat()

    run = project.stream(
        *WORD_COUNT, *SMALL_SPLITS, "--ignore-env", "PYTHONPROFILE*", PYTHONPROFILEIMPORTTIME="1"
    )

    report = run.report
    assert (report.scanned_bytes, report.tasks_run, report.merges_run, report.reasons) == (
        0,
        0,
        0,
        [],
    )
    assert (report.input_bytes, report.tasks_reused) == (len(TEXT), first.report.tasks_run)
    assert (project / "out/part-00000").stat().st_ino == before.st_ino
    assert "refold.run.record" in run.stderr
    assert "refold.engine.evaluate" not in run.stderr


def test_a_part_that_was_damaged_is_written_again_from_the_cache(project):
    project.write("in", TEXT)
    project.stream(*WORD_COUNT)
    project.write("out/part-00000", "not the answer")

    run = project.stream(*WORD_COUNT)

    assert run.output == counted(TEXT)
    assert (run.report.tasks_run, run.report.finishes_run) == (0, 0)


def test_only_the_partition_whose_input_changed_is_reduced_again(project):
    project.write("in", LARGE)
    first = project.stream(*WORD_COUNT, *SMALL_SPLITS, "-numReduceTasks", "5")
    project.append("in", b"newcomer\n")

    run = project.stream(*WORD_COUNT, *SMALL_SPLITS, "-numReduceTasks", "5")

    assert sorted(run.output.splitlines()) == sorted(counted(LARGE, b"newcomer").splitlines())
    assert (first.report.finishes_run, run.report.finishes_run) == (5, 1)
    assert run.report.finishes_reused == 4


def test_tuning_properties_can_change_for_free(project):
    project.write("in", TEXT)
    project.stream(*WORD_COUNT, "-numReduceTasks", "70")
    tuning = ("-D", "mapreduce.map.memory.mb=9", "-D", "mapred.job.name=counts")

    run = project.stream(*WORD_COUNT, "-D", "mapred.reduce.tasks=70", *tuning, output="other")

    assert len(run.parts) == 70
    assert sorted(run.output.splitlines()) == sorted(counted(TEXT).splitlines())
    assert (run.report.tasks_run, run.report.finishes_run) == (0, 0)


def test_small_files_share_tasks_once_paths_are_hidden(project):
    texts = [prose(300, seed) for seed in range(60)]
    for number, text in enumerate(texts):
        project.write(f"in/{number}", text)

    seen, hidden = project.stream(*WORD_COUNT), project.stream(*WORD_COUNT, *HIDE_PATHS)

    assert seen.output == hidden.output == counted(*texts)
    assert (seen.report.tasks_run, hidden.report.tasks_run) == (60, 1)
    assert "CombineTextInputFormat" in seen.stderr


def unseen_by_anything(project):
    """A job whose output is new each time for one line, which is too far in to be sampled."""
    project.write("in", prose(400_000) + b"rare\n" + prose(400_000))
    project.write(
        "clock.py",
        "import sys, time; 'rare' in sys.stdin.read() and print(time.time_ns())\nprint()",
    )
    return "-mapper", python("clock.py"), "-reducer", "sort -u"


def test_refresh_replaces_results_that_the_clock_made_stale(project):
    job = unseen_by_anything(project)
    first, again = project.stream(*job), project.stream(*job)

    refreshed = project.stream(*job, "--refresh")

    assert first.output == again.output != refreshed.output
    assert project.stream(*job).output == refreshed.output
    assert "--refresh" in refreshed.reasons


def test_a_dry_run_says_what_and_why_and_does_nothing(project):
    project.write("in", TEXT)
    cold = project.stream(*WORD_COUNT, "--dry-run")
    assert "would compute {0} MB of {0} MB".format(rounds("1.0", "4.0")) in cold.stdout
    assert not (project / "out").exists()
    project.stream(*WORD_COUNT)
    project.append("in", b"more\n")

    dry = project.stream(*WORD_COUNT, "--dry-run")

    assert dry.output == counted(TEXT)
    assert "taking about" in dry.stdout
    assert "because in changed" in dry.stdout
    assert dry.report.tasks_run == 0
    assert dry.report.would_compute_bytes == project.stream(*WORD_COUNT).report.computed_bytes > 0


def test_check_passes_a_sound_job(project):
    project.write("in", TEXT + b"no line end")

    run = project.stream(*WORD_COUNT, "--check", "--complete-lines")

    assert run.output == counted(TEXT)
    assert "gave the same output" in run.stderr


def test_check_finds_a_job_that_depends_on_its_splits_even_on_a_small_input(project):
    project.write("in", b"a\n" * 9_999 + b"z\n" + b"a\n" * 20_000)
    job = "-mapper", "sed /z/q", "-reducer", "NONE"
    old = project.stream(*job)

    message = project.failure(*job, "--check")

    assert "part-00000, line 10001" in message
    assert (project / "out/part-00000").read_bytes() == old.output


def test_check_finds_a_stale_result(project):
    project.stream(*(job := unseen_by_anything(project)))

    assert "line 2" in project.failure(*job, "--check")


def test_random_edits_with_measured_splits_and_a_combiner_that_keeps_order(project):
    # For each word, the first and the last line that has it: associative, and not commutative.
    mapper = """awk '{ for (i = 1; i <= NF; i++) print $i "\\t" $0 "\\t" $0 }'"""
    ends = (
        """awk -F '\\t' '$1 != key { if (NR > 1) print key "\\t" a "\\t" z; key = $1; a = $2 } """
        """{ z = $3 } END { print key "\\t" a "\\t" z }'"""
    )
    corpus = Corpus(project / "in", 3, [rounds(600_000, 2_000_000), 300_000, 1000])

    for _ in range(rounds(3, 10)):
        run = project.stream("-mapper", mapper, "-combiner", ends, "-reducer", ends)

        seen = {}
        for line in (line for text in corpus.texts() for line in text.splitlines()):
            for word in line.split():
                seen.setdefault(word, [line, line])[1] = line
        assert run.output.splitlines() == [b"\t".join([w, *seen[w]]) for w in sorted(seen)]
        corpus.edit()


def test_scattered_edits_make_the_splits_finer_for_as_long_as_that_pays(project):
    rng, lines = random.Random(0), LARGE.splitlines(keepends=True)

    def slow(data):
        time.sleep(len(data) / 2e6)
        return data.count(b"#")

    def night(count):
        for at in rng.sample(range(len(lines)), count):
            lines[at] = b"#" + lines[at]
        project.write("in", text := b"".join(lines))
        with chunks_of(1024):
            run = refold.fold(str(project / "in"), slow, operator.add, cache_dir=project.cache)
        assert run.value == text.count(b"#")
        return run.report

    # 250 edits leave most chunks as they were, but hardly any split, however fine.
    first, dense, second, third, rewritten = map(night, (0, 250, 40, 40, 9000))

    assert 2 * second.split_limit < first.split_limit == dense.split_limit == rewritten.split_limit
    assert third.computed_bytes < 0.7 * second.computed_bytes


def test_a_quick_job_that_starts_at_once_gets_no_splits_that_cost_more_to_store():
    counting_lines = Sizing(limit=64 << 20, start_up=0.0001, seconds_per_byte=2e-9)

    assert 1 << 20 < counting_lines.finest().limit < 4 << 20
