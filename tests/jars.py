"""A user's folder for Java jobs, which run under refold and under Hadoop's local mode."""

import functools
import gzip
import shutil
import subprocess
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from project import with_report

BUILD = Path(__file__).parent.parent / "build"
JARS, EXAMPLES = f"{BUILD}/hadoop/*", str(BUILD / "hadoop-examples.jar")
_QUICK_START = "-XX:TieredStopAtLevel=1 -XX:+UseSerialGC"
# Hadoop asks for a job's state once a second, or once in five.
_SITE = """<configuration>
<property><name>mapreduce.client.progressmonitor.pollinterval</name><value>50</value></property>
<property><name>mapreduce.client.completion.pollinterval</name><value>50</value></property>
</configuration>"""


@functools.cache
def _compiled(name, edits):
    source = (Path(__file__).with_name("hadoop") / f"{name}.java").read_text()
    for old, new in edits:
        assert old in source
        source = source.replace(old, new)
    folder = tempfile.TemporaryDirectory()
    (path := Path(folder.name, f"{name}.java")).write_text(source)
    quick = [f"-J{option}" for option in _QUICK_START.split()]
    subprocess.run(["javac", *quick, "-proc:none", "-cp", JARS, path], check=True)
    return folder


def files_in(folder):
    """Unpacked, and without hidden ones."""
    shown = (one for one in folder.rglob("[!.]*") if one.is_file())
    return {
        str(path.relative_to(folder)): (gzip.decompress if path.suffix == ".gz" else bytes)(
            path.read_bytes()
        )
        for path in shown
    }


def lines_in(folder):
    return sorted(b"".join(files_in(folder).values()).splitlines())


class JavaShell:
    """A shell with Hadoop and Pig. In a job's arguments, `OUT` stands for its output."""

    def __init__(self, shell):
        self.shell, self.ours, self.theirs = shell, shell / "ours", shell / "theirs"
        site = shell.write("site/mapred-site.xml", _SITE).parent
        self._class_path = f"{site}:{JARS}"
        shell.environment |= {"HADOOP_CLASSPATH": self._class_path, "HADOOP_OPTS": _QUICK_START}

    def build(self, name="Jobs", *edits):
        """Writes a jar of that name, in lower case."""
        jar = self.shell / f"{name.lower()}.jar"
        shutil.move(shutil.make_archive(jar, "zip", _compiled(name, edits).name), jar)

    def refold(self, *arguments, flags=(), status=0):
        """They start with `jar` or `pig`."""
        kind, *words = (word.replace("OUT", "ours") for word in arguments)
        command = ["pig", "-d", "ERROR"] if kind == "pig" else ["hadoop", "jar"]
        report = self.shell.cache.with_name("report.json")
        run = self.shell.refold(*command, "--report", report, *flags, *words, status=status)
        return with_report(run, report) if status == 0 else run

    def plain(self, *arguments):
        """Gives what it prints."""
        kind, *words = (word.replace("OUT", "theirs") for word in arguments)
        main = "org.apache.pig.Main -x local" if kind == "pig" else "org.apache.hadoop.util.RunJar"
        shutil.rmtree(self.theirs, ignore_errors=True)
        command = ["java", *_QUICK_START.split(), "-cp", self._class_path, *main.split(), *words]
        done = subprocess.run(command, cwd=self.shell.folder, capture_output=True)
        assert done.returncode == 0, done.stderr.decode()
        return done.stdout

    def agrees(self, *arguments, seen=files_in, incremental=True, prints=True, **more):
        """The local runner would agree too, so the test says whether the job is left to that."""
        with ThreadPoolExecutor(1) as thread:
            # Hadoop makes links to a job's cached files in the working folder.
            printed = thread.submit(self.plain, *arguments)
            if "-files" in arguments:
                printed.result()
            run = self.refold(*arguments, **more)
        assert run.output == printed.result() or not prints
        assert seen(self.ours) == seen(self.theirs) != seen(self.shell / "nothing")
        assert run.report.incremental == incremental, run.reasons
        return run
