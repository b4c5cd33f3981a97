"""Runs a shop's report on three nights' exports, and then in plain DuckDB.

Usage: demo_script.py [ORDERS]
"""

import subprocess
import sys
import tempfile
from pathlib import Path

from timing import REFOLD, timed

SHOP = Path(__file__).resolve().parent / "shop"
ORDERS = sys.argv[1] if sys.argv[1:] else "4000000"
OUTPUTS = [f"{name}.csv" for name in ("daily", "sprees", "cohorts", "percentiles", "channels")]
PLAIN = """
import duckdb, sys
duckdb.execute("SET enable_progress_bar = false")
duckdb.execute(open(sys.argv[1]).read())
"""


def main() -> None:
    script, times = str(SHOP / "report.sql"), []
    print("A shop's report drops duplicates, joins, finds sessions and writes five files.")
    print(
        f"Each night's export has {int(ORDERS):,} orders, of which 0.85% are new, changed or gone."
    )
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        for night in range(3):
            export = [sys.executable, str(SHOP / "export.py"), str(night), ORDERS]
            subprocess.run(export, cwd=folder, check=True, stdout=subprocess.DEVNULL)
            command = [REFOLD, "sql", "-f", script, "--cache-dir", "cache"]
            times.append(timed(f"{night + 1}. refold sql -f report.sql", command, folder))
        why = subprocess.check_output(
            [REFOLD, "why", "--cache-dir", "cache"], cwd=folder, text=True
        )
        print("", *(part for part in why.split("\n\n") if part.startswith("stage")), sep="\n")
        ours = [(folder / output).read_text() for output in OUTPUTS]
        scratch = timed("4. Plain DuckDB", [sys.executable, "-c", PLAIN, script], folder)
        if ours != [(folder / output).read_text() for output in OUTPUTS]:
            sys.exit("\nThe answers differ. That is a bug in refold.")
    for title, seconds in zip(("first run", "second night", "third night"), times, strict=True):
        print(f"{title:16} {seconds:5.2f} s")
    print(f"plain DuckDB     {scratch:5.2f} s, with the same five files")


main()
