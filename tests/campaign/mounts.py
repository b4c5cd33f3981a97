"""The steps that edit a snapshot through a writable mount, each under one fault.

The mount must agree with a plain folder that gets the same operations, and so must the snapshot.
"""

import contextlib
import shutil
import signal
import subprocess
import time

from benchmarks import s3_server
from bucket import Bucket
from editor import Editor
from keeper import Keeper

_MOST_PATHS, _MOST_BYTES = 60, 8 << 20


class MountSteps:
    """`disk` is a small file system of its own, for the staging folder."""

    def __init__(self, folder, disk, rng, is_in_s3):
        folder.mkdir()
        self._rng, self._disk, self._keeper = rng, disk, Keeper(folder)
        self._keeper.environment["REFOLD_DATA_DIR"] = str(disk / folder.name)
        self._server = self._bucket = None
        if is_in_s3:
            (folder / "server").mkdir()
            self._server = s3_server.Server(folder / "server")
            self._bucket = Bucket(self._server)
            self._keeper.use(self._bucket)
        self._editor = Editor(self._keeper, rng.random())
        self._keeper.create()
        self.faults = {
            self.unharmed: 2,
            self.killed_while_writing: 3,
            self.killed_while_saving: 3,
            self.staging_full: 2,
            self.unreachable: 2,
            self.forgotten: 2,
        }

    def close(self):
        self._editor.close()
        self._keeper.close()
        if self._server:
            self._bucket.relay.close()
            self._server.stop()

    def edit(self, _):
        self._editor.mount()
        for top in (self._editor.plain, self._editor.at):
            paths = sorted(path for path in top.rglob("*") if not path.is_dir())
            if len(paths) > _MOST_PATHS or sum(p.lstat().st_size for p in paths) > _MOST_BYTES:
                for path in paths[::2]:
                    path.unlink()
            (top / "log").write_bytes(b"the first line\n")
        self._editor.edit(self._rng.choice([1, 10, 40]))

    def _finish(self):
        self._editor.edit(5)
        self._editor.save()
        if self._rng.random() < 0.2:
            self._keeper.snapshot("forget", "--keep-last", "1")
            self._keeper.snapshot("verify")

    def _log(self):
        """The operations may have moved it."""
        for top in (self._editor.plain, self._editor.at):
            (top / "log").touch()
        return self._editor.logging("log")

    # The faults.

    def unharmed(self, _):
        self._finish()

    def killed_while_writing(self, _):
        with self._log():
            time.sleep(self._rng.uniform(0, 0.4))
            self._editor.kill()
        self._finish()

    def killed_while_saving(self, _):
        """The next mount finds the changes staged, or in the latest snapshot."""
        subprocess.run(["fusermount3", "-u", self._editor.at], check=True)
        time.sleep(self._rng.uniform(0, 0.15 if self._bucket else 0.04))
        self._editor.process.kill()
        self._editor.process.communicate()
        assert self._editor.process.returncode in (0, -signal.SIGKILL)
        self._editor.mount()
        self._finish()

    def staging_full(self, _):
        filler = self._disk / "filler"
        with self._log() as program:
            with open(filler, "wb", buffering=0) as file, contextlib.suppress(OSError):
                while True:
                    file.write(bytes(1 << 20))
            program.join()
            self._editor.kill()
            # The next mount may find the disk still full.
            if self._rng.random() < 0.5:
                filler.unlink()
        filler.unlink(missing_ok=True)
        self._finish()

    def unreachable(self, _):
        with self._outage():
            assert "The changes are kept" in self._editor.unmount(status=1).errors
        self._editor.mount()
        self._finish()

    @contextlib.contextmanager
    def _outage(self):
        repo = self._keeper.repo
        if self._bucket:
            self._bucket.relay.before = lambda _: 403
            yield
            self._bucket.relay.before = lambda _: None
        else:
            away = repo.rename(repo.with_name("away"))
            repo.touch()
            yield
            repo.unlink()
            shutil.move(away, repo)

    def forgotten(self, _):
        self._editor.kill()
        ids = [one["id"] for one in self._keeper.json("snapshot", "list")]
        self._keeper.snapshot("forget", *ids)
        self._editor.mount()
        self._finish()
