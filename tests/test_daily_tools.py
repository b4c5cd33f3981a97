"""`refold why`, `refold cache`, the help and shell completion."""

import json
import random
import re
import shlex
import sqlite3

import pytest

from desk import connect
from edits import prose
from effort import long, some
from internals import chunks_of, main
from shell import numbered

SMALL = ("--split-size", "200kB")
CAT = ("--", "cat")


def test_why_gives_the_lines_that_changed_and_a_strip_for_each_file(shell):
    shell.write("a.txt", text := numbered(400_000))
    shell.write("b.txt", "same\n")
    shell.map("*.txt", *SMALL, *CAT)
    shell.write("a.txt", text.replace(b"line 300000\n", b"edited\n"))
    shell.map("*.txt", *SMALL, "--dry-run", *CAT)
    shell.map("*.txt", *SMALL, *CAT)

    told, shown = shell.json("why"), shell.refold("why", PYTHONIOENCODING="utf-8").text

    [(first, last)] = [stretch["lines"] for stretch in told["files"][0]["changed"]]
    assert first <= 300_001 <= last < first + 50_000
    assert f"lines {first:,}–{last:,} of a.txt" in shown
    assert re.search(r"^·{25,}▒*█+▒*·{5,} .* changed +a.txt$", shown, re.M)
    assert re.search(r" unchanged +b.txt$", shown, re.M)
    assert "#" in shell.refold("why", PYTHONIOENCODING="ascii").text
    shell.append("a.txt", b"later\n")
    assert "changed in bytes" in shell.refold("why").text


def test_why_tells_of_rewrites_code_single_lines_and_failures(shell):
    assert "no run is on record" in shell.refold("why", status=1).errors
    query = ("sql", "SELECT sum(n) FROM 'export.csv'")
    for day in (1, 2):
        shell.write("export.csv", "n,day\n" + "".join(f"{n},{day}\n" for n in range(50_000)))
        shell.refold(*query)
    assert "every part of export.csv changed" in shell.refold("why").text
    shell.refold(*query)
    assert "computed nothing" in shell.refold("why").text

    for words in ("a", "b"):
        shell.write("stopwords.txt", words)
        shell.map("export.csv", "--", "grep", "-v", "-f", "stopwords.txt")
    assert "stopwords.txt changed" in shell.refold("why").text

    for text in ("a\nb\nc\n", "a\nnew\nc\n"):
        shell.write("in", text)
        shell.map("in", "--each-line", *CAT)
    assert "new records in line 2 of in" in shell.refold("why").text

    shell.map("in", "--", "env", "API_KEY=hunter2", "false", status=1)
    assert "hunter2" not in shell.refold("why", "--json").text
    assert "failed: the command exited with status 1" in shell.refold("why").text
    shell.sh("refold sql 'SELECT 1' >/dev/full")
    assert "failed: cannot write to standard output" in shell.refold("why").text


@pytest.mark.parametrize(
    ("line", "output", "errors"),
    [
        ("refold cache info >/dev/full", b"", "No space left on device"),
        ("refold keys list >&-", b"", "Bad file descriptor"),
        ("refold map -- cat <&-", b"", "cannot read standard input: Bad file descriptor"),
        ("refold map in -o out -- cat >&- 2>&- && cat out", b"a\n", ""),
        (
            "mkdir x; cd x; rmdir ../x; refold sql 'SELECT 1' -o a",
            b"",
            "the working folder no longer exists",
        ),
    ],
)
def test_closed_streams_and_the_systems_errors_give_no_traceback(shell, line, output, errors):
    shell.write("in", "a\n")

    run = shell.sh(line)

    assert (run.output, run.errors) == (output, errors and f"refold: {errors}\n")


def test_why_tells_which_row_groups_of_a_parquet_file_changed(shell):
    for edited in (-1, 50_000):
        rows = f"SELECT if(i = {edited}, 0, hash(i)) AS n FROM range(100_000) t(i)"
        connect().sql(rows).write_parquet(str(shell / "t.parquet"), row_group_size=10_240)
        shell.refold("sql", "--split-size", "1kB", "SELECT max(n) FROM 't.parquet'")

    shown = shell.refold("why", PYTHONIOENCODING="utf-8").text

    assert "changed in bytes" in shown
    assert re.search(r"^·{10,}[▒█]+·{10,}█* .* changed +t.parquet$", shown, re.M), shown


def test_info_shows_each_job_and_the_time_that_it_saved(shell):
    assert shell.json("cache", "info")["jobs"] == []
    assert not shell.cache.exists()
    shell.write("in", prose(500_000))
    for _ in range(2):
        shell.map("in", "--split-size", "1MB", "--", "sh", "-c", "sleep 0.6; cat")
    shell.refold("sql", "SELECT count(*) FROM read_lines('in')")

    query, slow = shell.json("cache", "info")["jobs"]

    assert "read_lines" in query["job"]
    assert (slow["runs"], slow["size"] > 500_000, slow["seconds_saved"] > 0.5) == (2, True, True)
    assert "just now" in shell.refold("cache", "info").text
    assert shell.json("why")["seconds_saved"] == 0


