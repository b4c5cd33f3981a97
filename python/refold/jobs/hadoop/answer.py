"""A job's answer: its files and its counters, and the form in which two answers are compared."""

import os
import re
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from refold.cache.result import Result, paths_of
from refold.jobs.hadoop import bundles, markers
from refold.jobs.hadoop.bundles import OutputFile
from refold.jobs.hadoop.side import JobSide
from refold.jobs.hadoop.submission import DeclinedError
from refold.report.counters import Counters, total

_COUNTERS = "counters"


class JobAnswer(NamedTuple):
    """The results of a job's map side and of its reducers, in order."""

    mapped: Sequence[Result]
    reduced: Sequence[Result]

    def files(self) -> list[OutputFile]:
        files = [*self._of(self.mapped), *self._of(self.reduced)]
        for (_, name), count in Counter(one[:2] for one in files).items():
            if count > 1:
                raise DeclinedError.since(f"several of its tasks write {name}")
        return files

    def _of(self, results: Sequence[Result]) -> list[OutputFile]:
        return [
            file for number, one in enumerate(results) for file in bundles.files_of(one, number)
        ]

    def counters(self) -> Counters:
        return total(one.notes["counters"] for one in (*self.mapped, *self.reduced))

    def comparable_files(self, side: JobSide) -> dict[str, str]:
        """By name, the paths of plain copies of its files, which do not depend on the splits.

        The files of all map tasks are joined. One more file lists the job's own counters.
        """
        scratch, pairs, joined = side.scratch, [], {_COUNTERS: side.scratch.new_path()}
        paths_of([one.result for one in self.files()])
        for results, is_joined in (self.mapped, True), (self.reduced, False):
            for file in self._of(results):
                name = re.sub(r"(.*-)\d{5}", r"\1*", file.name) if is_joined else file.name
                if len(side.job.outputs) > 1:
                    name += f" of output {file.output + 1}"
                file.write_to(path := f"{scratch.new_path()}/{os.path.basename(file.name)}")
                markers.remove(Path(path), [*side.job.outputs.values()][file.output])
                pairs.append([path, joined.setdefault(name, scratch.new_path())])
        if pairs:
            side.call({"do": "plain", "files": pairs}, lambda: "its own output")
        with open(joined[_COUNTERS], "w") as counters:
            for group, amounts in sorted(user_counters(self.counters()).items()):
                lines = (f"{group}, {name}: {n}\n" for name, n in sorted(amounts.items()) if n)
                counters.writelines(lines)
        return joined


def user_counters(counters: Counters) -> Counters:
    """The job's own counters, without those of Hadoop and Pig."""
    theirs = (
        "org.apache.hadoop.mapreduce.",
        "org.apache.pig.",
        "MultiInputCounters",
        "MultiStoreCounters",
        "Shuffle Errors",
    )
    return {group: amounts for group, amounts in counters.items() if not group.startswith(theirs)}
