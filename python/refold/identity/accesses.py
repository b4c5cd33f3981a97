"""From all that a task touched to what it depends on, and what it left behind."""

import os
import re
from collections.abc import Iterator, Sequence

from refold import _core
from refold.cache.stamp import Stamp
from refold.errors import IdentityLostError
from refold.identity.files import Aspect, FileStates
from refold.process.access import Access

# One more use, beside those that the tracer tells: Python compiled the file as a module.
IMPORTED = 1 << 16
# The kernel follows this many `#!` lines.
_INTERPRETERS = 4
# That of Python, of the JVM, and of the telemetry in ONNX Runtime.
_BOOKKEEPING = re.compile(r"/__pycache__|^/tmp/hsperfdata_|/Microsoft/DeveloperTools(/|$)")
_BYTECODE = re.compile(r"/__pycache__/([^/.]*)\.[^/]*$")


def dependencies(accesses: Sequence[Access], files: FileStates) -> Iterator[tuple[str, str]]:
    """Each aspect and portable path that mattered. Raises if one changed under the task."""
    made = (a.path for a in accesses if a.uses & _core.CREATED and a.stamp is None)
    temporary = tuple(path + "/" for path in made if not os.path.lexists(path))
    # By their stamps, since one file may have several spellings.
    used = {a.stamp for a in accesses if a.uses & (_core.READ | _core.EXECUTED | _core.WRITTEN)}
    for access in accesses:
        (path, uses, before), is_file = access, access.was_file
        if uses & _core.CONNECTED:
            yield Aspect.CONNECTION, path
            continue
        if (path + "/").startswith(temporary):
            continue
        # Coming across refold's output is nothing. Reading it, or looking for it, is.
        if files.is_own(path) and before and not (is_file and uses & _core.READ):
            continue
        # Asking whether a log exists before writing to it does not make it an input.
        asked = uses & _core.EXAMINED or (uses & _core.ALTERED and before is None)
        examined = asked and not uses & _core.WRITTEN
        opened = uses & (_core.READ | _core.EXECUTED)
        name = files.portable(path)
        if (examined or opened) and not files.holds_working_folder(path):
            if uses & IMPORTED:
                yield Aspect.CODE, name
            else:
                # A job that examines a file and never opens it is after what `stat` tells.
                yield Aspect.METADATA if is_file and before not in used else Aspect.FILE, name
            if is_file or before is None:
                _require_as_before(path, before, name)
        if uses & _core.LISTED:
            yield Aspect.NAMES, name
            _require_as_before(path, before, name)
        elif uses & _core.SEARCHED:
            yield Aspect.MODULES, name
        if is_file and uses & _core.EXECUTED:
            yield from ((Aspect.FILE, files.portable(p)) for p in _interpreters(path))


def lasting(accesses: Sequence[Access]) -> list[Access]:
    """Of a task that still runs, less what it writes, since that may prove to be temporary."""
    made = tuple(a.path + "/" for a in accesses if a.uses & _core.CREATED and a.stamp is None)
    return [a for a in accesses if not (a.uses & _core.WRITTEN or a.path.startswith(made))]


def relevant(accesses: Sequence[Access], ignored: Sequence[str]) -> list[Access]:
    """Less those to the `ignored` paths, and to what runtimes keep for themselves."""
    below = tuple(path + "/" for path in ignored)
    # Python only examines a module's source if it has the bytecode.
    compiled = {_BYTECODE.sub(r"/\1.py", a.path) for a in accesses if a.path.endswith(".pyc")}
    return [
        access._replace(uses=access.uses | _core.READ) if access.path in compiled else access
        for access in accesses
        if not _BOOKKEEPING.search(access.path)
        and not (below and (os.path.normpath(access.path) + "/").startswith(below))
    ]


def _require_as_before(path: str, before: tuple[int, ...] | None, name: str) -> None:
    """Called after the caller has taken the state, which is then the one that the task saw."""
    if Stamp.if_any(path) != before:
        raise IdentityLostError(f"{name} changed while the job was using it")


def left_written(accesses: Sequence[Access], files: FileStates) -> list[str]:
    """Files that are other than they were, and folders that are new."""
    return [
        files.portable(path)
        for path, uses, before in accesses
        if uses & _core.WRITTEN
        and (os.path.isfile(path) or (before is None and os.path.isdir(path)))
        and Stamp.if_any(path) != before
    ]


def consumed(access: Access) -> bool:
    """Whether the task has left a file so that the same task would now do something else.

    It has if it changed a file that it read, or moved or removed one. A file that it made and would
    only read from now on, as a cache is, does not count.
    """
    path, uses, before = access
    if not uses & (_core.WRITTEN | _core.ALTERED):
        return False
    if before is None:
        is_updated = uses & _core.ALTERED and uses & _core.READ
        return bool(is_updated and os.path.isfile(path) and os.path.getsize(path))
    is_used = uses & _core.READ or (uses & _core.ALTERED and not uses & _core.CREATED)
    has_changed = uses & _core.SPARED or Stamp.if_any(path) != before
    return bool(access.was_file and is_used and has_changed)


def first_line(program: str) -> bytes:
    try:
        with open(program, "rb") as file:
            return file.readline(256)
    except OSError:
        return b""


def shebang(program: str) -> list[str]:
    """The interpreter that a script names and its one argument, as the kernel reads them."""
    line = first_line(program)
    return [*map(os.fsdecode, line[2:].strip().split(None, 1))] if line.startswith(b"#!") else []


def _interpreters(program: str) -> Iterator[str]:
    """The kernel opens these itself, so no system call names them."""
    for _ in range(_INTERPRETERS):
        if not (named := shebang(program)):
            return
        yield (program := named[0])
