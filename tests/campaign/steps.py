"""What happens in one step."""

import contextlib
import importlib.util
import os
import random
import shutil
import signal
import time

from benchmarks import s3_server
from campaign.child import Child
from campaign.jobs import JOBS, SCRIPTS
from campaign.mounts import MountSteps
from campaign.world import World
from jars import EXAMPLES
from project import parts_in

# How often each kind of step is drawn.
WEIGHTS = {name: job.weight for name, job in JOBS.items()} | {"mount": 3, "mount-s3": 0.5}
NEEDS = {
    "hadoop": lambda: shutil.which("javac") and os.path.exists(EXAMPLES),
    "fold-table": lambda: importlib.util.find_spec("pyarrow"),
    **dict.fromkeys(
        ["sql-delta", "sql-delta-script"], lambda: importlib.util.find_spec("deltalake")
    ),
    **dict.fromkeys(
        ["sql-iceberg", "sql-iceberg-script"], lambda: importlib.util.find_spec("fastavro")
    ),
    "mount": lambda: shutil.which("fusermount3") and os.access("/dev/fuse", os.W_OK),
    "mount-s3": lambda: NEEDS["mount"]() and s3_server.WEED,
}

_HANG_SECONDS = 90
# After this long, a file that was written is trusted by its stamp.
_TICK_SECONDS = 0.03
# Such a file has its list of chunks apart from its record.
_LARGE_FILE = 100_000
_BY_SPLITS = "map", "complete-lines", "tail", "numbered", "variable", "snapshot"
# With a full cache most jobs go on without it. These may stop, by what they then say.
_STOPS = {
    # What was printed cannot be taken back, and what was paid for is not paid for twice.
    "Make room": (*_BY_SPLITS, "each-line", "key", "items"),
    "nothing is paid for in vain": ("each-line", "items"),
    "failed: cannot use": ("cluster",),
    "cannot run refold (OSError": ("cluster",),
}


class FailureError(Exception):
    pass


class WrongAnswerError(FailureError):
    pass


