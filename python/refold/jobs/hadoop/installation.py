"""The user's Java, Hadoop and Pig, found as their own commands find them."""

import glob
import os
import shlex
import shutil
import subprocess
from collections.abc import Iterator
from typing import NamedTuple

from refold.errors import UsageError

_IN_HADOOP_HOME = "common/lib", "common", "hdfs/lib", "hdfs", "mapreduce", "yarn/lib", "yarn"
# Hadoop's own scripts give Java 17 the like.
_OPENED = "java.lang", "java.util", "java.nio", "java.net"


class Installation(NamedTuple):
    """A Java, and the class path that has Hadoop."""

    java: str
    class_path: tuple[str, ...]

    @classmethod
    def found(cls, with_pig: bool) -> "Installation":
        home = os.environ.get("JAVA_HOME")
        if not (java := shutil.which(f"{home}/bin/java" if home else "java")):
            raise UsageError(f"there is no java {f'in {home}/bin' if home else 'on PATH'}")
        given = [*(_pig_entries() if with_pig else ()), *_hadoop_entries(with_pig)]
        return cls(java, (*dict.fromkeys(path for one in given for path in _expanded(one)),))

    def command(self, library: str, *options: str) -> list[str]:
        """All that comes before the main class."""
        opens = (f"--add-opens=java.base/{package}=ALL-UNNAMED" for package in _OPENED)
        class_path = ":".join([library, *self.class_path])
        return [self.java, "-XX:-UsePerfData", *opens, *options, "-cp", class_path]


def options_in(*variables: str) -> list[str]:
    """The user's own options for a JVM."""
    words = []
    for name in variables:
        try:
            words += shlex.split(os.environ.get(name, ""))
        except ValueError as error:
            raise UsageError(f"cannot read {name}: {str(error).lower()}") from None
    return words


def _hadoop_entries(with_pig: bool) -> Iterator[str]:
    variables = os.environ
    if home := variables.get("HADOOP_HOME"):
        yield variables.get("HADOOP_CONF_DIR") or f"{home}/etc/hadoop"
        yield from (f"{home}/share/hadoop/{folder}/*" for folder in _IN_HADOOP_HOME)
    elif hadoop := shutil.which("hadoop"):
        printed = subprocess.run([hadoop, "classpath"], stdout=subprocess.PIPE).stdout
        yield from os.fsdecode(printed).strip().split(":")
    elif with_pig and "PIG_HOME" in variables:
        yield f"{variables['PIG_HOME']}/lib/hadoop3-runtime/*"
    yield from variables.get("HADOOP_CLASSPATH", "").split(":")


def _pig_entries() -> Iterator[str]:
    yield from os.environ.get("PIG_CLASSPATH", "").split(":")
    if home := os.environ.get("PIG_HOME"):
        yield f"{home}/conf"
        yield from sorted(glob.glob(f"{glob.escape(home)}/pig*.jar"))
        yield from (f"{home}/lib/*", f"{home}/lib/h3/*")


def _expanded(entry: str) -> list[str]:
    """As Java does, but in an order that is the same everywhere."""
    folder, name = os.path.split(path := os.path.abspath(entry))
    if name == "*":
        return sorted(glob.glob(f"{glob.escape(folder)}/*.[jJ][aA][rR]"))
    return [path] if entry and os.path.exists(path) else []
