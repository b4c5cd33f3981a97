"""`refold sql --watch`, from the end of an append to the new output, beside plain DuckDB."""

import os
import subprocess
import sys
import time
from pathlib import Path

from benchmarks import harness, tpch
from benchmarks import sql_harness as sql
from benchmarks.harness import CACHE, WORK, Row
from benchmarks.sql_harness import Pair
from benchmarks.tpch import LINEITEM


def measure() -> list[Row]:
    tpch.generate()
    q1, size, output = tpch.query(1), LINEITEM.stat().st_size, WORK / "ours.csv"
    (WORK / "query.sql").write_text(q1)
    harness.remove(CACHE)
    command = [str(Path(sys.executable).with_name("refold")), "sql", "-f", "query.sql"]
    command += ["-o", str(output), "--cache-dir", str(CACHE), "--watch", "--append-only"]

    def append(_: int) -> Pair:
        before, more = output.stat().st_mtime_ns, b"".join(rows.readlines(size // 1000))
        with open(LINEITEM, "ab") as file:
            file.write(more)
        start = time.perf_counter()
        while output.stat().st_mtime_ns == before and watching.poll() is None:
            time.sleep(0.002)
        pair = Pair(time.perf_counter() - start, sql.plain(q1).seconds)
        sql.require_same_answer()
        return pair

    with (
        open(LINEITEM, "rb") as rows,
        subprocess.Popen(command, cwd=WORK, stderr=subprocess.PIPE) as watching,
    ):
        try:
            if not any(line.startswith(b"watching") for line in watching.stderr or ()):
                sys.exit("refold sql --watch ended")
            rows.readline()
            # It is timed from idleness, as the later rounds are.
            time.sleep(1)
            return [sql.compared("0.1% appended", sql.rounds(9, append))]
        finally:
            watching.terminate()
            os.truncate(LINEITEM, size)