def test_prune_removes_the_dead_and_the_unused(shell):
    for seed in (1, 2):
        shell.write("old", prose(500_000, seed))
        shell.map("old", *CAT)
    with sqlite3.connect(shell.cache / "v1" / "index.sqlite") as index:
        index.execute("UPDATE jobs SET used = used - 8 * 86400")
    index.close()
    shell.write("new", numbered(100))
    shell.map("new", "--each-line", *CAT)

    assert 400_000 < shell.json("cache", "prune", "--unused-for", "9d")["freed"] < 700_000
    assert shell.map("old", "--dry-run", *CAT).report.would_compute_bytes == 0
    assert len(shell.json("cache", "prune", "--unused-for", "7d")["jobs"]) == 1
    assert shell.map("old", "--dry-run", *CAT).report.would_compute_bytes > 0
    assert shell.map("new", "--each-line", *CAT).report.sent_lines == 0
    assert "such as 7d" in shell.refold("cache", "prune", "--unused-for", "7", status=2).errors


def test_verify_finds_and_removes_damage(shell):
    shell.write("in", text := numbered(100))
    shell.map("in", *CAT)
    shell.map("in", "--each-line", *CAT)
    assert shell.json("cache", "verify")["damaged"] == 0
    for path in [*shell.cache.glob("v1/results/*/*"), *shell.cache.glob("v1/answers/*/answers")]:
        path.write_bytes(path.read_bytes().replace(b"line 50", b"line 05"))

    assert shell.json("cache", "verify", status=1)["damaged"] == 2
    assert shell.json("cache", "verify")["damaged"] == 0
    assert shell.map("in", *CAT).output == shell.map("in", "--each-line", *CAT).output == text
    (shell.cache / "v1" / "index.sqlite").write_bytes(b"junk" * 2000)
    assert shell.json("cache", "verify", status=1)["damaged"] == 1


def test_clear_removes_only_what_refold_wrote(shell):
    mine = [shell.cache / name for name in ("notes.txt", "v1/results/2026.csv", "v1/run-1/log")]
    for path in mine:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text("mine")
    shell.write("in", numbered(100))
    shell.map("in", *CAT)
    shell.map("in", "--each-line", *CAT)

    assert shell.json("cache", "clear")["jobs"] == []

    left = {path for path in shell.cache.rglob("*") if path.is_file()}
    assert left == {*mine, shell.cache / "v1/index.sqlite"}
    assert shell.map("in", "--each-line", *CAT).report.sent_lines == 100


@pytest.mark.parametrize("action", some(["prune", "clear"], 1))
def test_upkeep_beside_a_run_costs_it_nothing(shell, action):
    command = shell.script("for line in paid(): time.sleep(0.02); out.write(line)")
    process = shell.begin("map", "--each-line", *command)
    process.stdin.write(text := numbered(40))
    process.stdin.flush()
    process.stdout.peek()

    shell.refold("cache", action)

    shell.end(process)
    assert shell.map("--each-line", *command, stdin=text).report.sent_lines == 0


@long
@pytest.mark.parametrize("each_line", [False, True])
def test_many_runs_stay_under_a_small_cap_and_still_reuse(shell, monkeypatch, each_line):
    monkeypatch.chdir(shell.folder)
    monkeypatch.setenv("REFOLD_CACHE_SIZE", "700kB")
    rng = random.Random(0)
    lines = [b"%040x\n" % rng.getrandbits(160) for _ in range(5000)]
    flags = "--split-size=4096", "--report=report.json", *["--each-line"] * each_line
    argv = ["map", "in", "-o", "out", "--cache-dir", str(shell.cache), *flags, *CAT]
    for _ in range(200):
        at = rng.randrange(len(lines) - 50)
        lines[at : at + 50] = [b"%040x\n" % rng.getrandbits(160) for _ in range(50)]
        shell.write("in", text := b"".join(lines))
        with chunks_of(1024):
            assert main(argv) == 0
        assert (shell / "out").read_bytes() == text
        held = sum(path.stat().st_size for path in shell.cache.rglob("*") if path.is_file())
        assert held <= 700_000
    report = json.loads((shell / "report.json").read_text())
    assert report["computed_bytes"] < 0.1 * report["input_bytes"]


def test_each_commands_help_has_an_example_of_it(shell):
    commands = re.findall(r"^    (\w+)", shell.refold("--help").text, re.M)
    actions = ["cache info", "cache prune", "keys export", "keys remove"]

    assert {"sql", "map", "stream", "why", "cache", "keys"} < set(commands)
    for command in [*commands, *actions]:
        example = shell.refold(*command.split(), "--help").text.partition("\nexample")[2]
        assert f"refold {command}" in example


def test_bash_completes_commands_and_options(shell):
    def completed(*words):
        return shell.sh(
            f'eval "$(refold completion bash)"; COMP_WORDS=({shlex.join(words)}); '
            f"COMP_CWORD={len(words) - 1}; COMP_LINE='{' '.join(words)}'; "
            "$(complete -p refold | awk '{ print $(NF - 1) }'); echo ${COMPREPLY[@]}"
        ).output.split()

    assert completed("refold", "wh") == [b"why"]
    assert completed("refold", "map", "--each") == [b"--each-line"]
    assert completed("refold", "cache", "prune", "--unu") == [b"--unused-for"]


def test_fish_and_zsh_take_their_scripts(shell, require):
    require("fish")
    require("zsh")

    fish = shell.sh(
        """fish -c 'refold completion fish | source; complete -C "refold map --each"; """
        """complete -C "refold stream -map"'"""
    )
    zsh = shell.sh(
        """zsh -fc 'autoload compinit; compinit -uD; eval "$(refold completion zsh)"; """
        """for hook in $precmd_functions; do $hook; done; echo $_comps[refold]'"""
    )

    assert fish.output.startswith(b"--each-line")
    assert b"\n-mapper\t" in fish.output
    assert b"refold" in zsh.output
