"""A user's folder, in which the tests run the `refold` command."""

import functools
import json
import subprocess
import sys
from collections import Counter
from pathlib import Path
from types import SimpleNamespace

import command
from command import REFOLD

EXAMPLE = Path(__file__).parent.parent / "examples" / "word_count"


def python(script):
    # -S halves the start-up of the many small tasks.
    return f"'{sys.executable}' -S '{script}'"


# awk starts faster than Python, which matters with hundreds of tasks.
WORDS = """awk '{ for (i = 1; i <= NF; i++) print $i "\\t1" }'"""
SUM = (
    """awk -F '\\t' 'NR > 1 && $1 "" != key { print key "\\t" n; n = 0 } """
    """{ key = $1 ""; n += $2 } END { if (NR) print key "\\t" n }'"""
)
WORD_COUNT = ("-mapper", WORDS, "-combiner", SUM, "-reducer", SUM)
MAP_ONLY = ("-mapper", "cat", "-reducer", "NONE")
SMALL_SPLITS = ("--split-size", "200kB")
HIDE_PATHS = (
    *("-D", "stream.map.input.ignoreKey=true"),
    *("-inputformat", "org.apache.hadoop.mapred.lib.CombineTextInputFormat"),
)


@functools.lru_cache(maxsize=32)
def _words_in(text):
    return Counter(text.split())


def word_counts(*texts):
    return sum(map(_words_in, texts), Counter())


def counted(*texts):
    """What `WORD_COUNT` must give, worked out without refold."""
    return b"".join(b"%b\t%d\n" % pair for pair in sorted(word_counts(*texts).items()))


def echoed(*texts):
    """What `MAP_ONLY` must give."""
    lines = (line for text in texts for line in text.splitlines())
    return b"".join(line + (b"\n" if b"\t" in line else b"\t\n") for line in lines)


def parts_in(folder):
    return {path.name: path.read_bytes() for path in sorted(folder.glob("part-*"))}


def with_report(run, path):
    """`run`, with what `--report` wrote to `path`."""
    run.report = SimpleNamespace(**json.loads(path.read_text()))
    run.reasons = " ".join(run.report.reasons)
    return run


class Project:
    """A user's folder and cache, with ways to run `refold stream` there."""

    def __init__(self, folder, cache):
        self.folder = folder
        self.cache = cache
        self.environment = command.user_environment()
        folder.mkdir(exist_ok=True)

    def __truediv__(self, name):
        return self.folder / name

    def write(self, name, content):
        path = self / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    def append(self, name, content):
        with open(self / name, "ab") as file:
            file.write(content)

    def run(self, *arguments, stdin=b"", under=(), **variables):
        return command.run(arguments, self.folder, self.environment | variables, stdin, under)

    def stream(self, *flags, input="in", output="out", status=0, **more):
        done = self.run(*self._streaming(input, output), *flags, **more)
        printed = (one.decode(errors="replace") for one in (done.stdout, done.stderr))
        assert done.returncode == status, done.stderr.decode(errors="replace")
        return self._outcome(*printed, status, output)

    def failure(self, *flags, status=1, **more):
        """What a run that must fail says."""
        stderr = self.stream(*flags, status=status, **more).stderr
        assert "refold/cli" not in stderr, "a traceback of refold's own"
        return stderr

    def start(self, *flags, output="out", **variables):
        return subprocess.Popen(
            [REFOLD, *self._streaming("in", output), *flags],
            cwd=self.folder,
            env=self.environment | variables,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
        )

    def finish(self, process, status=0, output="out"):
        stdout, stderr = process.communicate()
        assert process.returncode == status, stderr
        return self._outcome(stdout, stderr, status, output)

    def _streaming(self, input, output):
        own = "--cache-dir", self.cache, "--report", f"{output}.json"
        return "stream", *own, "-input", input, "-output", output

    def _outcome(self, stdout, stderr, status, output):
        parts = parts_in(self / output)
        run = SimpleNamespace(stdout=stdout, stderr=stderr, parts=parts)
        run.output = b"".join(parts.values())
        return with_report(run, self / f"{output}.json") if status == 0 else run
