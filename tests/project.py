"""A user's folder, in which the tests run the `refold` command."""

import json
import os
import subprocess
import sys
from collections import Counter
from pathlib import Path
from types import SimpleNamespace

EXAMPLE = Path(__file__).parent.parent / "examples" / "word_count"
REFOLD = str(Path(sys.executable).with_name("refold"))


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


def counted(*texts):
    """What `WORD_COUNT` must give, worked out without refold."""
    counts = Counter(word for text in texts for word in text.split())
    return b"".join(b"%b\t%d\n" % pair for pair in sorted(counts.items()))


def echoed(*texts):
    """What `MAP_ONLY` must give."""
    lines = (line for text in texts for line in text.splitlines())
    return b"".join(line + (b"\n" if b"\t" in line else b"\t\n") for line in lines)


def parts_in(folder):
    return {path.name: path.read_bytes() for path in sorted(folder.glob("part-*"))}


class Project:
    def __init__(self, folder, cache):
        self.folder = folder
        self.cache = cache
        self.environment = {k: v for k, v in os.environ.items() if not k.startswith("REFOLD_")}
        self.environment.pop("PYTHONUNBUFFERED", None)
        self.environment.pop("PYTHONDONTWRITEBYTECODE", None)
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

    def start(self, *flags, input="in", output="out", under=(), **variables):
        own = ("--cache-dir", self.cache, "--report", f"{output}.json")
        return subprocess.Popen(
            [*under, REFOLD, "stream", *own, "-input", input, "-output", output, *flags],
            cwd=self.folder,
            env=self.environment | variables,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
        )

    def finish(self, process, status=0, output="out"):
        stdout, stderr = process.communicate(timeout=120)
        assert process.returncode == status, stderr
        parts = parts_in(self / output)
        run = SimpleNamespace(stdout=stdout, stderr=stderr, parts=parts)
        run.output = b"".join(parts.values())
        if status == 0:
            run.report = SimpleNamespace(**json.loads((self / f"{output}.json").read_text()))
            run.reasons = " ".join(run.report.reasons)
        return run

    def stream(self, *flags, output="out", **more):
        return self.finish(self.start(*flags, output=output, **more), 0, output)

    def failure(self, *flags, status=1, output="out", **more):
        """What a run that must fail says."""
        stderr = self.finish(self.start(*flags, output=output, **more), status, output).stderr
        assert "refold/cli" not in stderr, "a traceback of refold's own"
        return stderr