class Campaign:
    """The disks are small file systems of their own, for the cache and for what mounts stage."""

    def __init__(self, folder, disk, staging_disk, seed, names):
        self._staging_disk = staging_disk
        self._rng, self._names, self._disk = (
            random.Random(seed),
            [n for n in names if n in JOBS],
            disk,
        )
        self._weights = {name: WEIGHTS[name] for name in names}
        self._folder, self._mounts = folder, {}
        self._world = World(folder / "project", seed)
        for name, source in SCRIPTS.items():
            (self._world.folder / name).write_text(source)
        os.chdir(self._world.folder)
        self._outputs = [folder / "out", folder / "other"]
        places = {"CACHE_DIR": disk / "cache", "DATA_DIR": folder / "keys", "REPO": folder / "repo"}
        os.environ.update({f"REFOLD_{name}": str(path) for name, path in places.items()})
        # It is often reached.
        os.environ["REFOLD_CACHE_SIZE"] = "6MB"
        # By job, what its last run took.
        self._seconds = dict.fromkeys(names, 0.2)
        self._faults = {
            self.alone: 36,
            self.grown_under_two_jobs: 6,
            self.mapped: 6,
            self.concurrent: 12,
            self.killed: 12,
            self.edited_meanwhile: 8,
            self.full_disk: 8,
            self.damaged: 16,
        }

    def draw(self, only=None):
        """A job's name, and the fault to run it under. `only` may name that."""
        [name] = self._rng.choices([*self._weights], self._weights.values())
        if name not in JOBS and name not in self._mounts:
            where = self._folder / name, self._staging_disk
            self._mounts[name] = MountSteps(*where, self._rng, is_in_s3=name == "mount-s3")
        faults = self._mounts[name].faults if name in self._mounts else self._faults
        faults = {f: weight for f, weight in faults.items() if only in (None, f.__name__)} or faults
        return name, *self._rng.choices([*faults], faults.values())

    def close(self):
        for steps in self._mounts.values():
            steps.close()

    def _job(self):
        return self._rng.choices(self._names, [JOBS[name].weight for name in self._names])[0]

    def edit(self, name):
        if name in self._mounts:
            return self._mounts[name].edit(name)
        for _ in range(self._rng.choice([0, 1, 1, 1, 2])):
            self._world.edit_input(JOBS[name].kind)
        if self._rng.random() < 0.06:
            self._world.edit_job()
        if self._rng.random() < 0.3:
            self._world.check_out()
        return None

    def _start(self, name, slot=0, pauses=False):
        """Its last command. Those before it have ended."""
        *before, last = JOBS[name].commands(self._world, str(self._outputs[slot]))
        for argv in before:
            self._output(Child(argv))
        return Child(last, pauses)

    def _output(self, child, statuses=(0,)):
        has_ended = child.has_ended(_HANG_SECONDS)
        status, output, errors = child.end()
        if not has_ended or status not in statuses:
            problem = f"ended with status {status}" if has_ended else "hangs"
            raise FailureError(f"{child.argv} {problem}:\n{errors}")
        return output

    def _check(self, name, child, slot=0, or_else=None):
        output = self._output(child)
        if str(self._outputs[slot]) in child.argv:
            output = b"".join(parts_in(self._outputs[slot]).values())
        if output not in (JOBS[name].expected(self._world), or_else):
            raise WrongAnswerError(f"{child.argv} gave a wrong answer")

    def _moment(self, name):
        return self._rng.uniform(0, self._seconds[name])

    # The faults.

    def alone(self, name):
        start = time.monotonic()
        self._check(name, self._start(name))
        self._seconds[name] = time.monotonic() - start

    def concurrent(self, name):
        names = name, self._rng.choice([name, self._job()])
        children = [self._start(one, slot) for slot, one in enumerate(names)]
        for slot, (one, child) in enumerate(zip(names, children, strict=True)):
            self._check(one, child, slot)

    def killed(self, name):
        child = Child(self._rng.choice(JOBS[name].commands(self._world, str(self._outputs[0]))))
        child.has_ended(self._moment(name))
        child.end()
        self.alone(name)

    def edited_meanwhile(self, name):
        """That run may see a file half written, but must leave nothing wrong for the next."""
        child = self._start(name)
        child.has_ended(self._moment(name))
        # A key is the user's word that the command stays the same.
        if self._rng.random() < 0.5 and name != "key":
            self._world.edit_job()
        else:
            self._world.edit_input(JOBS[name].kind)
        # A program dies, natively too, if a file that it has mapped shrinks.
        self._output(child, statuses=(0, 1, *[-signal.SIGBUS] * (name == "exec")))
        self.alone(name)

    def grown_under_two_jobs(self, name):
        """Another job scans a file's new end after this one has looked at its record."""
        corpus = self._world.inputs[JOBS[name].kind]
        file = corpus.plain_file()

        def grow_and_scan(least):
            corpus.grow(file, least)
            time.sleep(_TICK_SECONDS)
            self._output(Child(("map", f"{corpus.folder.name}/{file}", "--", "cat")))

        grow_and_scan(_LARGE_FILE)
        before, child = JOBS[name].expected(self._world), self._start(name, pauses=True)
        with child.paused(_HANG_SECONDS):
            grow_and_scan(0)
        self._check(name, child, or_else=before)
        self.alone(name)

    def mapped(self, name):
        """The second store finds its page dirty, unless refold has had it written back."""
        with self._world.mapping(self._rng.choice([JOBS[name].kind] * 2 + [None])) as store:
            for _ in range(2):
                store()
                time.sleep(_TICK_SECONDS)
                self.alone(name)

    def full_disk(self, name):
        status, room = os.statvfs(self._disk), self._rng.choice([0, 20_000, 100_000, 400_000])
        with open(filler := self._disk / "filler", "wb") as file:
            os.posix_fallocate(file.fileno(), 0, max(1, status.f_bavail * status.f_frsize - room))
        try:
            self.alone(name)
        except FailureError as failure:
            if not any(m in str(failure) and name in names for m, names in _STOPS.items()):
                raise
        finally:
            filler.unlink()
        self.alone(name)

    def damaged(self, name):
        paths = sorted(path for path in self._disk.rglob("*") if path.is_file())
        share = self._rng.choice([0.02, 0.3])
        for path in [path for path in paths if self._rng.random() < share]:
            # A process of a killed run may still be tidying up.
            with contextlib.suppress(FileNotFoundError):
                self._damage(path)
        self.alone(name)

    def _damage(self, path):
        data = path.read_bytes()
        at = self._rng.randrange(len(data) + 1)
        flipped = data[:at] + bytes(byte ^ 1 for byte in data[at : at + 1]) + data[at + 1 :]
        zeroed = data[:at] + bytes(len(data[at : at + 4096])) + data[at + 4096 :]
        if (new := self._rng.choice([flipped, flipped, zeroed, data[:at], None])) is None:
            path.unlink()
        else:
            path.write_bytes(new)
