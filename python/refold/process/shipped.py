"""A file or a folder that the user ships with a job, on its way to a cluster's workers."""

import functools
import os
import pathlib
import shutil
import stat
import tempfile
from collections.abc import Sequence
from typing import NamedTuple

from refold import travel
from refold.cache.stamp import Stamp
from refold.errors import RefoldError


class _File(NamedTuple):
    path: str
    stamp: Stamp
    cargo: travel.Cargo


class Shipped:
    """On a worker it is a path: the same if the files are there, and else that of a copy."""

    def __init__(self, path: str) -> None:
        self._path = os.path.abspath(path)

    @functools.cached_property
    def _files(self) -> list[_File]:
        walk = os.walk(self._path, followlinks=True)
        paths = [self._path, *(os.path.join(at, name) for at, _, names in walk for name in names)]
        stamps = {path: Stamp.of(path) for path in paths if os.path.isfile(path)}
        if closed := [path for path in stamps if not os.access(path, os.R_OK)]:
            raise RefoldError(f"the shipped file {closed[0]} cannot be read")
        return [_File(path, s, travel.Cargo(pathlib.Path(path))) for path, s in stamps.items()]

    def on_worker(self) -> travel.Recipe:
        portable = self._path.removeprefix(os.path.join(os.getcwd(), ""))
        return travel.once(self, _arrived, self._path, portable, self._files)


def _arrived(path: str, portable: str, files: Sequence[_File]) -> str:
    site, stamps = travel.here(), ((Stamp.if_any(one.path), one.stamp) for one in files)
    if os.path.exists(path) and all(own and own.is_of_same_file(sent) for own, sent in stamps):
        return path
    copy = os.path.join(tempfile.mkdtemp(dir=site.temporary), os.path.basename(path))
    for one in files:
        os.makedirs(os.path.dirname(target := copy + one.path.removeprefix(path)), exist_ok=True)
        if isinstance(one.cargo.data, bytes):
            pathlib.Path(target).write_bytes(one.cargo.data)
        else:
            shutil.copyfile(one.cargo.data, target)
        os.chmod(target, stat.S_IMODE(one.stamp.mode))
    if not files:
        os.mkdir(copy)
    site.stand_ins[copy] = portable
    return copy
