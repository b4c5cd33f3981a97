"""What a job's tasks may read beside files, as the named values of their identities.

Those are its settings, the entries of its jars and the files of its distributed cache.
`Readings.java` tells which a task has read. One more kind of name says that a task has *looked* at
its split's place.
"""

import base64
import contextlib
import fnmatch
import functools
import os
import re
import zipfile
import zlib
from collections.abc import Collection, Iterable, Iterator, Mapping, Set
from pathlib import Path

from refold._core import digest
from refold.identity.files import MISSING, Aspect, FileStates
from refold.identity.traced import TracedIdentity
from refold.jobs.hadoop.submission import Submission

PATH, OFFSET, NUMBER = "path", "offset", "number"
_SETTING, _ENTRY, _CACHED, _LOOK = "the setting ", "the jar's ", "the cached file ", "a look at "
ALL_SETTINGS = "some setting"
# The start of what Pig has serialised, packed and encoded.
_PIGS_OBJECT = "eN"
# As Java serialises a text: a tag, its length in two bytes, and the text.
_SHORT_TEXT = re.compile(rb"t\0(.)(?=pig\.|sun\.|mapreduce\.)", re.DOTALL)
# Tasks do not get these. They tell of the submission, or would undo the workers' log settings.
_WITHHELD = """
    mapreduce.job.dir mapreduce.job.jar mapreduce.job.submithost* mapreduce.job.cache.*.timestamps
    mapreduce.job.cache.*.filesizes mapreduce.job.cache.*.visibilities mapreduce.job.classpath.*
    mapreduce.job.cache.shared* tmpjars tmpfiles tmparchives pig.log4j.properties
    pig.schematuple.local.dir
""".split()  # noqa: SIM905
# These count only if a task asks for them by name, and not where it goes through all settings.
_INCIDENTAL = """
    mapreduce.job.id mapreduce.job.maps mapreduce.input.fileinputformat.numinputfiles
    mapreduce.job.name mapreduce.workflow.* pig.script pig.script.id pig.script.features pig.logfile
    pig.*.submitted.timestamp pig.parent.jobid pig.command.line pig.cmd.args* sun.java.command
    pig.info.reducers.* pig.alias.location pig.schematuple.local.dir
""".split()  # noqa: SIM905


def names_in(reply: Mapping[str, Iterable[str]], cached: Iterable[str]) -> list[str]:
    """All that a worker's `reply` says has been read."""
    settings = (ALL_SETTINGS if name == "*" else _SETTING + name for name in reply["settings"])
    return [*settings, *(_ENTRY + one for one in reply["entries"]), *(_CACHED + c for c in cached)]


def names_of_looks(looks: Iterable[str]) -> list[str]:
    return [_LOOK + one for one in looks]


def looks_of(identity: TracedIdentity) -> frozenset[str]:
    names = (name for aspect, name, _ in identity.files_used() if aspect == Aspect.VALUE)
    return frozenset(name.removeprefix(_LOOK) for name in names if name.startswith(_LOOK))


class JobValues:
    """The named values of one job."""

    def __init__(self, job: Submission, files: FileStates) -> None:
        self._job, self._files = job, files
        withheld = _among(job.settings, _WITHHELD)
        self.settings = {name: one for name, one in job.settings.items() if name not in withheld}
        self._cached = {**job.files, **job.archives}
        self._jars = contextlib.ExitStack()
        self.state = functools.cache(self._state)

    def close(self) -> None:
        self._jars.close()

    def add_to(self, identity: TracedIdentity, names: Iterable[str]) -> None:
        identity.save({(str(Aspect.VALUE), name, self.state(name)) for name in names})

    def _state(self, name: str) -> str:
        if name.startswith(_LOOK):
            return ""
        if name.startswith(_CACHED):
            path = self._cached.get(name.removeprefix(_CACHED))
            return self._files.state(Aspect.TREE, path) if path else MISSING
        if name.startswith(_ENTRY):
            parts = [*self._entries(name.removeprefix(_ENTRY))]
        elif name == ALL_SETTINGS:
            names = sorted(self.settings.keys() - _among(self.settings, _INCIDENTAL))
            parts = [part for one in names for part in (one.encode(), *self._setting(one))]
        else:
            parts = self._setting(name.removeprefix(_SETTING))
        return digest(*parts)[:16].hex() if parts else MISSING

    def _setting(self, name: str) -> list[bytes]:
        """Where an output or a cached file lies does not count, since a driver may draw that."""
        if (value := self.settings.get(name)) is None:
            return []
        if name.startswith(("pig.", "udf.")) and value.startswith(_PIGS_OBJECT):
            with contextlib.suppress(ValueError, zlib.error):
                serialised = zlib.decompress(base64.b64decode(value))
                return [*_without_incidentals(self._without_parameters(serialised))]
        places = {path: f"<cached {name}>" for name, path in self._cached.items()}
        places |= {path: f"<output {at}>" for at, path in enumerate(self._job.outputs)}
        for path, placeholder in places.items() if name.startswith("mapred") else ():
            value = value.replace(path, placeholder)
        return [value.encode()]

    def _without_parameters(self, serialised: bytes) -> bytes:
        """Pig's context lists them. A plan that uses one has its value once more."""
        for one in map(os.fsencode, self._job.parameters if b"PigContext" in serialised else ()):
            if serialised.count(text := b"t%b%b" % (len(one).to_bytes(4)[2:], one)) == 1:
                serialised = serialised.replace(text, b"")
        return serialised

    def _entries(self, name: str) -> Iterator[bytes]:
        for place in self._places:
            if (entry := place / name).is_file():
                yield entry.read_bytes()

    @functools.cached_property
    def _places(self) -> list[Path | zipfile.Path]:
        def opened(path: str) -> Path | zipfile.Path:
            if zipfile.is_zipfile(path):
                return zipfile.Path(self._jars.enter_context(zipfile.ZipFile(path)))
            return Path(path)

        return [opened(path) for path in self._job.class_path if os.path.exists(path)]


def _without_incidentals(serialised: bytes) -> Iterator[bytes]:
    """Pig's objects hold copies of its properties, in which each value follows its name."""
    start = 0
    for found in _SHORT_TEXT.finditer(serialised):
        end = found.end() + found[1][0]
        name = serialised[found.end() : end].decode(errors="replace")
        if end > start and serialised[end : end + 1] == b"t" and _among([name], _INCIDENTAL):
            yield serialised[start:end]
            start = end + 3 + int.from_bytes(serialised[end + 1 : end + 3])
    yield serialised[start:]


def _among(names: Collection[str], patterns: Iterable[str]) -> Set[str]:
    return {name for pattern in patterns for name in fnmatch.filter(names, pattern)}
