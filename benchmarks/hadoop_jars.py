"""Hadoop jars and a Pig script, beside Hadoop's local mode with a map task on each core."""

import os
import shutil
import subprocess
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path

from benchmarks import corpus, harness
from benchmarks import sql_harness as sql
from benchmarks.harness import CACHE, ENVIRONMENT, INPUT, ROOT, WORK, Row
from benchmarks.sql_harness import Pair

_JARS, _EXAMPLES = str(ROOT / "build" / "hadoop" / "*"), str(ROOT / "build" / "hadoop-examples.jar")
_REFOLD, _OWN = str(Path(sys.executable).with_name("refold")), ["-q", "--cache-dir", str(CACHE)]
_JAVA = ["java", "-cp", _JARS]
_CORES = f"-Dmapreduce.local.map.tasks.maximum={os.cpu_count()}"
_IDLE_ROUNDS = 7

# The commands of refold and of the peer.
Commands = tuple[Sequence[str], Sequence[str]]


def _of_jar(*program: str) -> Commands:
    ours = [_REFOLD, "hadoop", *_OWN, "jar", *program, INPUT.name, "ours"]
    return ours, [
        *_JAVA,
        "org.apache.hadoop.util.RunJar",
        *program[:2],
        _CORES,
        *program[2:],
        INPUT.name,
        "theirs",
    ]


def _pair(commands: Commands, text: bytes) -> Pair:
    INPUT.write_bytes(text)
    harness.remove(WORK / "theirs")
    pair = Pair(*(harness.timed(command).seconds for command in commands))
    if len({(WORK / one / "part-r-00000").read_bytes() for one in ("ours", "theirs")}) > 1:
        sys.exit("refold's output is not Hadoop's")
    return pair


def _nights(name: str, commands: Commands, text: bytes, edits: Mapping[str, bytes]) -> list[Row]:
    """Each edit meets the cache as the first run has left it."""
    ENVIRONMENT["HADOOP_CLASSPATH"] = _JARS
    for folder in (CACHE, WORK / "first", WORK / "ours"):
        harness.remove(folder)
    rows = [sql.compared(f"{name}: first run", [_pair(commands, text)])]
    shutil.copytree(CACHE, WORK / "first")
    for case, edited in edits.items():
        harness.remove(CACHE)
        shutil.copytree(WORK / "first", CACHE)
        rows.append(sql.compared(f"{name}: {case}", [_pair(commands, edited)]))
    return rows


def _appended(text: bytes, more: bytes) -> bytes:
    return text + corpus.whole_lines(more, len(text) // 20)


def measure_word_count(text: bytes, more: bytes) -> list[Row]:
    commands = _of_jar(_EXAMPLES, "wordcount")
    middle = len(corpus.whole_lines(text, len(text) // 2))
    edits = {
        "one line inserted": text[:middle] + b"one new line\n" + text[middle:],
        "5% appended": _appended(text, more),
        "25% appended": text + more,
    }
    rows = _nights("`wordcount`", commands, text, edits)
    # Without arguments it reads its options and prints its usage. On no lines it runs a job.
    usage = ["sh", "-c", '"$@" 2>/dev/null; true', "-", *commands[1][:-2]]
    (WORK / "empty").write_bytes(b"")

    def idle(peer: Sequence[str]) -> list[Pair]:
        def one(_: int) -> Pair:
            harness.remove(WORK / "theirs")
            return Pair(harness.timed(commands[0]).seconds, harness.timed(peer).seconds)

        return sql.rounds(_IDLE_ROUNDS, one)

    return [
        *rows,
        sql.compared(
            "nothing changed, beside the driver when it only prints its usage", idle(usage)
        ),
        sql.compared(
            "the same beside Hadoop on an empty file", idle([*commands[1][:-2], "empty", "theirs"])
        ),
    ]


def measure_pairs(text: bytes, more: bytes) -> list[Row]:
    source, classes = ROOT / "examples" / "hadoop" / "Pairs.java", WORK / "classes"
    subprocess.run(["javac", "-cp", _JARS, "-d", classes, source], check=True)
    subprocess.run(["jar", "cf", WORK / "pairs.jar", "-C", classes, "."], check=True)
    edits = {"5% appended": _appended(text, more)}
    return [
        *_nights("bigrams", _of_jar("pairs.jar", "Pairs"), text, edits),
        *_nights("co-occurrence", _of_jar("pairs.jar", "Pairs", "-Dwindow=2"), text, edits),
    ]


def measure_pig(text: bytes, more: bytes) -> list[Row]:
    script = str(ROOT / "examples" / "hadoop" / "word_count.pig")

    def given(output: str) -> list[str]:
        return ["-d", "ERROR", "-p", f"input={INPUT.name}", "-p", f"output={output}", script]

    peer = [*_JAVA, "org.apache.pig.Main", _CORES, "-x", "local", *given("theirs")]
    commands = [_REFOLD, "pig", *_OWN, *given("ours")], peer
    return _nights("Pig", commands, text, {"5% appended": _appended(text, more)})
