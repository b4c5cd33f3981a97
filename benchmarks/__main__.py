"""Runs the benchmarks named, or all, and rewrites their tables in `docs/benchmarks.md`."""

import re
import shutil
import sys

from benchmarks import corpus, large, reruns, scan, share
from benchmarks.harness import ROOT, WORK, Row

BENCHMARKS = {
    "reruns": reruns.measure,
    "scan": scan.measure,
    "share": share.measure,
    "large": large.measure,
}
PAGE = ROOT / "docs" / "benchmarks.md"


def table(rows: list[Row]) -> str:
    verdicts = {True: ": met", False: ": **missed**", None: ""}
    lines = [f"| {row.case} | {row.measured} | {row.target}{verdicts[row.met]} |" for row in rows]
    return "\n".join(["| case | measured | target |", "| --- | --- | --- |", *lines])


def main() -> None:
    if unknown := set(sys.argv[1:]) - set(BENCHMARKS):
        sys.exit(f"No benchmark is called {unknown.pop()}. There are {', '.join(BENCHMARKS)}.")
    if missing := [tool for tool in ("parallel", "b3sum", "java") if not shutil.which(tool)]:
        sys.exit(f"The benchmarks need {', '.join(missing)} on PATH.")
    WORK.mkdir(parents=True, exist_ok=True)
    text, more = corpus.load(WORK)
    for name in sys.argv[1:] or BENCHMARKS:
        print(f"\n{name}", flush=True)
        figures = table(BENCHMARKS[name](text, more))
        print(figures, flush=True)
        # Only once: an empty block would match a second time, up to the next end.
        block = rf"(?s)(?<=<!-- {name} -->\n).*?(?=<!-- end -->)"
        PAGE.write_text(re.sub(block, figures + "\n", PAGE.read_text(), count=1))


main()
