"""Counts the words in Python's standard library, inserts a line, and counts again."""

import json
import os
import subprocess
import sys
import sysconfig
import tempfile
import time
from pathlib import Path

from refold._core import INSTRUCTION_SET

JOB = Path(__file__).resolve().parent / "word_count"
MAPPER, REDUCER = (f"'{sys.executable}' '{JOB / name}'" for name in ("mapper.py", "reducer.py"))
# Unbuffered output makes any Python mapper several times slower.
ENVIRONMENT = {name: value for name, value in os.environ.items() if name != "PYTHONUNBUFFERED"}


def standard_library() -> bytes:
    root = Path(sysconfig.get_path("stdlib"))
    paths = [path for path in sorted(root.rglob("*.py")) if "site-packages" not in path.parts]
    return b"".join(path.read_bytes() for path in paths)


def timed(title: str, command: list[str], folder: Path) -> float:
    print(f"\n{title}", flush=True)
    start = time.perf_counter()
    subprocess.run(command, cwd=folder, env=ENVIRONMENT, check=True)
    return time.perf_counter() - start


def main() -> None:
    refold = [str(Path(sys.executable).with_name("refold")), "stream", "-input", "text"]
    refold += ["-output", "counts", "-mapper", MAPPER, "-combiner", REDUCER, "-reducer", REDUCER]
    refold += ["--cache-dir", "cache", "--report", "report.json"]
    plain = ["sh", "-c", f"{MAPPER} < text | LC_ALL=C sort | {REDUCER} > plain"]
    with tempfile.TemporaryDirectory() as name:
        folder, text = Path(name), standard_library()
        print(f"Counting the words in {len(text) / 1e6:.0f} MB of Python's standard library.")
        print(f"Scanning uses {INSTRUCTION_SET} and up to {os.cpu_count()} threads.")
        (folder / "text").write_bytes(text)
        first = timed("1. refold stream, with an empty cache", refold, folder)
        (folder / "text").write_bytes(b"one new line at the very top\n" + text)
        second = timed("2. The same command, after one line is inserted at the top", refold, folder)
        scratch = timed("3. A plain run: mapper | sort | reducer", plain, folder)

        report = json.loads((folder / "report.json").read_text())
        answer = (folder / "counts" / "part-00000").read_bytes()
        if answer != (folder / "plain").read_bytes():
            sys.exit("\nThe answers differ. That is a bug in refold.")
    tasks = report["tasks_run"] + report["tasks_reused"]
    print(f"\nfirst run   {first:5.2f} s")
    print(f"second run  {second:5.2f} s, reusing {report['tasks_reused']} of {tasks} map tasks")
    print(f"plain run   {scratch:5.2f} s")
    print(f"The second run's answer equals the plain run's: {len(answer.splitlines()):,} words.")


main()
