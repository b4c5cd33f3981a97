"""Failures, classed by what happens next."""

import os
from collections.abc import Iterable


class RefoldError(Exception):
    """A failure of the job or of its input. The message is for the user, and is complete."""


class UsageError(RefoldError):
    """A mistake in the arguments."""


class TooManyNewError(RefoldError):
    """A run that would send more lines than `--max-new` allows, for these `reasons`."""

    def __init__(self, message: str, reasons: Iterable[str] = ()) -> None:
        super().__init__("\n  because ".join([message, *reasons]))


class WithdrawnError(RefoldError):
    """A loss of answers that were paid for, for which a rerun would pay again."""


class ScriptExitError(RefoldError):
    """An exit status that the user's script has chosen."""

    def __init__(self, message: str, status: int) -> None:
        super().__init__(message)
        self.status = status


class UncopyableError(RefoldError):
    """A Python function that reaches something which no other process can be given."""


class UncheckableError(Exception):
    """An answer that `--check` cannot judge. The message is a warning, and the run goes on."""


class NoAccessError(RefoldError):
    """A bucket that refold cannot reach, for lack of its extra or of credentials."""


class ReaderGoneError(Exception):
    """An output that nobody reads any more. The run stops quietly."""


class CacheError(Exception):
    """A failure of the cache's disk or index. The run starts again, without that cache."""


class InputChangedError(RefoldError):
    """An input that is not what the scan saw. The run starts again."""

    def __init__(self, path: str) -> None:
        super().__init__(
            f"{path} keeps being rewritten or removed while refold reads it.\n"
            "Run again when it has settled. A file that only grows does no harm."
        )
        self.path = path
        # False if a cluster's worker found no such file.
        self.seen_by_worker = True


class ResultLostError(RefoldError):
    """A result that no worker has any more. It is computed again."""

    def __init__(self, digest: bytes) -> None:
        super().__init__("the cluster's workers keep losing results. See to their disks.")
        self.digest = digest


class IdentityLostError(RefoldError):
    """A change, in mid-run, to what the job depends on. The run starts again."""


def empty_argument(what: str) -> UsageError:
    """The error for an argument that is the empty string."""
    return UsageError(f"{what} is empty. Is a variable not set?")


def explained(error: OSError) -> RefoldError:
    """The system's error in the user's terms, for a place that has no message of its own."""
    try:
        os.getcwd()
    except FileNotFoundError:
        return RefoldError("the working folder no longer exists")
    where = f"{os.fsdecode(error.filename)}: " if error.filename else ""
    return RefoldError(f"{where}{error.strerror or error}")
