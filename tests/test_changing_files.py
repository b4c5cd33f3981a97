"""Inputs as they really are, and as they really change."""

import bz2
import gzip
import os
import subprocess
import time

import pytest

from edits import prose
from effort import only, rounds, some
from internals import InputChangedError, Stamp, _core, scanned
from project import HIDE_PATHS, MAP_ONLY, SMALL_SPLITS, WORD_COUNT, counted, echoed

TEXT = prose(rounds(1_500_000, 2_000_000))


def test_an_edit_is_seen_though_size_and_mtime_are_put_back(project):
    path = project.write("in", "count 1\n")
    project.stream(*MAP_ONLY)
    before = path.stat()
    project.write("in", "count 2\n")
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))

    assert project.stream(*MAP_ONLY).output == b"count 2\t\n"


def test_a_record_taken_within_a_tick_of_the_last_write_is_not_trusted(project, monkeypatch):
    path = str(project.write("in", "a line\n"))

    def bytes_read(nanoseconds_after_write):
        monkeypatch.setattr(time, "time_ns", lambda: Stamp.of(path).ctime + nanoseconds_after_write)
        return scanned(project, path)[1]

    assert [bytes_read(after) for after in (1000, 3 * 10**9, 4 * 10**9)] == [7, 7, 0]


def test_untouched_files_are_not_read(project):
    project.write("in/large", TEXT)
    project.stream(*WORD_COUNT)
    project.write("in/small", "new\n")

    run = project.stream(*WORD_COUNT)

    assert run.output == counted(TEXT, b"new")
    assert run.report.scanned_bytes == run.report.computed_bytes == 4
    assert run.report.reasons == ["in/small joined the input"]


def test_append_only_reads_the_ends_and_counts_only_under_its_flag(project):
    project.write("in", TEXT)
    project.stream(*WORD_COUNT, "--append-only")
    edited = TEXT[:1_000_000] + b"Z" + TEXT[1_000_001:] + b"more\n"
    project.write("in", edited)

    vouched = project.stream(*WORD_COUNT, "--append-only")
    careful = project.stream(*WORD_COUNT)

    assert vouched.output == counted(TEXT, b"more")
    assert vouched.report.scanned_bytes < len(TEXT) / 3
    assert careful.output == counted(edited)


@pytest.mark.parametrize("flags", some([["--append-only"], []], 1))
def test_a_log_that_is_truncated_and_grows_again_loses_its_old_lines(project, flags):
    project.write("in", TEXT)
    project.stream(*WORD_COUNT, *flags)
    longer = TEXT.upper() + b"longer\n"
    project.write("in", longer)

    assert project.stream(*WORD_COUNT, *flags).output == counted(longer)


@pytest.mark.parametrize("size", some([1000, 1_000_000], 1))
def test_rotation_computes_only_the_new_lines_when_paths_are_hidden(project, size):
    days = [prose(size, day) for day in range(3)]
    job = (*WORD_COUNT, *HIDE_PATHS, *SMALL_SPLITS)
    project.write("in/app.log", days[0])
    project.stream(*job)

    (project / "in/app.log").rename(project / "in/app.log.1")
    project.write("in/app.log", days[1])
    second = project.stream(*job)
    project.write("in/app.log.2.gz", gzip.compress(days[0]))
    (project / "in/app.log").rename(project / "in/app.log.1")
    project.write("in/app.log", days[2])
    third = project.stream(*job)

    assert (second.output, third.output) == (counted(*days[:2]), counted(*days))
    assert (second.report.computed_bytes, third.report.computed_bytes) == (
        len(days[1]),
        len(days[2]),
    )
    assert third.report.files_left == []


def test_a_mapper_sees_the_path_so_a_renamed_file_is_computed_again(project):
    job = ("-mapper", "printenv mapreduce_map_input_file", "-reducer", "NONE")
    project.write("in/a", "text\n")
    project.stream(*job)
    (project / "in/a").rename(project / "in/b")

    run = project.stream(*job)

    assert run.output.decode() == f"file:{project / 'in/b'}\t\n"
    assert "CombineTextInputFormat" in run.stderr


def test_a_file_beside_its_compressed_copy_counts_twice_with_a_warning(project):
    project.write("in/x", "word\n")
    project.write("in/x.gz", gzip.compress(b"word\n"))

    for _ in range(2):
        run = project.stream(*WORD_COUNT)

        assert run.output == b"word\t2\n"
        assert "in/x and in/x.gz hold the same lines" in run.stderr


