"""refold's Java classes. They come as source, and are compiled once for each installation."""

import contextlib
import os
import subprocess
import zipfile
from pathlib import Path

from refold.cache.entry import EntryKind
from refold.cache.result import Result
from refold.cache.stamp import Stamp
from refold.cache.store import Cache
from refold.errors import RefoldError, UsageError
from refold.jobs.hadoop.installation import Installation

_SOURCES = Path(__file__).with_name("java")
_COMPILER = (
    "-XX:TieredStopAtLevel=1",
    "-XX:+UseSerialGC",
    "-m",
    "jdk.compiler/com.sun.tools.javac.Main",
)
# By an installation, the digest of the jar.
_LIBRARY = EntryKind[str]("java library")
_NO_HADOOP = """Hadoop's classes are not on the class path.
Set HADOOP_HOME, put `hadoop` on PATH, or name its jars as in HADOOP_CLASSPATH='lib/*'."""


def library_for(installation: Installation, cache: Cache) -> str:
    """The path of their jar."""
    paths = [installation.java, *installation.class_path]
    entry = cache.entry(
        _LIBRARY, paths, [Stamp.if_any(one) for one in paths if os.path.isfile(one)]
    )
    if (known := entry.load()) and (found := cache.fetch([(known, {})])):
        return found[0].path
    cache.add(result := Result.of(_compiled(installation, cache.scratch.new_path()), {}))
    entry.save(result.digest.hex(), [result.digest])
    return result.path


def require_pig(installation: Installation) -> None:
    for path in sorted(installation.class_path, key=lambda one: "pig" not in os.path.basename(one)):
        with contextlib.suppress(OSError, zipfile.BadZipFile), zipfile.ZipFile(path) as jar:
            if "org/apache/pig/Main.class" in jar.namelist():
                return
    raise UsageError(
        "Pig's classes are not on the class path.\n"
        "Set PIG_HOME, or name its jars as in HADOOP_CLASSPATH='lib/*'."
    )


def _compiled(installation: Installation, jar: str) -> str:
    classes, sources = Path(f"{jar}.classes"), sorted(map(str, _SOURCES.rglob("*.java")))
    flags = "-proc:none", "-nowarn", "-d", str(classes), "-cp", ":".join(installation.class_path)
    done = subprocess.run(
        [installation.java, *_COMPILER, *flags, *sources], capture_output=True, text=True
    )
    if "package org.apache.hadoop.io does not exist" in done.stderr:
        raise UsageError(_NO_HADOOP)
    if done.returncode:
        said = "\n".join((done.stdout + done.stderr).splitlines()[:6])
        raise RefoldError(
            f"cannot compile refold's classes into {classes}. "
            f"It takes a JDK 11 or later, and Hadoop 3.4.\n{said}"
        )
    with zipfile.ZipFile(jar, "w") as packed:
        for top in (classes, _SOURCES):
            for path in sorted(top.rglob("*")):
                if path.is_file() and path.suffix != ".java":
                    packed.writestr(str(path.relative_to(top)), path.read_bytes())
    return jar
