"""A job for each front end, with the answer that it must give."""

import itertools
import os
import shutil
import sys
import zlib
from collections import Counter
from collections.abc import Callable
from typing import NamedTuple

from jars import EXAMPLES, JARS
from project import SUM

_SPLIT = "--split-size", "12kB"

SCRIPTS = {
    "commit.awk": '{ print ENVIRON["GITHUB_SHA"] " " $0 }',
    "fold.py": """
import collections, operator, sys, refold, helper
def words(data):
    tag = helper.tag()
    return collections.Counter(tag + word for word in data.split())
counts = refold.fold("text", words, operator.add, split_size=12_000).value
sys.stdout.buffer.writelines(b"%b\\t%d\\n" % pair for pair in sorted(counts.items()))
""",
    "items.py": """
import glob, gzip, sys, refold, helper
opened = ((gzip.open if p.endswith("gz") else open)(p, "rb") for p in sorted(glob.glob("text/*")))
lines = [line for file in opened for line in file.read().splitlines()]
def led(batch):
    return [b"%b %b\\n" % (helper.tag(), line) for line in batch]
sys.stdout.buffer.writelines(refold.map(lines, led, batch_size=500).value)
""",
    "table.py": """
import collections, operator, refold, helper
def sums(table):
    code, data = map(int, helper.tag().decode())
    found = collections.Counter()
    for row in table.to_pylist():
        if row["k"] != data:
            found[row["k"], 0] += row["v"] + code
            found[row["k"], 1] += len(row["note"])
    return found
found = refold.fold("csv/*", sums, operator.add, table="arrow", split_size=12_000).value
keys = sorted({k for k, _ in found})
print("k,s,n", *(f"{k},{found[k, 0]},{found[k, 1]}" for k in keys), sep="\\n")
""",
    "connect.py": """
import sys, duckdb
connection = duckdb.connect(sys.argv[1])
*before, query = sys.argv[2].split(";")
for statement in before:
    connection.execute(statement)
print("k,s,n", *("%d,%d,%d" % row for row in connection.sql(query).fetchall()), sep="\\n")
""",
    "spark.py": """
import operator, sys, pyspark, helper
def pairs(lines):
    tag = helper.tag()
    return ((tag + word, 1) for line in lines for word in line.split())
lines = pyspark.SparkContext().textFile("text", use_unicode=False)
counts = lines.mapPartitions(pairs).reduceByKey(operator.add).collect()
sys.stdout.buffer.writelines(b"%b\\t%d\\n" % pair for pair in sorted(counts))
""",
}


class Job(NamedTuple):
    # The kind of input that it reads.
    kind: str
    # From the world and an output folder. `python` runs a script, and any other word is refold's.
    commands: Callable
    expected: Callable
    # How often it is drawn. The slow ones are drawn less.
    weight: float


def _lines(world):
    return [line for text in world.inputs["text"].texts() for line in text.splitlines()]


def _counts(world, has_tag=True):
    counts = Counter(world.tag * has_tag + word for line in _lines(world) for word in line.split())
    return b"".join(b"%b\t%d\n" % pair for pair in sorted(counts.items()))


def _led(world):
    return b"".join(b"%b %b\n" % (world.tag, line) for line in _lines(world))


def _led_if_complete(world):
    texts = (text[: text.rfind(b"\n") + 1] for text in world.inputs["text"].texts())
    return b"".join(b"%b %b\n" % (world.tag, line) for text in texts for line in text.splitlines())


def _concatenated(world):
    """The lines of `cat FILE...`, but a file's last line never runs into the next file."""
    *before, last = filter(None, world.inputs["text"].texts())
    ended = (text.removesuffix(b"\n") + b"\n" for text in before)
    return b"".join([*ended, last]).splitlines(keepends=True)


def _without_first(world):
    return b"".join(_concatenated(world)[1:])


def _numbered(world):
    return b"".join(b"%6d\t%b" % pair for pair in enumerate(_concatenated(world), 1))


def _led_by_commit(world):
    return b"".join(b"%b %b\n" % (world.commit.encode(), line) for line in _lines(world))


def _sums(world):
    paths = sorted((world.folder / "text").iterdir())
    return b"".join(b"%d\n" % zlib.adler32(path.read_bytes(), int(world.tag)) for path in paths)


def _stream(*flags):
    job = "-mapper", "awk -f words.awk", "-reducer", SUM, *flags, *_SPLIT
    return lambda _, out: [("stream", "-input", "text", "-output", out, *job)]


def _map(*flags):
    return lambda *_: [("map", "text", *flags, "--", "awk", "-f", "lines.awk")]


def _through(*command):
    return lambda *_: [("map", "text", *_SPLIT, "--", *command)]


def _keyed(world, _):
    return _map("--key", world.tag.decode())()


def _on_snapshot(world, _):
    forget = "snapshot", "forget", "--keep-last", "3"
    return [
        ("snapshot", "create", "text"),
        forget,
        ("map", ".", "--snapshot=latest", *_map()()[0][2:]),
    ]


