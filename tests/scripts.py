"""Runs a user's Python in a process of its own, and gives back what it shows."""

import ast
import subprocess
import sys
import textwrap
from types import SimpleNamespace

_SHOW = """
import dataclasses
def show(run):
    print(repr((run.value, dataclasses.asdict(run.report))))
"""


def python(shell, *argv, status=0, stdin="", **variables):
    done = subprocess.run(
        [sys.executable, *argv],
        cwd=shell.folder,
        env=shell.environment | variables,
        input=stdin,
        capture_output=True,
        text=True,
    )
    assert done.returncode == status, done.stderr
    return SimpleNamespace(text=done.stdout, errors=done.stderr)


def shown(shell, source, **variables):
    """`source` calls `show` on one outcome."""
    shell.write("job.py", _SHOW + textwrap.dedent(source))
    run = python(shell, "job.py", **variables)
    run.value, report = ast.literal_eval(run.text)
    run.report, run.reasons = SimpleNamespace(**report), " ".join(report["reasons"])
    return run
