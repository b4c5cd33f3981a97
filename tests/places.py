"""Where a job finds the files of the folder `data`, and where it runs."""

import itertools


class Local:
    """The folder itself, on this machine. The other places differ from it."""

    # What stands before a file's name.
    prefix = "data/"

    def __init__(self, **options):
        # Keywords of the Python functions, which are also options of the command.
        self.options = options

    def publish(self):
        """Call it after each change to the folder."""


class Snapshots(Local):
    """The latest snapshot of the folder."""

    prefix, flags = "", ("--snapshot", "latest")

    def __init__(self, keeper):
        super().__init__(repo=str(keeper.repo), snapshot="latest")
        self._keeper = keeper

    def publish(self):
        self._keeper.create()


class Objects(Local):
    """A copy of the folder in S3."""

    flags = ()

    def __init__(self, keeper, bucket):
        super().__init__()
        self._data, self._bucket, self.prefix = keeper / "data", bucket, f"{bucket.url}/in/"
        self._held = {}
        keeper.use(bucket)

    def publish(self):
        paths = [path for path in self._data.rglob("*") if path.is_file()]
        files = {f"in/{path.relative_to(self._data)}": path.read_bytes() for path in paths}
        for key in self._held.keys() - files.keys():
            self._bucket.delete(key)
        for key, content in files.items() - self._held.items():
            self._bucket.put(key, content)
        self._held = files


class AlternatingDevices(Local):
    """The folder, scanned by the GPU and by the processor in turn."""

    def __init__(self):
        super().__init__()
        self._devices = itertools.cycle(["gpu", "cpu"])

    def publish(self):
        self.options["device"] = next(self._devices)
