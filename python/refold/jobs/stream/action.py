"""The front end of `refold stream`: from a job's settings to its output folder."""

import os
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

from refold.cache.keys import key_of
from refold.errors import RefoldError, UsageError
from refold.inputs.paths import Selection, SubfolderError
from refold.inputs.place import Found
from refold.jobs.stream.prepared import PreparedJob
from refold.jobs.stream.settings import RECURSIVE, StreamSettings
from refold.probe import recheck
from refold.run.action import SAME_FROM_SCRATCH, Replayable
from refold.run.check import require_same
from refold.run.part_files import OutputFolder
from refold.run.record import Footprint
from refold.run.run import Run

if TYPE_CHECKING:
    from refold.jobs.stream.compute import Computation

_CAUSES = "where splits fall, on how often the combiner runs"

# It writes the part files in the folder that it gets.
WriteParts = Callable[[str], None]


class Stream(Replayable[StreamSettings, WriteParts]):
    """A Hadoop Streaming job."""

    def __init__(self, request: StreamSettings, run: Run) -> None:
        super().__init__(request, run)
        self._output, report = OutputFolder(request.output), run.options.report
        if report and os.path.dirname(os.path.realpath(report)) == self._output.path:
            raise UsageError(
                "--report is inside -output, which is replaced whole. Name another place."
            )
        own = run.own_paths(self._output.path)
        self._files, self._present = self._inputs(own), self._output.files()
        if not self._files:
            run.report.warn(f"there are no files in {', '.join(request.inputs)}")
        self._prepared = PreparedJob(request, run.identities(own), run.watched, run.cache.scratch)

    @staticmethod
    def name(request: StreamSettings) -> bytes:
        return key_of("stream", os.getcwd(), request.inputs, request.map)

    def forecast(self) -> None:
        self._computation().forecast()

    def compute(self) -> WriteParts:
        return self._computation().compute()

    def compare(self, ours: WriteParts, theirs: WriteParts) -> str:
        folders = self.run.cache.scratch.new_path(), self.run.cache.scratch.new_path()
        for folder, write in zip(folders, (ours, theirs), strict=True):
            os.mkdir(folder)
            write(folder)
        for name in sorted({name for folder in folders for name in os.listdir(folder)}):
            require_same(name, f"{folders[0]}/{name}", f"{folders[1]}/{name}", _CAUSES)
        return SAME_FROM_SCRATCH

    def publish(self, answer: WriteParts) -> None:
        with self._output.replacing() as folder:
            answer(folder)

    def signature(self) -> object:
        return self.request

    def footprint(self, notes: Any) -> Footprint | None:
        stands = all(
            recheck.allows_reuse(one, self.run.options.tracing, self.run.cache)
            for one in self._prepared.identities
        )
        return self._footprint(self._present) if stands else None

    def footprint_of(self, answer: WriteParts) -> Footprint | None:
        is_reusable = all(one.is_reusable for one in self._prepared.identities)
        return self._footprint(self._output.files()) if is_reusable else None

    def replay(self, notes: Any, results: Sequence[str]) -> None:
        """All of the answer is in the output."""

    def _footprint(self, outputs: list[str]) -> Footprint:
        return Footprint(self._files, outputs, [one.digest for one in self._prepared.identities])

    def _computation(self) -> "Computation":
        # A run with nothing to do never pays for importing the engine.
        from refold.jobs.stream.compute import Computation

        return Computation(self._prepared, self._files, self.run)

    def _inputs(self, own: tuple[str, ...]) -> list[Found]:
        settings = self.request
        if self._output.path == os.getcwd():
            raise UsageError("-output is the working folder. Name a folder of its own.")
        try:
            files = self.run.files.select(
                Selection(settings.inputs, settings.recursive, (".", "_"), own)
            )
        except SubfolderError as error:
            raise RefoldError(
                f"{error}\nTo read subfolders too, add -D {RECURSIVE}=true."
            ) from None
        if self._output.holds_any({os.path.dirname(found.path) for found in files}):
            raise UsageError(f"-output {settings.output} holds the job's own input. Name another.")
        return files
