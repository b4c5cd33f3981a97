"""The receiver of a run's counts and sentences.

Invariant: nothing that a run does depends on its report. Every method that adds to it returns None,
and `figures` and `trail` are only for showing and storing.
"""

import threading
import time
from collections.abc import Iterable, Mapping
from types import SimpleNamespace
from typing import TYPE_CHECKING, NamedTuple, TypedDict, Unpack, cast

from refold.cache.stamp import Stamp
from refold.report.counters import Counters
from refold.report.counts import Counts, FileRange, Forecast
from refold.report.progress import Progress
from refold.report.stages import StageRun, flattened

if TYPE_CHECKING:
    from refold.report.figures import Figures


class InputVersion(NamedTuple):
    """An input, with the name of its content."""

    size: int
    # None if it has no lines that could be counted later.
    stamp: Stamp | None
    # Empty for a pipe.
    content: str


class RowChange(NamedTuple):
    """How a table's rows differ from those that an earlier run saw."""

    table: str
    # What finds them in the cache, and by name the keys of the columns that were used.
    patterns: list[str]
    key: str
    columns: dict[str, str]
    # The ids of the two versions.
    since: int
    until: int
    added: int
    removed: int


class Trail(NamedTuple):
    """What a run leaves for `refold why` and for its run record, beside its figures."""

    inputs: dict[str, InputVersion]
    # By path, the name of the content that the job's last run found there.
    before: dict[str, str]
    computed: list[FileRange]
    # The warnings that hold for as long as the input stays as it is.
    input_warnings: list[str]
    # By their keys.
    rows: dict[str, RowChange]


class Facts(TypedDict, total=False):
    """The figures that are stated, and not added up."""

    input_lines: int | None
    spans: int | None
    split_limit: int
    counters: Counters
    tables: list[str]


