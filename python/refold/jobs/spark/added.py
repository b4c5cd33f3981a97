"""The files of `addFile` and `addPyFile`, on their way to another machine."""

import os
import sys
from collections.abc import Sequence
from typing import Any, NamedTuple

from refold.jobs.spark.worker import shared
from refold.serialize import ShippedPath


class _AddedFiles(NamedTuple):
    """Paths, each with its shipped copy and whether it is code. Unpickling it adds them."""

    files: Sequence[tuple[str, str, bool]]

    def __reduce__(self) -> tuple[Any, ...]:
        return _adopt, (self.files,)


def added_files() -> object:
    paths = shared.added_files().values()
    return _AddedFiles(
        [(path, ShippedPath(path), search_entry(path) in sys.path) for path in paths]
    )


def search_entry(path: str) -> str:
    """What must be on `sys.path` for a module, a zip file or an egg."""
    return os.path.dirname(path) if path.endswith(".py") else path


def _adopt(files: Sequence[tuple[str, str, bool]]) -> None:
    for path, own, is_code in files:
        shared.add_file(own)
        if is_code and own != path and search_entry(own) not in sys.path:
            sys.path.insert(0, search_entry(own))
