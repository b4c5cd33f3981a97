"""Tells in which place each of a run's input paths lies."""

import os
from typing import TYPE_CHECKING

from refold.errors import UsageError
from refold.inputs.place import Elsewhere, Found, Remote
from refold.options import Options
from refold.s3 import url

if TYPE_CHECKING:
    from refold.inputs.in_snapshot import InSnapshot
    from refold.s3.bucket import Bucket


class Places:
    """The places of one run. `latest` is looked up once, so all of a run reads one snapshot."""

    def __init__(self, options: Options) -> None:
        self._buckets: dict[str, Bucket] = {}
        # Absolute paths that the job has written. It reads those back from the disk.
        self.written: set[str] = set()
        self.snapshot: InSnapshot | None = None
        if options.snapshot is not None:
            from refold.inputs import in_snapshot

            self.snapshot = in_snapshot.InSnapshot(options.repo, options.snapshot)
        elif options.repo is not None:
            raise UsageError("--repo goes with --snapshot, such as --snapshot latest")

    def is_in_snapshot(self, path: str) -> bool:
        if not self.snapshot or "://" in path or os.path.isabs(os.path.expanduser(path)):
            return False
        return not any(f"{os.path.abspath(path)}/".startswith(f"{own}/") for own in self.written)

    def is_local(self, path: str) -> bool:
        return not (url.is_s3(path) or self.is_in_snapshot(path))

    def of(self, path: str) -> Elsewhere | None:
        """None for the disk."""
        if not url.is_s3(path):
            return self.snapshot if self.is_in_snapshot(path) else None
        from refold.inputs.in_bucket import InBucket
        from refold.s3.bucket import Bucket

        if (name := url.split(path)[0]) not in self._buckets:
            self._buckets[name] = Bucket(name)
        return InBucket(self._buckets[name])

    def remote(self, found: Found) -> Remote:
        """For a file that is not local."""
        place = self.of(found.path)
        assert place
        return place.remote(found)


def url_of(path: str) -> str:
    """As Hadoop and Spark name an input. In a snapshot, that is where a local one would lie."""
    return path if url.is_s3(path) else f"file:{os.path.abspath(path)}"
