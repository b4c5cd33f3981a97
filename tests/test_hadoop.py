"""Part files are byte for byte those of real Hadoop in local mode. `make hadoop` fetches it.

A JVM takes seconds to start, so `hadoop/parts.json` has a digest of what Hadoop wrote for each job.
The quick tests hold refold to half of them, and Hadoop to one. For a new job, the failure of
`test_the_record_is_what_hadoop_writes` under LONG=1 gives the digest.
"""

import bz2
import gzip
import hashlib
import json
import random
import subprocess
from pathlib import Path

import pytest

from edits import prose
from effort import every, only
from project import EXAMPLE, HIDE_PATHS, SMALL_SPLITS, parts_in, python

JARS = Path(__file__).parent.parent / "build" / "hadoop"
RECORDED = json.loads((Path(__file__).parent / "hadoop" / "parts.json").read_text())
LIB = "org.apache.hadoop.mapred.lib"
WORDS, SUM = python(EXAMPLE / "mapper.py"), python(EXAMPLE / "reducer.py")
COUNT = ["-mapper", WORDS, "-combiner", SUM, "-reducer", SUM]

SCRIPTS = {
    "bigrams.py": """
import sys
for line in sys.stdin:
    words = line.split()
    for pair in zip(words, words[1:]):
        print(" ".join(pair), 1, sep="\\t")
""",
    "pairs.py": """
import itertools, sys
for line in sys.stdin:
    for a, b in itertools.permutations(sorted(set(line.split()[:4])), 2):
        print(a, b, 1, sep="\\t")
""",
    "sum_pairs.py": """
import itertools, sys
rows = (line.rsplit("\\t", 1) for line in sys.stdin)
for pair, group in itertools.groupby(rows, lambda row: row[0]):
    print(pair, sum(int(n) for _, n in group), sep="\\t")
""",
    "postings.py": """
import os, sys
for word in set(sys.stdin.read().split()):
    print(word, os.environ["mapreduce_map_input_file"], sep="\\t")
""",
    "union.py": """
import itertools, sys
for word, group in itertools.groupby(map(str.split, sys.stdin), lambda row: row[0]):
    print(word, " ".join(sorted({path for row in group for path in row[1:]})), sep="\\t")
""",
    "numbered.py": """
import os, sys
for number, line in enumerate(sys.stdin.buffer):
    partition = os.environ["mapreduce_task_partition"].encode()
    sys.stdout.buffer.write(b"%b %d %b" % (partition, number, line))
""",
    "arguments.py": """
import os, sys
print(sys.argv[1:], os.environ["my_setting"], os.environ["GIVEN"], open("alias").read())
print(os.environ["mapreduce_job_reduces"], os.environ["mapred_least_count"])
""",
}


def define(properties):
    return [flag for name, value in properties.items() for flag in ("-D", f"{name}={value}")]


def ordered(options, fields=3, **more):
    return define(
        {
            "stream.num.map.output.key.fields": fields,
            "mapreduce.job.output.key.comparator.class": f"{LIB}.KeyFieldBasedComparator",
            "mapreduce.partition.keycomparator.options": options,
            **more,
        }
    )


def by_fields(options, reducers):
    partitioning = {
        "mapreduce.partition.keypartitioner.options": options,
        "mapreduce.job.reduces": reducers,
    }
    return [*define(partitioning), "-partitioner", f"{LIB}.KeyFieldBasedPartitioner"]


def books():
    return {
        "a.txt": prose(300_000, 1),
        "b.txt": prose(200_000, 2),
        "c": prose(900, 3),
        "empty": b"",
    }


def readings(separator=b"\t"):
    """A station, a number that is unique to it, and a note."""
    rng = random.Random(1)
    stations = [b"north", b"south", "süd".encode(), b"n", b"north east", b"caf\xe9"]
    numbers = [b"%g" % (n / 8) for n in range(-4000, 4000)]
    rows = [
        (s, n, b"%x" % rng.getrandbits(40)) for s in stations for n in rng.sample(numbers, 3000)
    ]
    rng.shuffle(rows)
    return {"readings": b"".join(separator.join(row) + b"\n" for row in rows)}


# The last two are in one order as UTF-8, and in the other as Java's UTF-16.
LETTERS = "a\uff5a\U0001f600"


def aggregates():
    rng, lines = (
        random.Random(1),
        ["DoubleValueSum:large\t1e7", "doublevaluesum:tiny\t 0.0001220703125"],
    )
    for _ in range(4000):
        name, n = rng.choice(["a", "b:c", "é"]), rng.randint(-1000, 1000)
        lines += [f"LongValue{kind}:{name}\t{n}" for kind in ("Sum", "Max", "Min")]
        lines += [f"StringValue{kind}:{name}\t{rng.choice(LETTERS)}{n}" for kind in ("Max", "Min")]
        lines += [f"DoubleValueSum:{name}\t{n / 4}", f"UniqValueCount:{name}\t{n}"]
        lines += [f"ValueHistogram:{name}\tv{n % 7}" + rng.choice(["", "\t3"])]
    return {"values": "\n".join(lines).encode()}


