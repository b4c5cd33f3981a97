"""Identity: a job is computed again when anything that it uses changes, and only then."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from edits import prose
from effort import every, some
from internals import VOLATILE
from project import HIDE_PATHS, SMALL_SPLITS, Project, python

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="tracing needs Linux")

MAPPER = """
import os, sys
import helper
stop = open("stop.txt").read().split() if os.path.exists("stop.txt") else []
for word in sys.stdin.read().split():
    if word not in stop:
        print(helper.spell(word) + os.environ.get("SUFFIX", ""))
"""
JOB = ("-mapper", python("mapper.py"), "-reducer", python("reducer.py"))


@pytest.fixture
def job(project):
    project.write("in", "a b\n")
    project.write("mapper.py", MAPPER)
    project.write("helper.py", "spell = str.lower\n")
    project.write("reducer.py", "import sys; print(*sys.stdin.read().split())")
    return project


def words(run):
    return run.output.decode().strip()


def script(project, text):
    project.write("in", "a\n")
    project.write("job.sh", text)
    return ("-mapper", "sh job.sh", "-reducer", "NONE")


@pytest.mark.parametrize("compiled", [False, True])
def test_an_edited_module_is_named_and_an_undone_edit_is_free(job, compiled):
    if compiled:
        os.utime(job / "helper.py", (1e9, 1e9))
        subprocess.run([sys.executable, "-m", "compileall", "-q", job / "helper.py"], check=True)
    job.stream(*JOB)
    job.write("helper.py", "spell = str.upper\n")
    edited = job.stream(*JOB)
    job.write("helper.py", "spell = str.lower\n")
    undone = job.stream(*JOB)

    assert (words(edited), words(undone)) == ("A B", "a b")
    assert "helper.py changed" in edited.reasons
    assert undone.report.tasks_run == 0


def test_a_file_that_appears_changes_or_goes_is_named(job):
    job.stream(*JOB)
    job.write("stop.txt", "a")
    appeared = job.stream(*JOB)
    job.write("stop.txt", "b")
    changed = job.stream(*JOB)
    (job / "stop.txt").unlink()

    assert (words(appeared), words(changed), words(job.stream(*JOB))) == ("b", "a", "a b")
    assert "stop.txt appeared" in appeared.reasons
    assert "stop.txt changed" in changed.reasons


def test_a_module_that_appears_and_shadows_another_is_seen(job):
    job.write("helper.py", "import string\nspell = string.capwords\n")
    assert words(job.stream(*JOB)) == "A B"
    job.write("string.py", "def capwords(word): return word * 2\n")

    assert words(job.stream(*JOB)) == "aa bb"


def test_unrelated_files_and_outputs_beside_the_script_change_nothing(job):
    job.stream(*JOB)
    job.write("notes.txt", "unrelated")
    job.write("results/table.csv", "unrelated")
    os.utime(job / "mapper.py")

    run = job.stream(*JOB, output="other")

    assert (words(run), run.report.tasks_run, run.report.finishes_run) == ("a b", 0, 0)


@pytest.mark.parametrize(
    "listing",
    some(
        [
            "glob.glob('*.list')",
            "[p.name for p in pathlib.Path(__file__).resolve().parent.glob('*.list')]",
            "[n for n in os.listdir(sys.path[0]) if n.endswith('.list')]",
        ],
        1,
    ),
)
def test_a_folder_that_the_job_itself_lists_counts_in_full(job, listing):
    job.write("mapper.py", f"import glob, os, pathlib, sys\nprint('found', *{listing})")
    job.stream(*JOB)
    assert job.stream(*JOB).report.tasks_run == 0
    job.write("new.list", "")

    assert words(job.stream(*JOB)) == "found new.list"


def test_a_file_beside_a_script_that_has_no_suffix_changes_nothing(project):
    project.write("in", "a\n")
    project.write("bin/mapper", f"#!{sys.executable}\nimport json").chmod(0o755)
    project.stream("-mapper", "bin/mapper")
    project.write("bin/notes.txt", "")

    assert project.stream("-mapper", "bin/mapper").report.tasks_run == 0


def test_a_cache_in_a_folder_that_also_holds_the_project_hides_none_of_it(job):
    job.cache = job.folder.parent
    job.stream(*JOB)
    job.write("stop.txt", "a")

    assert words(job.stream(*JOB)) == "b"


def test_an_edited_reducer_keeps_the_map_results(job):
    job.stream(*JOB)
    job.write("reducer.py", "import sys; print(len(sys.stdin.readlines()))")

    run = job.stream(*JOB)

    assert (words(run), run.report.tasks_run) == ("2", 0)
    assert run.report.reasons == ["reducer.py changed, which the reducer uses"]


def test_a_copy_of_the_project_and_its_cache_reuses_everything(job, tmp_path):
    job.environment |= {"GITHUB_RUN_ID": "1", "PYTHONPATH": str(job / "lib")}
    job.write("stop.txt", "b")
    job.stream(*JOB, *HIDE_PATHS)
    (tmp_path / "elsewhere").mkdir()
    copy = Project(tmp_path / "elsewhere/checkout", tmp_path / "elsewhere/cache")
    shutil.copytree(job.folder, copy.folder, dirs_exist_ok=True, ignore=lambda *_: ["out"])
    shutil.copytree(job.cache, copy.cache)
    shutil.rmtree(job.folder)
    copy.environment |= {"GITHUB_RUN_ID": "2", "PYTHONPATH": str(copy / "lib")}

    run = copy.stream(*JOB, *HIDE_PATHS)

    assert (words(run), run.report.tasks_run, run.report.finishes_run) == ("a", 0, 0)


def test_a_virtual_environment_that_is_built_again_elsewhere_is_the_same(tmp_path):
    def run(name, word):
        project = Project(tmp_path / name, tmp_path / "cache")
        venv = project / ".venv"
        subprocess.run([sys.executable, "-m", "venv", "--without-pip", venv], check=True)
        # As pip leaves a command of a project that is installed in place.
        next(venv.glob("lib/*/site-packages")).joinpath("own.pth").write_text(
            f"{project.folder}/src\n"
        )
        source = f"#!{venv}/bin/python\nimport own; print(own.WORD + {word!r})"
        project.write(".venv/bin/tool", source)
        (venv / "bin/tool").chmod(0o755)
        project.write("src/own.py", "WORD = 'own '")
        project.write("in", "a\n")
        path = f"{venv}/bin:{os.environ['PATH']}"
        done = project.stream("-mapper", "tool", "-reducer", "NONE", *HIDE_PATHS, PATH=path)
        return words(done), done.report.tasks_run

    runs = [run("first", "a"), run("second", "a"), run("third", "b")]

    assert runs == [("own a", 1), ("own a", 0), ("own b", 1)]


def test_the_environment_counts_unless_it_is_set_aside(job):
    job.stream(*JOB, SUFFIX="-hunter2")
    changed = job.stream(*JOB, SUFFIX="!")
    assert words(changed) == "a! b!"
    assert "the environment changed: SUFFIX" in changed.reasons

    assert job.stream(*JOB, "--ignore-env", "RUN_*", SUFFIX="!", RUN_ID="7").report.tasks_run == 0
    job.stream(*JOB, "--only-env", "SUFFIX", SUFFIX="?", OTHER="1")
    assert job.stream(*JOB, "--only-env", "SUFFIX", SUFFIX="?", OTHER="2").report.tasks_run == 0
    assert words(job.stream(*JOB, "--only-env", "SUFFIX", SUFFIX=".")) == "a. b."
    assert words(job.stream(*JOB, "-cmdenv", "SUFFIX=+")) == "a+ b+"
    assert words(job.stream(*JOB, "-D", "SUFFIX=*")) == "a* b*"


def test_values_of_variables_are_not_stored(job):
    job.stream(*JOB, "-cmdenv", "KEY=hunter2", TOKEN="hunter2")
    stored = [path.read_bytes() for path in job.cache.rglob("*") if path.is_file()]
    assert any(b"TOKEN" in content for content in stored)
    assert not any(b"hunter2" in content for content in stored)


def test_the_manual_lists_the_volatile_variables():
    page = (Path(__file__).parent.parent / "docs" / "reuse.md").read_text()
    assert re.search(r"(?s)```text\n(_ PWD.*?)```", page)[1].split() == VOLATILE


def test_a_static_binary_is_traced(project, require):
    require("cc")
    source = '#include <stdio.h>\nint main() { putchar(fgetc(fopen("table", "r"))); }'
    subprocess.run(["cc", "-static", project.write("m.c", source), "-o", project / "m"], check=True)
    project.write("in", "a\n")

    for content in "12":
        project.write("table", content)
        assert words(project.stream("-mapper", "m")) == content


def test_a_java_mapper_is_reused(project, require):
    require("java")
    project.write("in", "a\n")
    project.stream("-mapper", "java --version")

    run = project.stream("-mapper", "java --version", output="other")

    assert (run.report.tasks_run, run.report.warnings) == (0, [])


def test_what_children_use_after_changing_folder_is_traced(project):
    job = script(project, "cd data && (find . -type f | sort | xargs cat)")
    project.write("data/a", "1")
    project.stream(*job)
    project.write("data/deep/b", "2")
    assert words(project.stream(*job)) == "12"
    project.write("data/deep/b", "3")
    assert words(project.stream(*job)) == "13"


def test_a_link_that_leads_elsewhere_is_seen(project):
    job = script(project, "ls current/words")
    project.write("v1/words/old", "")
    project.write("v2/words/new", "")
    for version, expected in ("v1", "old"), ("v2", "new"):
        (project / "current").unlink(missing_ok=True)
        (project / "current").symlink_to(version)
        assert words(project.stream(*job)) == expected


def test_a_scripts_interpreter_counts(project):
    project.write("in", "a\n")
    project.write("job", f"#!{project / 'interpreter'}\n").chmod(0o755)
    for program, expected in ("echo", "./job"), ("true", ""):
        shutil.copy(shutil.which(program), project / "interpreter")
        assert words(project.stream("-mapper", "job")) == expected


def test_a_file_that_only_one_split_opens_counts(project):
    job = (*script(project, "if grep -q rare; then cat table; fi"), *SMALL_SPLITS)
    project.write("in", prose(1_000_000) + b"rare\n")
    for content in ("old", "new"):
        project.write("table", content)
        assert words(project.stream(*job)) == content


def test_temporary_files_do_not_count_and_a_log_is_named(project):
    job = script(
        project, "f=$(mktemp); cat > $f; cat $f; mv $f own$$; rm own$$; echo hi >> run.log"
    )
    first = project.stream(*job)
    project.append("run.log", b"more")

    assert "the job wrote run.log. What is reused" in first.stderr
    assert project.stream(*job).report.tasks_run == 0


@pytest.mark.parametrize(
    "making",
    [
        "mkdir -p d; cat d/* 2> /dev/null || echo old",
        "[ -e d/f ] || { mkdir d; echo old > d/f; }; cat d/f",
    ],
)
def test_what_a_job_makes_only_if_it_is_missing_counts(project, making):
    job = script(project, making)
    assert words(project.stream(*job)) == "old"
    project.write("d/f", "new")

    assert words(project.stream(*job)) == "new"


@pytest.mark.parametrize("reading", ["cat <> table", ": >> table; cat table"])
def test_a_file_that_is_opened_so_as_to_create_it_counts(project, reading):
    job = script(project, reading)
    assert words(project.stream(*job)) == ""
    project.write("table", "filled")

    assert words(project.stream(*job)) == "filled"


def test_a_job_that_looks_for_its_own_last_output_gets_it(project):
    job = script(project, "echo $(($(cat out/part-00000 2> /dev/null) + 1))")
    assert [words(project.stream(*job)) for _ in range(3)] == ["1", "2", "3"]


def test_a_job_that_rewrites_what_it_reads_runs_without_reuse(project):
    job = script(project, "n=$(cat count); echo $((n + 1)) > count; cat")
    project.write("count", "0")

    for _ in range(2):
        run = project.stream(*job)

        assert (words(run), run.report.incremental, run.report.tasks_reused) == ("a", False, 0)
        assert "both uses and changes count" in run.reasons


def test_a_file_edited_in_mid_run_leaves_no_result_under_its_old_content(project):
    job = script(project, "if grep -q last; then cat gate; fi; cat table")
    job = (*job, "-j", "1")
    (project / "in").unlink()
    project.write("in/a", "first\n")
    project.write("in/b", "last\n")
    project.write("table", "old\n")
    os.mkfifo(project / "gate")
    process = project.start(*job)
    with open(project / "gate", "w"):
        project.write("table", "new\n")
        (project / "gate").unlink()
        project.write("gate", "")

    assert project.finish(process).output == b"new\t\n" * 2
    project.write("table", "old\n")
    assert project.stream(*job).output == b"old\t\n" * 2


def test_shipped_files_are_found_by_their_short_names_and_traced(project):
    project.write("in", "a\n")
    project.write("src/job.sh", "#!/bin/sh\ncat words local\n")
    project.write("lists/v1.txt", "one ")
    project.write("lists/v2.txt", "two ")
    project.write("local", "here")
    project.write("src/unused", "")

    def run(version):
        shipped = ("-file", "src/job.sh", "-files", f"lists/{version}.txt#words,src/unused")
        return project.stream("-mapper", "job.sh", *shipped)

    assert (words(run("v1")), words(run("v2"))) == ("one here", "two here")
    project.write("src/unused", "edited")
    assert run("v1").report.tasks_run == 0
    project.write("lists/v1.txt", "three ")
    assert "lists/v1.txt changed" in run("v1").reasons
    assert not (project / "words").exists()
    assert not os.access(project / "src/job.sh", os.X_OK)


def test_shipped_scripts_import_each_other_list_their_folder_and_leave_their_files(project):
    project.write("in", "a\n")
    project.write("../m.py", "import glob, util; print(util.NAME, *glob.glob('*.lst'))")
    project.write("b/util.py", "NAME = 'util'")
    project.write("c/stop.lst", "")
    project.write("../log.sh", "cat; echo rejected >> rejects")
    shipped = ("-file", "../m.py", "b/util.py", "c/stop.lst")

    runs = [project.stream(*shipped, "-mapper", python("m.py")) for _ in range(2)]
    logged = project.stream(*shipped, "-mapper", "../log.sh")

    assert [(words(run), run.report.tasks_run) for run in runs] == [
        ("util stop.lst", 1),
        ("util stop.lst", 0),
    ]
    assert (project / "rejects").read_text() == "rejected\n"
    assert "the job wrote rejects" in logged.stderr


def test_without_tracing_named_and_declared_files_count_and_refold_says_so(job):
    # A second seccomp supervisor cannot be installed under a first.
    supervise = (
        "import subprocess, sys; from refold import _core; _core.Tracer().attach(); "
        "sys.exit(subprocess.call(sys.argv[1:]))"
    )

    def run():
        return job.stream(*JOB, "--depends", "lists", under=(sys.executable, "-c", supervise))

    job.write("lists/deep/a", "1")
    assert "cannot trace which files the job reads" in run().stderr
    assert run().report.tasks_run == 0
    job.write("lists/deep/a", "2")
    assert "lists changed" in run().reasons
    job.write("mapper.py", "print('edited')")
    assert words(run()) == "edited"


@pytest.mark.parametrize(
    ("flags", "value"), [((), "1"), (("-cmdenv", "PYTHONDONTWRITEBYTECODE=0"), "0")]
)
def test_cmdenv_outranks_the_variable_that_refold_sets(project, flags, value):
    project.write("in", "a\n")

    run = project.stream("-mapper", "printenv PYTHONDONTWRITEBYTECODE", "-reducer", "NONE", *flags)

    assert run.output.split() == [value.encode()]


@pytest.mark.parametrize(
    "reading",
    every(
        2,
        [
            "cat /proc/self/cwd/table",
            "cat /proc/self/root$PWD/table",
            "exec 3< .; cat /dev/fd/3/table",
            "ln -s $PWD/table $TMPDIR/$$; cat $TMPDIR/$$",
            "mkdir d$$; ln -s .. d$$/up; cat d$$/up/table; rm -r d$$",
            "mkdir d$$; cd d$$; cat ../table; rmdir ../d$$",
            "unshare -rm sh -c 'mount --bind . /mnt; cat /mnt/table'",
        ],
    ),
)
def test_a_file_counts_however_it_is_reached(project, reading, require):
    if "unshare" in reading:
        require("user namespaces", subprocess.run(["unshare", "-rm", "true"]).returncode == 0)
    job = script(project, reading)
    for content in "old", "new":
        project.write("table", content)

        assert words(project.stream(*job)) == content
    assert project.stream(*job).report.tasks_run == ("unshare" in reading)


def test_a_link_that_leads_nowhere_counts(project):
    job = script(project, "readlink current || echo none")
    assert words(project.stream(*job)) == "none"
    for target in "v1", "v2":
        (project / "current").unlink(missing_ok=True)
        (project / "current").symlink_to(target)

        assert words(project.stream(*job)) == target


def test_a_task_whose_written_file_has_gone_runs_again(project):
    job = script(project, "read name; echo made > $name.txt")
    project.stream(*job)
    (project / "a.txt").unlink()

    run = project.stream(*job)

    assert ((project / "a.txt").read_text(), "a.txt is gone" in run.reasons) == ("made\n", True)
    assert project.stream(*job).report.tasks_run == 0


@pytest.mark.parametrize("form", some(["%a", "%Y", "%h"], 1))
def test_the_metadata_of_a_file_that_is_only_examined_counts(project, form):
    # No sample has the line.
    job = *script(project, f"if grep -q rare; then stat -c {form} table; fi"), "-j", "1"
    project.write("in", prose(400_000) + b"rare\n" + prose(400_000))
    table = project.write("table", "")
    before = words(project.stream(*job))
    table.chmod(0o600)
    os.utime(table, (1000, 1000))
    os.link(table, project / "other")

    assert before != words(project.stream(*job)) == {"%a": "600", "%Y": "1000", "%h": "2"}[form]


@pytest.mark.parametrize(
    ("mapper", "source"),
    [
        ("printenv GITHUB_SHA", ""),
        ("sh m.py", "echo $GITHUB_SHA"),
        (python("m.py"), "import helper"),
        (python("m.py"), "import os; print(os.environ['GITHUB_' + 'sha'.upper()])"),
    ],
)
def test_a_volatile_variable_counts_if_the_job_names_it(job, mapper, source):
    job.write("m.py", source)
    job.write("helper.py", "import os; print(os.environ['GITHUB_SHA'])")
    flags = "-mapper", mapper, "-reducer", "NONE"
    assert [words(job.stream(*flags, GITHUB_SHA=sha)) for sha in "12"] == ["1", "2"]

    assert job.stream(*flags, GITHUB_SHA="2", RUNNER_NAME="other").report.tasks_run == 0