def test_the_summary_says_when_files_have_left(project):
    project.write("in/a", "a\n")
    project.write("in/b", "b\n")
    project.stream(*WORD_COUNT)
    (project / "in/a").unlink()

    run = project.stream(*WORD_COUNT)

    assert run.output == b"b\t1\n"
    assert "1 file left the input: in/a" in run.stderr


@pytest.mark.parametrize("flags", some([["--append-only"], []], 1))
def test_a_half_written_line_counts_once_when_it_is_finished(project, flags):
    project.write("in", TEXT + b"half")
    assert project.stream(*WORD_COUNT, *flags).output == counted(TEXT, b"half")
    assert project.stream(*WORD_COUNT, *flags, "--complete-lines").output == counted(TEXT)
    project.append("in", b"whole\n")

    run = project.stream(*WORD_COUNT, *flags, "--complete-lines")

    assert run.output == counted(TEXT, b"halfwhole")


def during_the_first_task(project, action):
    """Flags for a `cat` that waits, in the first task, until `action` has been done."""
    project.write("pause.sh", "echo > started; read _ < resume; cat")
    job = ("-mapper", "sh pause.sh", "-reducer", "NONE", "-j", "1", "--no-trace", *SMALL_SPLITS)
    os.mkfifo(project / "started")
    os.mkfifo(project / "resume")
    process = project.start(*job)
    (project / "started").read_bytes()
    action()
    with open(project / "resume", "w") as resume:
        for name in ("started", "resume"):
            (project / name).unlink()
            (project / name).symlink_to(os.devnull)
        resume.write("\n")
    return project.finish(process)


def test_a_file_that_grows_during_the_run_is_answered_as_the_scan_saw_it(project):
    project.write("in", TEXT)
    run = during_the_first_task(project, lambda: project.append("in", b"late\n"))
    assert run.output == echoed(TEXT)


def test_a_file_that_is_rewritten_during_the_run_is_scanned_again(project):
    project.write("in", TEXT)
    run = during_the_first_task(project, lambda: project.write("in", TEXT.upper()))
    assert run.output == echoed(TEXT.upper())


def test_a_file_that_vanishes_during_the_run_is_left_out(project):
    project.write("in/a", "first\n")
    run = during_the_first_task(project, project.write("in/b", "second\n").unlink)
    assert run.output == b"first\t\n"


def test_a_file_that_never_holds_still_is_named(project):
    project.write("in/b", "old\n")
    project.write("in/a", "text\n")
    project.write("spoil.sh", "cat; echo $$ >> in/a; echo $$ > in/b")

    message = project.failure("-mapper", "sh spoil.sh", "-j", "1", "--no-trace")

    assert "in/b keeps being rewritten" in message


def test_a_file_rewritten_under_the_scan_gives_no_mix_of_versions(project, monkeypatch):
    path, scan = project.write("in", TEXT), _core.scan_plain

    def scan_then_rewrite(*arguments):
        chunks = scan(*arguments)
        time.sleep(0.03)
        path.write_bytes(TEXT.upper())
        return chunks

    monkeypatch.setattr(_core, "scan_plain", scan_then_rewrite)

    with pytest.raises(InputChangedError):
        scanned(project, path)


def test_equal_files_and_equal_stretches_all_count(project):
    project.write("in/a", TEXT * 3)
    project.write("in/b", TEXT * 3)

    run = project.stream(*WORD_COUNT, *HIDE_PATHS, *SMALL_SPLITS, "-input", "in/a")

    assert run.output == counted(TEXT * 9)
    assert run.report.computed_bytes < 2 * len(TEXT)


@pytest.mark.parametrize("extension", only(["gz", "GZ", "bz2", "zst"], "zst"))
def test_compressed_files_share_results_with_their_content(project, require, extension):
    def zstd(data):
        require("zstd")
        return subprocess.run(["zstd", "--long=30"], input=data, capture_output=True).stdout

    compress = {"gz": gzip.compress, "bz2": bz2.compress, "zst": zstd}[extension.lower()]
    packed = compress(TEXT[:1001]) + compress(TEXT[1001:])
    project.write(f"in/x.{extension}", packed)
    project.write("plain", TEXT)
    job = (*HIDE_PATHS, *SMALL_SPLITS)

    assert project.stream(*WORD_COUNT, *job).output == counted(TEXT)
    assert project.stream(*WORD_COUNT, *job, input="plain").report.tasks_run == 0
    known = project.stream(*MAP_ONLY, *job)
    assert (known.output, known.report.scanned_bytes) == (echoed(TEXT), 0)

    project.write(f"in/x.{extension}", packed[:-20])
    assert f"in/x.{extension} is cut short" in project.failure(*MAP_ONLY, *job)
    assert (project / "out/part-00000").read_bytes() == known.output