class Report:
    """The receiver of all that one run has to tell its user. Any thread may add to it."""

    def __init__(self, progress: Progress, title: str = "") -> None:
        self.progress, self.title, self.is_aside = progress, title, False
        self._started = time.perf_counter()
        self._lock = threading.Lock()
        self._counts = Counts()
        self._warnings: list[str] = []
        # By path, the sizes of the inputs of the reports that it has absorbed.
        self._sizes: dict[str, int] = {}
        self.restart()

    def restart(self) -> None:
        """Forget what an attempt that was given up had found. Its work still counts."""
        self._counts, self._forecast = self._counts.work_alone(), Forecast()
        self._facts = Facts(input_lines=None, spans=None, split_limit=0, counters={}, tables=[])
        self._trail = Trail({}, {}, [], [], {})
        self._is_incremental = True
        # These two keep their order, and hold each sentence once.
        self._reasons: dict[str, None] = {}
        self._notes: dict[str, None] = {}
        self._topics: set[object] = set()
        self._files_left: list[str] = []
        self._plan: list[str] = []
        self._stages: list[StageRun] = []

    def aside(self, title: str = "", progress: Progress | None = None) -> "Report":
        """One for work that is not this run's own. Only its progress and warnings are shown."""
        other = Report(progress or self.progress, title)
        other._warnings, other.is_aside = self._warnings, True
        return other

    def absorb(self, other: "Report", sizes: Mapping[str, int]) -> None:
        """Count another run as a part of this one. `sizes` are its inputs', which count once."""
        with self._lock:
            added = sum(size - self._sizes.get(path, 0) for path, size in sizes.items())
            self._sizes.update(sizes)
            seconds = time.perf_counter() - other._started
            self._counts = self._counts.plus(
                other._counts._replace(input_bytes=added, statement_seconds=seconds)
            )
            self.foresee(other._forecast, other._plan)
            ours, theirs = self._trail, other._trail
            ours.before.update({p: c for p, c in theirs.before.items() if p not in ours.inputs})
            ours.inputs.update(theirs.inputs)
            ours.computed.extend(theirs.computed)
            for change in theirs.rows.values():
                self.compare_rows(change)
            for call in other._facts["tables"]:
                self.describe_table(call)
            self._facts["split_limit"] = other._facts["split_limit"]
            self._reasons |= other._reasons
            self._notes |= other._notes
            self._files_left = [*dict.fromkeys([*self._files_left, *other._files_left])]
            self._stages += other._stages
            self._is_incremental |= other._is_incremental

    def add(self, counts: Counts, computed: Iterable[FileRange] = ()) -> None:
        with self._lock:
            self._counts = self._counts.plus(counts)
            self._trail.computed.extend(computed)

    def foresee(self, forecast: Forecast, plan: Iterable[str] = ()) -> None:
        self._forecast = self._forecast.plus(forecast)
        self._plan += plan

    def state(self, **facts: Unpack[Facts]) -> None:
        self._facts.update(facts)

    def list_inputs(
        self,
        inputs: Mapping[str, InputVersion],
        before: Mapping[str, str] = {},
        left: Iterable[str] = (),
    ) -> None:
        """`left` are files that the last run had, and this one lacks."""
        self._trail.inputs.update(inputs)
        self._trail.before.update(before)
        self._files_left += left

    def compare_rows(self, change: RowChange) -> None:
        """A table counts once, however often it is read."""
        first = self._trail.rows.get(change.key, change)
        self._trail.rows[change.key] = first._replace(columns=first.columns | change.columns)

    def add_stage(self, run: StageRun, most_seconds: float) -> None:
        """One statement with its stages. From scratch it takes `most_seconds`, if that is known."""
        self._stages.append(run)
        seconds = sum(one["whole_seconds"] for one in flattened([run]))
        self.add(Counts(seconds_from_scratch=min(seconds, most_seconds or seconds)))

    def describe_table(self, call: str) -> None:
        """`call` reads a table as this run has."""
        self._facts["tables"] = [*dict.fromkeys([*self._facts["tables"], call])]

    def forgo_reuse(self) -> None:
        """This job cannot reuse results at all."""
        self._is_incremental = False

    def warn(self, message: str) -> None:
        if message not in self._warnings:
            self._warnings.append(message)
            self.progress.warn(message)

    def warn_of_input(self, message: str) -> None:
        """A warning that holds for as long as the input stays as it is."""
        self._trail.input_warnings.append(message)
        self.warn(message)

    def explain(self, *reasons: str) -> None:
        """Say why something was computed."""
        self._reasons |= dict.fromkeys(reasons)

    def explain_if_unexplained(self, *reasons: str) -> None:
        if not self._reasons:
            self.explain(*reasons)

    def note(self, note: str) -> None:
        self._notes[note] = None

    def note_reason(self, reason: str, topic: object = None, if_new: bool = False) -> None:
        """A reason that the user sees without asking. `if_new` drops a second one on a `topic`."""
        if not (if_new and topic in self._topics):
            self._topics.add(topic)
            self.explain(reason)
            self.note(reason)

    def trail(self) -> Trail:
        return self._trail

    def figures(self) -> "Figures":
        """As they are now. It is no dataclass, since importing those slows a run with nothing
        to do by a tenth. `frozen_figures` is one."""
        tasks, size, seconds, lines = self._forecast
        rows = self._trail.rows.values()
        fields = SimpleNamespace(
            **self._counts._asdict(),
            **self._facts,
            seconds=time.perf_counter() - self._started,
            rows_added=sum(one.added for one in rows) if rows else None,
            rows_removed=sum(one.removed for one in rows) if rows else None,
            incremental=self._is_incremental,
            reasons=[*self._reasons],
            warnings=[*self._warnings],
            notes=[*self._notes],
            files_left=[*self._files_left],
            plan=[*self._plan],
            stage_tree=[*flattened(self._stages)],
            would_run_tasks=tasks,
            would_compute_bytes=size,
            would_send_lines=lines,
            would_take_seconds=seconds,
        )
        return cast("Figures", fields)

    def frozen_figures(self) -> "Figures":
        from refold.report.figures import Figures

        return Figures(**vars(self.figures()))
