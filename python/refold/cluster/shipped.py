"""A file or a folder that the user ships with a job, on its way to a cluster's workers."""

import os
import pathlib
import shutil
import stat
import tempfile
from collections.abc import Sequence
from typing import NamedTuple

from refold.cache.stamp import Stamp
from refold.cluster import site
from refold.errors import RefoldError
from refold.serialize import Payload


class ShippedFile(NamedTuple):
    """One file below a shipped path."""

    path: str
    stamp: Stamp
    payload: Payload


def files_in(top: str) -> list[ShippedFile]:
    walk = os.walk(top, followlinks=True)
    paths = [top, *(os.path.join(at, name) for at, _, names in walk for name in names)]
    stamps = {path: Stamp.of(path) for path in paths if os.path.isfile(path)}
    if closed := [path for path in stamps if not os.access(path, os.R_OK)]:
        raise RefoldError(f"the shipped file {closed[0]} cannot be read")
    return [ShippedFile(path, stamp, Payload(pathlib.Path(path))) for path, stamp in stamps.items()]


def arrived(path: str, portable: str, files: Sequence[ShippedFile]) -> str:
    """In a site: the same path if the files are there, and else that of a copy."""
    here, stamps = site.here(), ((Stamp.if_any(one.path), one.stamp) for one in files)
    if os.path.exists(path) and all(own and own.is_of_same_file(sent) for own, sent in stamps):
        return path
    copy = os.path.join(tempfile.mkdtemp(dir=here.temporary), os.path.basename(path))
    for one in files:
        os.makedirs(os.path.dirname(target := copy + one.path.removeprefix(path)), exist_ok=True)
        if isinstance(one.payload.data, bytes):
            pathlib.Path(target).write_bytes(one.payload.data)
        else:
            shutil.copyfile(one.payload.data, target)
        os.chmod(target, stat.S_IMODE(one.stamp.mode))
    if not files:
        os.mkdir(copy)
    here.stand_ins[copy] = portable
    return copy