@pytest.mark.parametrize(("name", "compress"), [("x.gz", gzip.compress), ("x.bz2", bz2.compress)])
def test_only_zeros_may_follow_the_last_compressed_member(shell, name, compress):
    members = compress(b"one\n") + compress(b"") + compress(b"two\n")
    shell.write(name, members + bytes(200_000))
    assert shell.map(name, "--", "cat").output == b"one\ntwo\n"

    for rest in (b"\n", b"three\n" * 9, bytes(200_000) + compress(b"three\n")):
        shell.write(name, members + rest)
        assert f"{name} is cut short" in shell.map(name, "--", "cat", status=1).errors


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ("logs/*.log", "logs/*.log matches no file"),
        ("nowhere", "nowhere does not exist"),
        ("broken", "broken is a link to a file that does not exist"),
        ("nested", "input.dir.recursive=true"),
        ("data.xz", "data.xz is compressed as .xz"),
        ("pipe", "pipe is a pipe"),
    ],
)
def test_a_bad_input_is_named_and_the_old_output_stays(project, given, message):
    project.write("in", "a\n")
    project.write("nested/deeper/file", "a\n")
    project.write("data.xz", "a\n")
    (project / "broken").symlink_to("nowhere")
    os.mkfifo(project / "pipe")
    project.stream(*MAP_ONLY)

    assert message in project.failure(*MAP_ONLY, input=given)
    assert (project / "out/part-00000").read_bytes() == b"a\t\n"


def test_an_unreadable_input_is_named(project, without_privilege):
    project.write("in/secret", "a\n").chmod(0)
    message = project.failure(*MAP_ONLY, under=without_privilege)
    assert "cannot read the input in/secret: Permission denied" in message


def test_globs_lists_and_folders(project):
    for name in ("a/1", "a/2", "a/_skipped", "a/.hidden", "b/1", "b/sub/3", "odd[1],{x}"):
        project.write(name, name + "\n")

    def read(given, *flags):
        return project.stream(*MAP_ONLY, *flags, input=given).output.decode().split()

    assert read("b/1,a") == ["b/1", "a/1", "a/2"]
    assert read("{b,a}/[1]") == ["a/1", "b/1"]
    assert read("a/[^1]") == ["a/2"]
    assert read("b/**") == read("b", "-D", "mapred.input.dir.recursive=true") == ["b/1", "b/sub/3"]
    assert read(f"file://{project.folder}/a/*") == ["a/1", "a/2"]
    assert read("odd[1],{x}") == ["odd[1],{x}"]


def test_an_output_inside_the_input_folder_is_no_input(project):
    project.write("in/a", "a\n")
    outputs = [project.stream(*MAP_ONLY, output="in/out").output for _ in range(2)]
    assert outputs == [b"a\t\n"] * 2


@pytest.mark.parametrize("flags", [(), HIDE_PATHS])
def test_odd_bytes_empty_files_and_missing_line_ends(project, flags):
    files = {
        "a": b"no end",
        "b": b"",
        os.fsdecode(b"c\xff"): b"\xff\0\xfe\n\n",
        "d": b"\xef\xbb\xbfx\r",
    }
    for name, content in files.items():
        project.write(f"in/{name}", content)

    assert project.stream(*MAP_ONLY, *flags).output == b"no end\t\n\xff\0\xfe\t\n\t\nx\t\n"


def test_a_byte_order_mark_goes_only_at_the_start_of_a_file(project):
    text = b"".join(b"\xef\xbb\xbf%d\r\n" % n for n in range(200_000))
    project.write("in", text)
    assert project.stream(*MAP_ONLY, *SMALL_SPLITS).output == echoed(text[3:])


def test_files_that_are_not_the_text_they_seem_get_a_warning_every_time(project):
    project.write("in/wide", "two words\n".encode("utf-16"))
    project.write("in/packed", gzip.compress(b"text"))

    for _ in range(2):
        stderr = project.stream(*MAP_ONLY).stderr

        assert "in/packed seems to be compressed, in/wide seems to be UTF-16" in stderr


def test_a_line_of_many_megabytes(project):
    line = prose(1_000_000).replace(b"\n", b" ") * rounds(10, 100)
    project.write("in", b"z\n" + line + b"\na\n")

    run = project.stream("-mapper", "cat", "-reducer", "cat")

    assert run.output == b"a\t\n" + line + b"\t\nz\t\n"
