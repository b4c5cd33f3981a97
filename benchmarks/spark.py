"""`refold spark` beside real PySpark, on the same scripts."""

import random
import sys
from collections.abc import Sequence
from pathlib import Path

from benchmarks import harness
from benchmarks import sql_harness as sql
from benchmarks.harness import CACHE, INPUT, ROOT, WORK, Row
from benchmarks.sql_harness import Pair

_SIZE = 400_000_000
_USERS = 200_000
_ROUNDS, _INSERTS = 2, 7
_EXAMPLES = ROOT / "examples" / "spark"
_PYSPARK = (
    "SPARK_LOCAL_IP=127.0.0.1",
    f"PYSPARK_PYTHON={sys.executable}",
    "PYSPARK_SUBMIT_ARGS=--master local[*] --conf spark.ui.enabled=false "
    "--conf spark.ui.showConsoleProgress=false pyspark-shell",
)
_GROUPING = """
import sys
from pyspark import SparkContext
pairs = SparkContext().textFile(sys.argv[1]).map(lambda line: (line.split(" ", 3)[2], line))
sizes = pairs.groupByKey().values().map(lambda lines: sum(len(line) + 1 for line in lines))
assert sizes.sum() == int(sys.argv[2])
"""


def measure(text: bytes, _more: bytes) -> list[Row]:
    counting = _compare("word count", ["word_count.py", INPUT.name], text[:_SIZE])
    rng = random.Random(0)
    users = (f"u{number},country{rng.randrange(150)}\n" for number in range(_USERS))
    (WORK / "users").write_text("".join(users))
    joining = _compare("join", ["log_join.py", INPUT.name, "users"], _requests(_SIZE, seed=0))
    return [*counting, *joining]


def measure_spilling() -> list[Row]:
    with INPUT.open("wb") as file:
        size = sum(file.write(_requests(_SIZE, seed)) for seed in range(10))
    (WORK / "grouping.py").write_text(_GROUPING)
    harness.remove(CACHE)
    run = harness.timed(_refold(["grouping.py", INPUT.name, str(size)]), watch_family=True)
    INPUT.unlink()
    measured = f"{run.peak_bytes / 1e6:.0f} MB, in a run of {run.seconds:.0f} s"
    case = f"memory of a `groupByKey` on {size / 1e9:.1f} GB"
    return [Row(case, measured)]


def _requests(size: int, seed: int) -> bytes:
    """An access log. Three requests in ten have no user, which makes one key far the largest."""
    rng, lines = random.Random(seed), []
    while size > 0:
        number = rng.randrange(_USERS)
        user, status = f"u{number}" if rng.random() < 0.7 else "-", rng.choice([200] * 9 + [404])
        lines.append(
            f"10.{number % 251}.{number % 241}.{number % 239} - {user} "
            f"[01/Mar/2026:{size % 24:02}:{size % 59:02}:{size % 53:02} +0000] "
            f'"GET /items/{rng.getrandbits(20)} HTTP/1.1" {status} {rng.getrandbits(14)} '
            '"-" "Mozilla/5.0 (X11; Linux x86_64)"\n'
        )
        size -= len(lines[-1])
    return "".join(lines).encode()


def _refold(argv: Sequence[str]) -> list[str]:
    own = "-q", "--cache-dir", str(CACHE), "--report", "report.json"
    return [str(Path(sys.executable).with_name("refold")), "spark", *own, *argv]


def _compare(case: str, argv: Sequence[str], text: bytes) -> list[Row]:
    """PySpark takes as long with a few lines more, so each round runs it once, on the last text."""
    argv = [str(_EXAMPLES / argv[0]), *argv[1:]]
    firsts, edits = [], list[Pair]()
    for number in range(_ROUNDS):
        harness.remove(CACHE)
        INPUT.write_bytes(text)
        first = harness.timed(_refold([*argv, "ours"])).seconds
        edited, times = text, []
        for at in range(1, _INSERTS + 1):
            start = edited.index(b"\n", len(text) * at // (_INSERTS + 1)) + 1
            edited = edited[:start] + _requests(1, seed=number * _INSERTS + at) + edited[start:]
            INPUT.write_bytes(edited)
            times.append(harness.timed(_refold([*argv, "ours"])).seconds)
        harness.remove(WORK / "theirs")
        theirs = harness.timed(["env", *_PYSPARK, sys.executable, *argv, "theirs"]).seconds
        if _lines(WORK / "ours") != _lines(WORK / "theirs"):
            sys.exit(f"refold and PySpark differ on the {case}")
        firsts.append(Pair(first, theirs))
        edits += (Pair(seconds, theirs) for seconds in times)
    for name in ("ours", "theirs"):
        harness.remove(WORK / name)
    return [
        sql.compared(f"{case}, first run", firsts),
        sql.compared(f"{case}, one line inserted", edits),
    ]


def _lines(folder: Path) -> list[bytes]:
    return sorted(
        line for part in folder.glob("part-*") for line in part.read_bytes().split(b"\n") if line
    )
