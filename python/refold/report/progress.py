"""What a run shows while it lasts."""

import contextlib
import sys
import threading
import warnings
from collections.abc import Iterator
from types import FrameType
from typing import Protocol

from refold import text

_REDRAW_SECONDS = 0.5
_BETWEEN = "refold.", "duckdb.", "contextlib"


class Progress(Protocol):
    """A display of a run's progress and warnings. Calls may come from any thread."""

    def begin(self, size: int | None) -> None:
        """So many bytes are about to be computed, if that is known."""

    def advance(self, size: int) -> None: ...

    def warn(self, message: str) -> None: ...

    def relay(self, output: bytes) -> None:
        """The job's own code wrote this to standard error."""


def caller() -> FrameType:
    """The frame of the user's code that has called refold, perhaps by way of DuckDB."""
    frame = sys._getframe(1)
    while frame.f_back and str(frame.f_globals.get("__name__")).startswith(_BETWEEN):
        frame = frame.f_back
    return frame


class PythonWarnings:
    """A run's progress as a Python caller gets it: warnings alone, from the line of its call."""

    def __init__(self) -> None:
        frame = caller()
        self._place = frame.f_code.co_filename, frame.f_lineno, frame.f_globals.get("__name__")

    def warn(self, message: str) -> None:
        warnings.warn_explicit(message, UserWarning, *self._place)

    def begin(self, size: int | None) -> None: ...

    def advance(self, size: int) -> None: ...

    def relay(self, output: bytes) -> None: ...


class NotebookProgress(PythonWarnings):
    """The same with a bar in the cell, which is there only while a long run lasts."""

    def __init__(self) -> None:
        super().__init__()
        self._total: int | None = None
        self._done, self._has_begun = 0, False
        self._has_ended = threading.Event()
        # A kernel sends a thread's output to the cell that has started it.
        self._thread = threading.Thread(target=self._show, daemon=True)
        self._thread.start()

    def begin(self, size: int | None) -> None:
        self._has_begun, self._total, self._done = True, size, 0

    def advance(self, size: int) -> None:
        self._done += size

    def close(self) -> None:
        self._has_ended.set()
        self._thread.join()

    def _show(self) -> None:
        from IPython.display import DisplayHandle

        handle, is_shown = DisplayHandle(), False
        while not self._has_ended.wait(_REDRAW_SECONDS):
            (handle.update if is_shown else handle.display)(self._drawn(), raw=True)
            is_shown = True
        if is_shown:
            handle.update({"text/plain": "", "text/html": ""}, raw=True)

    def _drawn(self) -> dict[str, str]:
        total, done = self._total, self._done
        if total and done < total:
            line = f"computing {text.size(done)} of {text.size(total)}"
            bar = f'<progress value="{done}" max="{total}"></progress>'
        else:
            line, bar = "computing" if self._has_begun else "scanning", "<progress></progress>"
        return {"text/plain": f"refold: {line}", "text/html": f"{bar} refold: {line}"}


@contextlib.contextmanager
def python_progress() -> Iterator[Progress]:
    """That of a run which Python code has called for."""
    ipython = sys.modules.get("IPython")
    if not hasattr(ipython and ipython.get_ipython(), "kernel"):
        yield PythonWarnings()
        return
    with contextlib.closing(NotebookProgress()) as progress:
        yield progress
