"""An output of several files, of which only those with other rows are written again.

The folder's *record* says which files refold has written there, and for which rows. It lies in the
data folder, as `overwrite.py` has its own. It is saved before the files move, with the old ones and
the new, so a run that is killed in between leaves none that the next one takes for the user's.
"""

import enum
import json
from collections.abc import Callable, Mapping, Set
from typing import NamedTuple

from refold import _core, text
from refold.errors import UsageError
from refold.run.folders import Folder
from refold.run.overwrite import OutputRecord

_FORMAT = 1


class Others(enum.Enum):
    """What becomes of the files in the folder that are not among the new ones."""

    # Those that refold wrote are removed. No other is touched, and none may be in the way.
    OWN_ARE_REMOVED = enum.auto()
    ARE_REMOVED = enum.auto()
    # But for the earlier files of a partition that is written again in the same way.
    STAY = enum.auto()


class PartitionFile(NamedTuple):
    """A file that refold has written."""

    name: str
    digest: str
    mark: str
    # Its partition with the way in which it was written, and a digest of all that partition's rows.
    partition: str
    rows: str
    # Who wrote it: the same job, with the same parameters, has the same.
    owner: str


class PartitionedOutput:
    """One writing of a `folder`."""

    def __init__(
        self, folder: Folder, others: Others, owner: str, warn: Callable[[str], None]
    ) -> None:
        self._folder, self._others, self._owner = folder, others, owner
        self._record = OutputRecord(f"{folder.address}/", folder.given, warn)
        self._marks, self._recorded = folder.marks(), _decoded(self._record.read())
        # Those that are still as they were written.
        self._ours = {
            one.name: one._replace(mark=self._marks[one.name])
            for one in self._recorded
            if self._is_intact(one)
        }
        if others is Others.OWN_ARE_REMOVED and self._marks and not self._recorded:
            raise self._refusal("that refold has no record of writing", self._marks.keys())

    def state(self) -> str:
        """It changes whenever any file in the folder does."""
        return _core.digest(json.dumps(sorted(self._marks.items())).encode()).hex()

    def unchanged(self, rows: Mapping[str, str]) -> set[str]:
        """The partitions whose files are there with the `rows` that these digests stand for."""
        alike = [one for one in self._recorded if one.rows and rows.get(one.partition) == one.rows]
        ours = self._ours
        broken = (o for o in alike if o.name not in ours or ours[o.name].digest != o.digest)
        return {one.partition for one in alike} - {one.partition for one in broken}

    def publish(
        self, staged: str, new: Mapping[str, str], rows: Mapping[str, str], kept: Set[str]
    ) -> list[str]:
        """`new` has the partition of each file in the folder `staged`, and `rows` the digest of
        each partition. Those that are `kept` stay as they are.

        Gives the files of this owner that have no rows now, and stay.
        """
        owner, written = self._owner, {*new.values()}
        files = {
            name: PartitionFile(
                name, _core.digest_file(f"{staged}/{name}").hex(), "", own, rows.get(own, ""), owner
            )
            for name, own in new.items()
        }
        moved = {name: f"{staged}/{name}" for name in new if not self._has(files[name])}
        for one in self._ours.values():
            if one.partition in kept and one.rows == rows[one.partition]:
                files[one.name] = one._replace(owner=owner)
        stale = {name: one for name, one in self._ours.items() if name not in files}
        removed = self._removed(files.keys(), moved.keys(), stale, written)
        if moved or removed:
            self._save([*self._ours.values(), *(files[name] for name in new)])
        self._marks |= self._folder.change(moved, removed)
        self._marks = {name: mark for name, mark in self._marks.items() if name not in removed}
        left = {name: one for name, one in stale.items() if name not in removed}
        now = [one._replace(mark=self._marks[name]) for name, one in (left | files).items()]
        if {*now} != {*self._recorded} or not self._recorded:
            self._save(now)
        return sorted(name for name, one in left.items() if one.owner == owner)

    def _removed(
        self,
        wanted: Set[str],
        moved: Set[str],
        stale: Mapping[str, PartitionFile],
        written: Set[str],
    ) -> Set[str]:
        if self._others is Others.ARE_REMOVED:
            return self._marks.keys() - wanted
        if self._others is Others.STAY:
            return {name for name, one in stale.items() if one.rows and one.partition in written}
        if foreign := (self._marks.keys() - self._ours.keys()) & moved:
            raise self._refusal("that are not as refold wrote them", foreign)
        if theirs := {name for name, one in stale.items() if one.owner != self._owner}:
            raise self._refusal("that another query, or other parameters, wrote", theirs)
        return stale.keys()

    def _is_intact(self, file: PartitionFile) -> bool:
        mark = self._marks.get(file.name)
        if mark is None or (mark and mark == file.mark):
            return mark is not None
        return self._folder.digest(file.name) == file.digest

    def _has(self, file: PartitionFile) -> bool:
        if old := self._ours.get(file.name):
            return old.digest == file.digest
        return file.name in self._marks and self._folder.digest(file.name) == file.digest

    def _save(self, files: list[PartitionFile]) -> None:
        self._record.write(json.dumps({"format": _FORMAT, "files": files}))

    def _refusal(self, which: str, names: Set[str]) -> UsageError:
        return UsageError(
            f"the folder {self._folder.given} holds files {which}: {text.some(sorted(names))}\n"
            "Add OVERWRITE to remove them, or OVERWRITE_OR_IGNORE to replace only those in the way."
        )


def _decoded(record: str) -> list[PartitionFile]:
    try:
        fields = json.loads(record)
        return [*map(PartitionFile._make, fields["files"])] if fields["format"] == _FORMAT else []
    except (ValueError, LookupError, TypeError):
        return []
