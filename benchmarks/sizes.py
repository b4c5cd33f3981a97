"""Time and memory of each front end on the largest inputs, and on a tenth of each.

Every input is lines of `key,text`, and every job counts or lists the keys.
"""

import base64
import functools
import random
import sys
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import NamedTuple

from benchmarks import harness
from benchmarks.harness import CACHE, WORK, Row, Timed

_FOLDER, _OUTPUT, _REPOSITORY = WORK / "sized", WORK / "sized-out", WORK / "sized-repo"
_FEW_KEYS = 100

_FOLD = """
import collections, refold
def count(data):
    return collections.Counter(line.partition(b",")[0] for line in data.splitlines())
def add(one, other):
    return collections.Counter(one).__iadd__(other)
counts = refold.fold("sized", count, add, cache_dir="cache").value
with open("sized-out/counts", "wb") as file:
    file.writelines(b"%d %b\\n" % (n, key) for key, n in counts.items())
"""
_SPARK = """
import operator, pyspark
keys = pyspark.SparkContext().textFile("sized").map(lambda line: (line.partition(",")[0], 1))
keys.reduceByKey(operator.add).map(lambda p: f"{p[1]} {p[0]}").saveAsTextFile("sized-out/counts")
"""
# `$0` is refold and `$1` the repository. The first run copies the input in, and the next appends.
_MOUNT = """
mkdir sized-out/past
[ -d "$1" ] || { first=1; "$0" snapshot create -q sized-out/past --repo "$1"; }
"$0" snapshot mount -q sized-out/past --write latest --repo "$1" &
until mountpoint -q sized-out/past; do kill -0 $!; sleep 0.05; done
if [ "$first" ]; then cp -r sized sized-out/past
else echo 0,one more >> sized-out/past/sized/0.csv; fi
fusermount3 -u sized-out/past
wait $!
"""
_QUERY = """COPY (SELECT count(*), k
  FROM read_csv('sized/*', header = false, columns = {k: 'BIGINT', text: 'TEXT'}, delim = ',',
                auto_detect = false, max_line_size = $longest) GROUP BY k
) TO 'sized-out/counts' (HEADER false, DELIMITER ' ')"""

_REFOLD = str(Path(sys.executable).with_name("refold"))
_OWN = "-q", "--cache-dir", str(CACHE)
_CUT = "cut", "-d,", "-f1"
_LISTING = _REFOLD, "map", *_OWN, "sized", "-o", "sized-out/keys"
_STREAM = (
    *("-D", "stream.map.input.ignoreKey=true"),
    *("-inputformat", "org.apache.hadoop.mapred.lib.CombineTextInputFormat"),
    *("-input", "sized", "-output", "sized-out/counts", "-mapper", " ".join(_CUT)),
)
JOBS = {
    "sql": (_REFOLD, "sql", *_OWN, _QUERY),
    "stream": (_REFOLD, "stream", *_OWN, *_STREAM, "-reducer", "uniq -c"),
    "map": (*_LISTING, "--", *_CUT),
    "map --each-line": ("env", "REFOLD_CACHE_SIZE=50GB", *_LISTING, "--each-line", "--", *_CUT),
    "fold": (sys.executable, "-c", _FOLD),
    "spark": (_REFOLD, "spark", *_OWN, "sized.py"),
    "snapshot create": (_REFOLD, "snapshot", "create", "-q", "sized", "--repo", str(_REPOSITORY)),
    "snapshot mount --write": ("sh", "-ec", _MOUNT, _REFOLD, str(_REPOSITORY)),
}


class Input(NamedTuple):
    lines: int
    keys: int
    # DuckDB's default. Its buffers are 16 times as large.
    longest: int = 2_000_000


def _write(name: str, blocks: Iterable[bytes]) -> None:
    (path := _FOLDER / name).parent.mkdir(parents=True, exist_ok=True)
    with path.open("wb") as file:
        file.writelines(blocks)


def many_files(count: int) -> Input:
    for n in range(count):
        _write(f"{n}.csv", (b"%d,file %d\n" % ((n + line) % _FEW_KEYS, n) for line in range(10)))
    return Input(10 * count, _FEW_KEYS)


def large_file(size: int) -> Input:
    text, lines = base64.b64encode(random.Random(0).randbytes(1 << 20)), size // 1000
    starts = (n * 991 % 1_000_003 for n in range(lines))
    rows = (b"%d,%d %b\n" % (n % _FEW_KEYS, n, text[at : at + 988]) for n, at in enumerate(starts))
    _write("0.csv", rows)
    return Input(lines, _FEW_KEYS)


def many_keys(count: int) -> Input:
    _write("0.csv", (b"%d,some text\n" % (n * 7919 % count) for n in range(count)))
    return Input(count, count)


def long_line(size: int) -> Input:
    text = (base64.b64encode(random.Random(n).randbytes(750_000)) for n in range(size // 10**6))
    _write("0.csv", [b"0,short\n1,", *text, b"\n2,short\n"])
    return Input(3, 3, 1_100_000_000)


def _run(job: str, given: Input) -> Timed:
    harness.remove(_OUTPUT)
    _OUTPUT.mkdir()
    longest = f"--param=longest={given.longest}"
    timed = harness.timed([*JOBS[job], *[longest] * (job == "sql")], watch_family=True)
    if job == "snapshot mount --write":
        harness.timed([*JOBS["sql"], longest, "--repo", str(_REPOSITORY), "--snapshot", "latest"])
    paths = [path for path in _OUTPUT.rglob("[!._]*") if path.is_file()]
    lines = [line for path in paths for line in path.read_bytes().splitlines()]
    if job.startswith("map"):
        found = Input(len(lines), len({*lines}))
    else:
        found = Input(sum(int(line.split()[0]) for line in lines), len(lines))
    if found[:2] != given[:2] and job != "snapshot create":
        sys.exit(f"{job} found {found} in {given}")
    return timed


def _runs(job: str, given: Input) -> tuple[Timed, Timed]:
    """A first run, and one after a line is appended."""
    harness.remove(CACHE)
    harness.remove(_REPOSITORY)
    first = _run(job, given)
    with (_FOLDER / "0.csv").open("ab") as file:
        size = file.tell()
        file.write(b"0,one more\n")
        file.flush()
        again = _run(job, given._replace(lines=given.lines + 1))
        file.truncate(size)
    return first, again


def _row(job: str, small: tuple[Timed, Timed], large: tuple[Timed, Timed]) -> Row:
    def both(usual: Timed, tenfold: Timed) -> str:
        times = f"{usual.processor_seconds:.1f} → {tenfold.processor_seconds:.1f} s"
        return f"{times}, {usual.peak_bytes / 1e6:,.0f} → {tenfold.peak_bytes / 1e6:,.0f} MB"

    measured = f"first {both(small[0], large[0])}; again {both(small[1], large[1])}"
    return Row(f"`{job}`", measured)


def _measure(make: Callable[[int], Input], size: int) -> list[Row]:
    (WORK / "sized.py").write_text(_SPARK)
    runs = []
    for scaled in (size // 10, size):
        harness.remove(_FOLDER)
        given = make(scaled)
        runs.append({job: _runs(job, given) for job in JOBS})
    for folder in (_FOLDER, _OUTPUT, _REPOSITORY):
        harness.remove(folder)
    return [_row(job, runs[0][job], runs[1][job]) for job in JOBS]


measure_files = functools.partial(_measure, many_files, 200_000)
measure_bytes = functools.partial(_measure, large_file, 20 * 10**9)
measure_keys = functools.partial(_measure, many_keys, 10_000_000)
measure_line = functools.partial(_measure, long_line, 10**9)
