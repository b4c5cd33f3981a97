"""What a run shows while it lasts."""

import os
import sys
import warnings
from typing import Protocol


class Progress(Protocol):
    """Whoever watches a run. Calls may come from any thread."""

    def begin(self, size: int | None) -> None:
        """So many bytes are about to be computed, if that is known."""

    def advance(self, size: int) -> None: ...

    def warn(self, message: str) -> None: ...

    def relay(self, output: bytes) -> None:
        """The job's own code wrote this to standard error."""


class PythonWarnings:
    """A run's progress as a Python caller gets it: warnings alone, from the line of its call."""

    def __init__(self) -> None:
        frame, own = sys._getframe(), os.path.join(os.path.dirname(os.path.dirname(__file__)), "")
        while frame.f_back and frame.f_code.co_filename.startswith(own):
            frame = frame.f_back
        self._place = frame.f_code.co_filename, frame.f_lineno, frame.f_globals.get("__name__")

    def warn(self, message: str) -> None:
        warnings.warn_explicit(message, UserWarning, *self._place)

    def begin(self, size: int | None) -> None: ...

    def advance(self, size: int) -> None: ...

    def relay(self, output: bytes) -> None: ...
