"""Failures, classed by what happens next."""


class RefoldError(Exception):
    """The job or its input failed. The message is for the user, and is complete."""


class UsageError(RefoldError):
    """The arguments are wrong."""


class TooManyNewError(RefoldError):
    """More lines would be sent than `--max-new` allows."""


class WithdrawnError(RefoldError):
    """Answers that were paid for could not be kept, and a rerun would pay for them again."""


class ScriptExitError(RefoldError):
    """The user's script chose its own exit status."""

    def __init__(self, message: str, status: int) -> None:
        super().__init__(message)
        self.status = status


class UncopyableError(RefoldError):
    """A Python function reaches something that no other process can be given."""


class UncheckableError(Exception):
    """`--check` cannot judge an answer. The message is a warning, and the answer is given out."""


class NoAccessError(RefoldError):
    """refold has no way into a bucket: its extra is not installed, or it has no credentials."""


class ReaderGoneError(Exception):
    """Nobody reads the output any more. The run stops quietly."""


class CacheError(Exception):
    """The cache's disk or index has failed. The run starts again, without that cache."""


class InputChangedError(RefoldError):
    """An input is not what the scan saw. The run starts again."""

    def __init__(self, path: str) -> None:
        super().__init__(
            f"{path} keeps being rewritten or removed while refold reads it.\n"
            "Run again when it has settled. A file that only grows does no harm."
        )
        self.path = path
        # False if a cluster's worker found no such file.
        self.seen_by_worker = True


class ResultLostError(RefoldError):
    """No worker has a result any more. It is computed again."""

    def __init__(self, digest: bytes) -> None:
        super().__init__("the cluster's workers keep losing results. See to their disks.")
        self.digest = digest


class IdentityLostError(RefoldError):
    """What the job depends on moved or went unseen during the run. The run starts again."""
