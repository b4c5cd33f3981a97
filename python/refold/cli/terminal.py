"""Standard error during a run: warnings, the job's own messages, and a progress bar."""

import sys
import threading
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from rich.progress import Progress

_BAR_AFTER_SECONDS = 0.5


class Terminal:
    """A run's progress, as it is shown on standard error."""

    def __init__(self, has_bar: bool, stage: str = "computing") -> None:
        self._stage = stage
        self._lock = threading.Lock()
        self._total: int | None = None
        self._has_begun, self._done = False, 0
        self._bar: Progress | None = None
        self._timer = threading.Timer(_BAR_AFTER_SECONDS, self._show_bar)
        if has_bar and sys.stderr.isatty():
            self._timer.start()

    def begin(self, size: int | None) -> None:
        with self._lock:
            self._has_begun, self._total, self._done = True, size, 0
            self._update_bar()

    def advance(self, size: int) -> None:
        with self._lock:
            self._done += size
            self._update_bar()

    def warn(self, message: str) -> None:
        self.relay(f"refold: warning: {message}\n".encode(errors="backslashreplace"))

    def relay(self, output: bytes) -> None:
        with self._lock:
            if self._bar:
                self._bar.console.out(output.decode(errors="replace").rstrip("\n"), highlight=False)
            else:
                sys.stderr.buffer.write(output if output.endswith(b"\n") else output + b"\n")
                sys.stderr.flush()

    def close(self) -> None:
        self._timer.cancel()
        if self._timer.is_alive():
            self._timer.join()
        if self._bar:
            self._bar.stop()
            self._bar = None

    def _show_bar(self) -> None:
        from rich import progress
        from rich.console import Console

        bar = progress.Progress(
            progress.SpinnerColumn(),
            "{task.description}",
            progress.BarColumn(),
            progress.DownloadColumn(),
            progress.TimeRemainingColumn(),
            console=Console(stderr=True),
            transient=True,
            redirect_stdout=False,
            redirect_stderr=False,
        )
        bar.add_task("scanning", total=None)
        with self._lock:
            self._bar = bar
            self._update_bar()
            bar.start()

    def _update_bar(self) -> None:
        if self._bar and self._has_begun:
            stage = self._stage if self._total is None or self._done < self._total else "finishing"
            task = self._bar.task_ids[0]
            self._bar.update(task, description=stage, total=self._total, completed=self._done)
