"""A job with its identities and its sides: all that its tasks need."""

import contextlib
import functools
import os
import shutil
import subprocess
from collections.abc import Iterable

from refold.cache.keys import key_of
from refold.identity.traced import TracedIdentity
from refold.jobs.hadoop import markers, readings
from refold.jobs.hadoop.installation import Installation, options_in
from refold.jobs.hadoop.readings import JobValues
from refold.jobs.hadoop.side import JobSetting, JobSide
from refold.jobs.hadoop.submission import DeclinedError, Submission
from refold.jobs.hadoop.workers import JvmPool
from refold.probe.sandbox import Sandbox, Sandboxes
from refold.process.launcher import Launcher
from refold.run.run import Run
from refold.run.workplace import Workplace
from refold.serialize import Callback, ShippedPath


class HadoopSession:
    """The JVMs that one run's jobs share, those of their probes included."""

    def __init__(self, installation: Installation, library: str, run: Run) -> None:
        self.installation, self.library, self._run = installation, library, run
        self.identities = run.identities(run.own_paths())
        tracing, closing = self.identities.tracing, run.closing
        launcher = Launcher(tracing)
        given = installation, library, launcher, run.cache.scratch
        self.pool = closing.enter_context(contextlib.closing(JvmPool(*given, run.options.threads)))
        # The JVMs are killed first, so that the executor's tasks end at once.
        closing.callback(run.executor.close)
        closing.callback(launcher.close)
        self.sandboxes = Sandboxes(tracing, run.cache.scratch.path)
        closing.callback(self.sandboxes.close)
        self._confined: dict[Sandbox, JvmPool] = {}

    def pool_in(self, sandbox: Sandbox) -> JvmPool:
        """One JVM, since a second would take longer to start than a sample does to run."""
        if sandbox not in self._confined:
            given = self.installation, self.library, sandbox, self._run.cache.scratch
            pool = self._confined.setdefault(sandbox, JvmPool(*given, 1, subprocess.DEVNULL))
            sandbox.at_close.callback(pool.close)
        return self._confined[sandbox]


class PreparedHadoopJob:
    """A job, whose `place` among those of its program is the same from run to run."""

    def __init__(self, job: Submission, place: object, session: HadoopSession, run: Run) -> None:
        self.job, self.place, self.session, self._scratch = job, place, session, run.cache.scratch
        self._values = JobValues(job, session.identities.files)
        self._key = os.urandom(16)
        for path in (*job.class_path, *job.files.values(), *job.archives.values()):
            if not job.has_made(path) and "/hadoop-unjar" not in path:
                run.watched.add_file(path)
        self.mapper = self._identity("mapper")
        self.reducer = self._identity("reducer") if job.reducers else None
        self.identities = [self.mapper, *filter(None, [self.reducer])]

    def _identity(self, role: str) -> TracedIdentity:
        java, class_path = self.session.installation
        given = self.place, [*map(self.session.identities.files.portable, class_path)]
        options = options_in("HADOOP_OPTS")
        return self.session.identities.identity(
            role, [[java, *options]], given, class_path, values=self._values.state
        )

    @functools.cached_property
    def _setting(self) -> JobSetting:
        job, scratch = self.job, self._scratch
        files, archives = job.files, job.archives
        unpacked = {name: self._unpacked(path) for name, path in archives.items()}
        (workplace := Workplace([*files.items(), *unpacked.items()], scratch.new_path())).prepare()
        class_path = [*map(ShippedPath, job.class_path)]
        outputs = {path: markers.size_in(path, job.settings) for path in job.outputs}
        given = self._values.settings, class_path, outputs, files, archives
        return JobSetting(*given, workplace.per_process(scratch))

    def _unpacked(self, archive: str) -> str:
        os.mkdir(folder := self._scratch.new_path())
        try:
            if archive.lower().endswith((".jar", ".zip")):
                shutil.unpack_archive(archive, folder, "zip")
            else:
                shutil.unpack_archive(archive, folder, filter="data")
        except (OSError, ValueError) as error:
            raise DeclinedError.since(f"refold cannot unpack {archive} ({error})") from None
        return folder

    def side(self, identity: TracedIdentity, sandbox: Sandbox | None = None) -> JobSide:
        """In a `sandbox`, all records go to one reducer."""
        tell = Callback(functools.partial(self._values.add_to, identity))
        key, setting = key_of("side", self._key, identity.role), self._setting
        if not sandbox:
            pool = self.session.pool.per_process
            return JobSide(identity.role, key, setting, pool, identity, tell, self._scratch)
        reducers = {"mapreduce.job.reduces": str(min(self.job.reducers, 1))}
        setting = setting._replace(settings={**setting.settings, **reducers})
        pool, notes = self.session.pool_in(sandbox).per_process, sandbox.notes_for(identity)
        return JobSide(identity.role, key, setting, pool, notes, tell, self._scratch)

    @property
    def settings_state(self) -> str:
        return self._values.state(readings.ALL_SETTINGS)

    def note_looks(self, looks: Iterable[str]) -> None:
        self._values.add_to(self.mapper, readings.names_of_looks(looks))

    def close(self) -> None:
        """After its last task."""
        self._values.close()
        if "_setting" in vars(self) and (made := self._setting.workplace.value.bring_back()):
            self.mapper.written.update(made)
            self.mapper.save()
