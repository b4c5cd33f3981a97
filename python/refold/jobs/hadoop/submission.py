"""A job as its driver has submitted it. `Submission.java` describes it."""

from collections.abc import Mapping, Sequence, Set
from typing import Any, NamedTuple

from refold.errors import RefoldError

# A path, a start and a length.
SplitRange = tuple[str, int, int]

_SHAPE = "mapreduce.job.map.class", "mapred.mapper.class", "pig.alias", "pig.job.feature"


class DeclinedError(RefoldError):
    """A job that is left to Hadoop's local runner. The message says so, and why."""

    @classmethod
    def since(cls, reason: str) -> "DeclinedError":
        return cls(f"the job runs on Hadoop's local runner, since {reason}")


class HadoopSplit(NamedTuple):
    """One of Hadoop's own splits."""

    # The split as Hadoop serialises it, less its `ranges`.
    template: bytes
    ranges: Sequence[SplitRange]
    # Those that stay in the template.
    named: Sequence[SplitRange]
    # If its files may be cut between any two lines, the template for one run of lines.
    for_lines: bytes | None


class Submission(NamedTuple):
    """One job. All its paths are absolute."""

    name: str
    settings: Mapping[str, str]
    reducers: int
    # The patterns by which it has found its input.
    globs: Sequence[str]
    outputs: Sequence[str]
    # Those of the outputs that Hadoop would refuse if they were there.
    replaced: Sequence[str]
    # The files that the driver has written, and the outputs of its earlier jobs.
    made: Set[str]
    declined: str | None = None
    class_path: Sequence[str] = ()
    # The distributed cache, with each path under its name in a task's folder.
    files: Mapping[str, str] = {}
    archives: Mapping[str, str] = {}
    splits: Sequence[HadoopSplit] = ()
    # Those of a Pig script, each as `NAME=VALUE`.
    parameters: Sequence[str] = ()

    @classmethod
    def of(cls, message: Mapping[str, Any], parameters: Sequence[str]) -> "Submission":
        splits = [HadoopSplit(**one) for one in message.get("splits", ())]
        return cls(
            **{**message, "splits": splits, "made": {*message["made"]}}, parameters=parameters
        )

    @property
    def shape(self) -> tuple[str | None, ...]:
        """It tells a program's jobs apart, and stays the same when they are edited."""
        return (*map(self.settings.get, _SHAPE),)

    @property
    def has_combiner(self) -> bool:
        return bool({"mapreduce.job.combine.class", "mapred.combiner.class"} & self.settings.keys())

    @property
    def for_lines(self) -> bytes:
        """The template of any of its text."""
        return next((one.for_lines for one in self.splits if one.for_lines), b"")

    @property
    def input_paths(self) -> list[str]:
        return sorted({one[0] for split in self.splits for one in (*split.ranges, *split.named)})

    def has_made(self, path: str) -> bool:
        """Whether this run has written that file."""
        while path and path not in self.made:
            path = path.rpartition("/")[0]
        return bool(path)
