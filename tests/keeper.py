"""A user who keeps snapshots of the folder `data`."""

import contextlib
import itertools
import shutil

from folders import state
from shell import Shell


class Keeper(Shell):
    """A shell with a repository of snapshots."""

    def __init__(self, root):
        super().__init__(root)
        self.repo = root / "repo"
        self.environment["REFOLD_REPO"] = str(self.repo)
        self._copies = (root / f"copy {number}" for number in itertools.count())

    def use(self, bucket):
        """Keep the repository in S3."""
        self.environment |= bucket.variables | {"REFOLD_REPO": f"{bucket.url}/repo"}

    def snapshot(self, *arguments, **more):
        return self.refold("snapshot", *arguments, **more)

    def create(self, *flags):
        return self.snapshot("create", "data", *flags).text.strip()

    @contextlib.contextmanager
    def restoring(self, snapshot):
        self.snapshot("restore", snapshot, copy := next(self._copies))
        yield copy
        shutil.rmtree(copy, ignore_errors=True)

    def restored(self, snapshot):
        with self.restoring(snapshot) as copy:
            return state(copy)
