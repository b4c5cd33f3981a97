"""Keeps an output from replacing one of the job's own inputs.

A glob or a folder may match the output's path. If the file there is what an earlier run wrote, it
is no input. If refold has no record of writing it, it may be the user's data, and the run stops.

The records lie in the data folder, since losing one costs more than time. Each has the digests of
the last few outputs at one path, and is saved before the output takes its place.
"""

import contextlib
import fnmatch
import functools
import json
import os
import re
from collections.abc import Callable, Iterable, Sequence

from refold import _core, machine
from refold.cache.stamp import Stamp
from refold.errors import RefoldError, UsageError
from refold.inputs.place import Found
from refold.s3.url import is_s3, is_same_object

# Runs that are killed, or that run side by side, leave any of the last few in place.
_VERSIONS = 8
_LARGEST_REPORT = 256 << 20


def address_of(output: str) -> str:
    """The same for every way to one file."""
    return output if is_s3(output) else os.path.realpath(output)


def digest_of(output: str) -> str | None:
    """In hex. None unless it is a file that can be read, or an object. Of an object that refold
    has not written, it is empty."""
    if is_s3(output):
        from refold.s3 import upload

        return upload.digest_at(*upload.opened(output))
    is_readable = os.path.isfile(output) and os.access(output, os.R_OK)
    return _core.digest_file(output).hex() if is_readable else None


class OutputRecord:
    """A text about the output at `address`, which the user has `given`."""

    def __init__(self, address: str, given: str, warn: Callable[[str], None]) -> None:
        name = _core.digest(os.fsencode(address))[:16].hex()
        self._path = os.path.join(machine.data_folder(), "outputs", name)
        self._given, self._warn = given, warn

    def read(self) -> str:
        with contextlib.suppress(OSError), open(self._path, errors="replace") as file:
            return file.read()
        return ""

    def write(self, content: str) -> None:
        try:
            os.makedirs(os.path.dirname(self._path), mode=0o700, exist_ok=True)
            with open(staged := f"{self._path}.{os.getpid()}", "w") as file:
                print(content, file=file, flush=True)
                _core.sync(file.fileno())
            os.replace(staged, self._path)
        except OSError as error:
            self._warn(
                f"cannot note in {os.path.dirname(self._path)} that refold wrote {self._given} "
                f"({error.strerror}), so the next run may take it for yours and stop"
            )


class Target:
    """A file that a run is going to write."""

    def __init__(self, given: str, warn: Callable[[str], None]) -> None:
        self.given, self._warn = given, warn
        self.path = address_of(given)
        self._needs_record = False
        # Why the file as it is now may be an input, until that has been checked.
        self._claim: str | None = None

    @functools.cached_property
    def _record(self) -> OutputRecord:
        return OutputRecord(self.path, self.given, self._warn)

    def without(self, files: Sequence[Found], pattern: str) -> list[Found]:
        """The `files` that `pattern` matches, less this one under any of its names."""
        inode = stamp.inode if (stamp := Stamp.if_any(self.path)) else None
        kept = [f for f in files if f.stamp.inode != inode or os.path.realpath(f.path) != self.path]
        if is_s3(self.path):
            kept = [one for one in files if not is_same_object(one.path, self.path)]
        if len(kept) < len(files):
            self._claim = f"the input {pattern} matches it too"
        self._needs_record |= bool(self._claim) or self._may_match(pattern)
        return kept

    def note_command(self, command: Sequence[str]) -> None:
        """A file that a command names may be its script, or its output from last time."""
        for word in _paths_in(command):
            if os.path.realpath(word) == self.path:
                self._needs_record, self._claim = True, "the command names it too"

    def only_match(self, pattern: str) -> RefoldError:
        return RefoldError(f"the input {pattern} matches no file but the output {self.given}")

    def _may_match(self, pattern: str) -> bool:
        """Whether `pattern` may match the file once it is there."""
        if is_s3(self.path) or is_s3(pattern):
            return is_s3(self.path) and is_s3(pattern)
        start = re.split(r"[*?[{]", pattern := os.path.expanduser(pattern))[0]
        is_glob, last = start != pattern, os.path.basename(pattern)
        top = os.path.realpath(os.path.dirname(start) if is_glob else pattern)
        names = os.path.relpath(self.path, top).split(os.sep)
        if names[0] == os.pardir:
            return False
        # The last part may match a folder, which stands for its files.
        is_plain = is_glob and last and not set(last) & set("{}^")
        return not is_plain or any(fnmatch.fnmatchcase(name, last) for name in names)

    def require_replaceable(self, is_like_input: Callable[[], bool] = lambda: True) -> None:
        """`is_like_input` tells whether the file has the form of those that it was left out of."""
        claim, self._claim = self._claim, None
        try:
            if not claim or not (is_s3(self.path) or os.path.getsize(self.path)):
                return
            is_ours = digest_of(self.path) in self._record.read().split()
        except FileNotFoundError:
            return
        except OSError:
            is_ours = False
        if not is_ours and (is_s3(self.path) or is_like_input()):
            raise UsageError(
                f"{self.given} is an output, but {claim}, and refold has no record of writing it.\n"
                "Name another output, or remove that file if it is an old one."
            )

    def note(self, content: str) -> None:
        """The file at `content` is about to be this one."""
        if self._needs_record and (digest := digest_of(content)):
            digests = dict.fromkeys([digest, *self._record.read().split()])
            self._record.write("\n".join([*digests][:_VERSIONS]))


def require_apart(output: str, others: Iterable[str], role: str) -> None:
    """Refuses an output that is one of the `others`, which have that `role` in the job."""
    if os.path.realpath(output) in map(os.path.realpath, others):
        raise UsageError(f"{output} is both {role} and an output. Name another output.")


def _paths_in(command: Sequence[str]) -> list[str]:
    """The words of a command that may be paths, also within an option or a shell's script."""
    import shutil

    arguments = [*command[1:], *(word.partition("=")[2] for word in command[1:])]
    joined = [word[2:] for word in command[1:] if re.match(r"-\w", word)]
    inner = [part for word in command[1:] for part in re.split(r"""[\s'"`=<>|;&(),@]+""", word)]
    # In code, a word with neither a dot nor a slash is seldom a path.
    likely = [part for part in (*joined, *inner) if re.search(r"[./]", part)]
    return [*filter(None, (*map(shutil.which, command[:1]), *arguments, *likely))]


def require_report(path: str) -> None:
    """A report needs no record, since its content tells what it is."""
    stamp = Stamp.if_any(path)
    if not (stamp and stamp.size and os.path.isfile(path)):
        return
    with contextlib.suppress(OSError, ValueError, RecursionError), open(path, "rb") as file:
        match json.loads(file.read(_LARGEST_REPORT)):
            case {"incremental": _, "input_bytes": _}:
                return
    raise UsageError(
        f"--report would replace {path}, which is not a report.\n"
        "Name another file, or remove that one."
    )
