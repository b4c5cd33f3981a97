"""One side of a job, the mapper's or the reducer's, as its tasks call on a JVM."""

import os
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from refold._core import LISTED
from refold.cache.scratch import Scratch
from refold.errors import RefoldError
from refold.identity.observer import Listener
from refold.jobs.hadoop import readings
from refold.jobs.hadoop.submission import DeclinedError
from refold.jobs.hadoop.workers import JvmPool
from refold.process.access import Access
from refold.run.workplace import Workplace
from refold.serialize import Callback, PerProcess


class TaskError(RefoldError):
    """An exception in the job's own code."""


class JobSetting(NamedTuple):
    """All that a JVM must know of a job."""

    settings: Mapping[str, str]
    class_path: Sequence[str]
    # Each with the size of Pig's markers in it.
    outputs: Mapping[str, int]
    # By their names, the paths of the distributed cache's files and of its archives.
    files: Mapping[str, str]
    archives: Mapping[str, str]
    workplace: PerProcess[Workplace]


class JobSide(NamedTuple):
    """The runner of the mapper's or the reducer's tasks.

    `key` tells which side a JVM has loaded. `tell` gets the names of the values that tasks read.
    """

    role: str
    key: bytes
    job: JobSetting
    pool: PerProcess[JvmPool]
    listener: Listener
    tell: Callback
    scratch: Scratch

    def call(
        self,
        request: Mapping[str, object],
        subject: Callable[[], str],
        inputs: Collection[str] = (),
    ) -> tuple[Any, list[tuple[str, int]]]:
        """Gives the reply, and the folders that have stood in for the job's outputs.

        The task's `inputs` are in the name of its result, and so need not be in its identity.
        """
        folders = [self.scratch.new_path() for _ in self.job.outputs]
        for folder in folders:
            os.mkdir(folder)
        request = {
            "number": 0,
            **request,
            "outputs": dict(zip(self.job.outputs, folders, strict=True)),
        }
        with self.pool.value.taken(self.key, self.job.workplace.value.folder) as jvm:
            try:
                reply = jvm.call(
                    request if jvm.side == self.key else request | self._setup_fields()
                )
            except RefoldError as error:
                raise TaskError(f"{error} while the {self.role} ran on {subject()}") from None
            jvm.side, touched = self.key, jvm.recent()
            seen, cached = self._classify(touched or (), inputs, reply["entries"])
            jvm.add_to_log(None if touched is None else seen)
            seen = jvm.news_for(self.listener.digest)
        self.tell(readings.names_in(reply, cached))
        (self.listener.note_failure if "failure" in reply else self.listener.note)(seen)
        if "declined" in reply:
            raise DeclinedError.since(reply["declined"])
        if "failure" in reply:
            raise TaskError(f"the {self.role} failed on {subject()}:\n{reply['failure']}")
        return reply, [*zip(folders, self.job.outputs.values(), strict=True)]

    def _setup_fields(self) -> dict[str, object]:
        job = self.job
        folder = job.workplace.value.folder or os.getcwd()
        local = {
            f"mapreduce.job.cache.local.{kind}": ",".join(f"file:{folder}/{name}" for name in names)
            for kind, names in (("files", job.files), ("archives", job.archives))
            if names
        }
        return {"settings": {**job.settings, **local}, "class_path": [*map(str, job.class_path)]}

    def _classify(
        self, touched: Iterable[Access], inputs: Collection[str], entries: Collection[str]
    ) -> tuple[Sequence[Access] | None, set[str]]:
        """The accesses to ordinary files, and the names of the cached files that were used."""
        job, pool = self.job, self.pool.value
        folder, cached = job.workplace.value.folder or os.getcwd(), {**job.files, **job.archives}
        places = {path: name for name, own in cached.items() for path in (own, f"{folder}/{name}")}
        jars = [*map(os.path.normpath, (pool.library, *job.class_path))]
        folders = filter(os.path.isdir, jars)
        known = {*inputs, *jars, *(f"{one}/{name}" for one in folders for name in entries)}
        others, names = [], set[str]()
        for access in touched:
            path = f"{os.path.normpath(access.path)}/"
            own = {name for place, name in places.items() if path.startswith(f"{place}/")}
            names |= own
            # A writer checks that the folders above its output exist.
            is_above = any(output.startswith(path) for output in job.outputs)
            is_writers_check = is_above and not access.uses & LISTED
            if not (own or is_writers_check or path[:-1] in known):
                others.append(access)
        own_files = f"{self.scratch.path}/"
        seen = job.workplace.value.as_users(others)
        return [access for access in seen if not access.path.startswith(own_files)], names