# The same answer, by way of a window, a join and groups of groups.
_STAGED = """
    CREATE SCHEMA s;
    CREATE TABLE s.ranked AS SELECT k, v, note, rank() OVER (PARTITION BY k ORDER BY v) AS r
    FROM {table} WHERE k <> $data;
    CREATE TABLE s.joined AS FROM s.ranked
    LEFT JOIN (SELECT k, max(v) FROM s.ranked GROUP BY k) USING (k);
    SELECT k, sum(s) AS s, sum(n) AS n
    FROM (SELECT k, sum(v + {code}) AS s, sum(length(note)) AS n FROM s.joined GROUP BY k, r % 3)
    GROUP BY k ORDER BY k"""


def _on_connection(script, world, out):
    """Its tables last in a database, and are patched in place."""
    script = script.replace("CREATE SCHEMA", "CREATE SCHEMA IF NOT EXISTS")
    script = script.replace("CREATE TABLE", "CREATE OR REPLACE TABLE")
    return (
        "python",
        *_SPLIT,
        "connect.py",
        f"{out}.duckdb",
        script.replace("$data", str(world.data)),
    )


def _sql(kind, *flags, is_script=False, lake=None, connects=False):
    types = "{k: 'INT', v: 'INT', note: 'TEXT'}"
    table = {
        "csv": f"read_csv('csv/*', columns={types}, header=true)",
        "export": f"read_csv('export/*', columns={types}, header=true)",
        "jsonl": f"read_json('jsonl/*', columns={types})",
        "parquet": "read_parquet('parquet/*')",
    }[kind]
    table = f"{lake}_scan('{lake}')" if lake else table

    def commands(world, out):
        if lake:
            world.lakes[lake].commit()
        query = f"""SELECT k, sum(v + {world.code}) AS s, sum(length(note)) AS n FROM {table}
                    WHERE k <> $data GROUP BY k ORDER BY k"""
        if is_script:
            query = _STAGED.format(table=table, code=world.code)
        if connects:
            return [_on_connection(query, world, out)]
        return [("sql", query, f"--param=data={world.data}", "--format=csv", *_SPLIT, *flags)]

    def expected(world):
        rows = itertools.chain.from_iterable(world.inputs[kind].texts())
        sums, lengths = Counter(), Counter()
        for row in (row for row in rows if row["k"] != world.data):
            sums[row["k"]] += row["v"] + world.code
            lengths[row["k"]] += len(row["note"])
        return "".join(
            ["k,s,n\n", *(f"{k},{sums[k]},{lengths[k]}\n" for k in sorted(sums))]
        ).encode()

    return kind, commands, expected


def _word_count_jar(_, out):
    os.environ |= {"HADOOP_CLASSPATH": JARS, "HADOOP_OPTS": "-XX:TieredStopAtLevel=1"}
    shutil.rmtree(out, ignore_errors=True)
    return [("hadoop", "jar", *_SPLIT, EXAMPLES, "wordcount", "text", out)]


def _script(*argv):
    return lambda *_: [argv]


JOBS = {
    "stream": Job("text", _stream("-combiner", SUM), _counts, 16),
    "stream-uncombined": Job("text", _stream(), _counts, 6),
    "map": Job("text", _map(*_SPLIT), _led, 18),
    "complete-lines": Job("text", _map("--complete-lines", *_SPLIT), _led_if_complete, 6),
    # These depend on more than each line by itself.
    "tail": Job("text", _through("tail", "-n", "+2"), _without_first, 4),
    "numbered": Job("text", _through("cat", "-n"), _numbered, 4),
    "variable": Job("text", _through("awk", "-f", "commit.awk"), _led_by_commit, 5),
    "each-line": Job("text", _map("--each-line"), _led, 10),
    "key": Job("text", _keyed, _led, 6),
    "sql-csv": Job(*_sql("csv"), 18),
    "sql-script": Job(*_sql("csv", is_script=True), 10),
    "sql-export": Job(*_sql("export"), 6),
    "sql-export-script": Job(*_sql("export", is_script=True), 2),
    "sql-json": Job(*_sql("jsonl"), 8),
    "sql-parquet": Job(*_sql("parquet"), 4),
    "sql-parquet-complete-lines": Job(*_sql("parquet", "--complete-lines"), 4),
    "sql-delta": Job(*_sql("parquet", lake="delta"), 3),
    "sql-delta-script": Job(*_sql("parquet", is_script=True, lake="delta"), 3),
    "sql-iceberg": Job(*_sql("parquet", lake="iceberg"), 3),
    "sql-iceberg-script": Job(*_sql("parquet", is_script=True, lake="iceberg"), 3),
    "connect": Job(*_sql("csv", is_script=True, connects=True), 4),
    "fold-table": Job("csv", _script(sys.executable, "table.py"), _sql("csv")[2], 1),
    "hadoop": Job("text", _word_count_jar, lambda world: _counts(world, has_tag=False), 0.4),
    "fold": Job("text", _script(sys.executable, "fold.py"), _counts, 5),
    "items": Job("text", _script(sys.executable, "items.py"), _led, 3),
    "spark": Job("text", _script("spark", *_SPLIT, "spark.py"), _counts, 4),
    "exec": Job("text", _script("exec", "--", "./sums"), _sums, 8),
    "snapshot": Job("text", _on_snapshot, _led, 6),
    "cluster": Job("text", _stream("-combiner", SUM, "--cluster=local:2"), _counts, 0.4),
}
