"""The files of `addFile` and `addPyFile`, on their way to a cluster's workers."""

import os
import sys
from collections.abc import Sequence

from refold.jobs.spark.worker import shared
from refold.process.shipped import Shipped
from refold.travel import Recipe


class AddedFiles:
    def __init__(self) -> None:
        paths = shared.added_files().values()
        self._files = [(path, Shipped(path), search_entry(path) in sys.path) for path in paths]

    def on_worker(self) -> Recipe:
        return _adopt, (self._files,)


def search_entry(path: str) -> str:
    """What must be on `sys.path` for a module, a zip file or an egg."""
    return os.path.dirname(path) if path.endswith(".py") else path


def _adopt(files: Sequence[tuple[str, str, bool]]) -> None:
    for path, own, is_code in files:
        shared.add_file(own)
        if is_code and own != path and search_entry(own) not in sys.path:
            sys.path.insert(0, search_entry(own))