ODD = {
    "crlf": b"\xef\xbb\xbf" + prose(300_000).replace(b"\n", b"\r\n"),
    "odd": b"lone\rcr\r\r\n\n\xff\0\xfe\n\t\nx\ty\tz\n\xef\xbb\xbfmark\nno end",
    "packed.gz": gzip.compress(b"from gzip\n"),
    "packed.bz2": bz2.compress(b"from bzip2\n"),
    "_skipped": b"never\n",
}
DOTS = {"stream.map.output.field.separator": ".", "mapreduce.map.output.key.field.separator": "."}
SEPARATORS = {
    "stream.map.output.field.separator": "::",
    "stream.num.map.output.key.fields": 2,
    "stream.reduce.input.field.separator": "=",
    "stream.reduce.output.field.separator": "::",
    "mapreduce.output.textoutputformat.separator": ",",
    "mapreduce.map.output.key.field.separator": "::",
}
CAT, NUMBERED = ["-mapper", "cat"], ["-reducer", python("numbered.py")]
THREE = ["-numReduceTasks", "3"]

JOBS = {
    "word count": (books, COUNT),
    "three reducers": (books, [*COUNT, *THREE]),
    "bigrams": (books, ["-mapper", python("bigrams.py"), "-combiner", SUM, "-reducer", SUM]),
    "co-occurrence": (
        books,
        [
            *define(
                {"stream.num.map.output.key.fields": 2, "stream.num.reduce.output.key.fields": 2}
            ),
            *("-mapper", python("pairs.py"), "-combiner", python("sum_pairs.py")),
            *("-reducer", python("sum_pairs.py"), *THREE),
        ],
    ),
    "inverted index": (
        books,
        [
            "-mapper",
            python("postings.py"),
            "-combiner",
            python("union.py"),
            "-reducer",
            python("union.py"),
        ],
    ),
    "secondary sort": (
        readings,
        [*ordered("-k1,1 -k2,2nr"), *by_fields("-k1,1", 3), *CAT, *NUMBERED],
    ),
    "parts of fields": (
        readings,
        [*ordered("-r -k3.2,3.5 -k 2n -k1"), *by_fields("-k1.2,1.3 -k3.1,3.1", 4), *CAT],
    ),
    "reversed whole keys": (readings, [*ordered("-r"), *by_fields("", 3), *CAT]),
    "dots": (
        lambda: readings(b"."),
        [*ordered("-k3 -k1", fields=9, **DOTS), *by_fields("-k1,2", 2), *CAT],
    ),
    "long separators": (
        lambda: readings(b"::"),
        [*define(SEPARATORS), *by_fields("-k2,2", 3), *CAT, *NUMBERED],
    ),
    "aggregate": (aggregates, [*CAT, "-reducer", "aggregate", "-numReduceTasks", "2"]),
    "CRLF and odd bytes": (lambda: ODD, [*CAT, *NUMBERED, *THREE]),
    "no reducer, input twice": (lambda: ODD, [*CAT, "-input", "in/odd"]),
    "CR in output": (books, ["-mapper", "tr ' ' '\r'"]),
    "combined inputs": (lambda: ODD, [*HIDE_PATHS, *COUNT]),
    "map only": (
        lambda: {"one": ODD["crlf"] + ODD["odd"]},
        [*CAT, "-combiner", "false", "-reducer", "NONE"],
    ),
    "empty files and partitions": (
        lambda: {"a": b"", "b": b""},
        ["-mapper", "echo ran", "-reducer", "wc -l", "-numReduceTasks", "4"],
    ),
    "whole files": (
        books,
        ["-D", f"mapred.min.split.size={2**40}", "-mapper", "wc -l"],
    ),
    "lazy output": (lambda: {"a": b"one\n"}, [*CAT, *THREE, "-lazyOutput"]),
    "arguments and environment": (
        lambda: {"a": b""},
        [
            *define({"my.setting": "a b", "mapred.least.count": 5}),
            *("-files", "in/../union.py#alias", "-cmdenv", "GIVEN=x=y"),
            *("-mapper", python("arguments.py") + r""" a  'b "c' "d'e"f $HOME * | \n '' 'open"""),
        ],
    ),
}


def prepare(project, name):
    """Writes a job's files, and gives its flags."""
    files, flags = JOBS[name]
    for file, content in files().items():
        project.write(f"in/{file}", content)
    for file, content in SCRIPTS.items():
        project.write(file, content)
    return flags


def digest(project, parts):
    """Some jobs print the paths of their inputs."""
    named = {name: data.replace(bytes(project.folder), b"") for name, data in parts.items()}
    return hashlib.sha256(repr(named).encode()).hexdigest()[:32]


@pytest.mark.parametrize("name", every(4, JOBS))
def test_part_files_equal_the_record(project, name):
    run = project.stream(*prepare(project, name), *SMALL_SPLITS)

    assert digest(project, run.parts) == RECORDED[name]


@pytest.mark.parametrize("name", only(JOBS, "secondary sort"))
def test_the_record_is_what_hadoop_writes(project, require, tmp_path, name):
    require("java")
    require("Hadoop, from `make hadoop`", (JARS / "fetched").exists())
    flags = prepare(project, name)
    java = [
        "java",
        "-XX:TieredStopAtLevel=1",
        "-XX:+UseSerialGC",
        "-cp",
        JARS / "*",
        "org.apache.hadoop.streaming.HadoopStreaming",
    ]
    own = {"hadoop.tmp.dir": tmp_path, "mapreduce.client.completion.pollinterval": 50}
    own["mapreduce.client.progressmonitor.pollinterval"] = 50
    command = [*java, *define(own), *flags, "-input", "in", "-output", "hadoop"]
    subprocess.run(command, cwd=project.folder, env=project.environment, check=True)
    expected = parts_in(project / "hadoop")

    assert any(expected.values())
    assert project.stream(*flags, *SMALL_SPLITS).parts == expected
    found = digest(project, expected)
    assert found == RECORDED.get(name), json.dumps({name: found})
