"""When a run starts again, and when it must not.

What finished in one attempt is in the cache for the next, so starting again costs little. But
output that has been printed cannot be taken back, nor can a payment or a change to the user's data.
"""

from refold.errors import (
    CacheError,
    IdentityLostError,
    InputChangedError,
    RefoldError,
    ResultLostError,
)

RETRIED = InputChangedError, ResultLostError, IdentityLostError
PRINTED = "part of the output was printed.\nRun it again. With -o FILE refold does that by itself."

_SCANS = 4
_IDENTITIES = 2
_LOSSES = 8


class Retry:
    """The state of the attempts at one action: what they have learnt, and what they cannot undo."""

    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        """Called before each action."""
        # Inputs that were found to differ from their records.
        self.doubted: set[str] = set()
        # If set, why the job has no identity that holds still. Nothing is then reused.
        self.no_reuse: str | None = None
        # How often the executor has lost a result that the run was using.
        self.losses = 0
        self._scans = self._identities = 1
        self._effect: str | None = None
        self._has_paid = False

    def forbid(self, effect: str) -> None:
        """Called before an effect that another attempt would repeat. `effect` follows "after"."""
        self._effect = self._effect or effect

    def note_payment(self) -> None:
        """The run has paid for answers that only this cache keeps."""
        self._has_paid = True

    def learn(self, error: Exception) -> None:
        """Prepare another attempt after one of the `RETRIED` errors. Raises if there is none."""
        cause = f"{error.path} changed" if isinstance(error, InputChangedError) else str(error)
        self._require_no_effect(cause)
        if isinstance(error, InputChangedError):
            if self._scans == _SCANS:
                raise error
            self._scans += 1
            self.doubted.add(error.path)
        elif isinstance(error, ResultLostError):
            if self.losses == _LOSSES:
                raise error
            self.losses += 1
        else:
            if self._identities == _IDENTITIES:
                self.no_reuse = str(error)
            self._identities += 1

    def require_other_cache(self, error: CacheError, folder: str) -> None:
        """Raises unless the action may start again without the cache in `folder`."""
        cause = f"cannot use the cache in {folder} ({error})"
        if self._effect != PRINTED:
            self._require_no_effect(cause)
        if self._effect or self._has_paid:
            raise RefoldError(
                f"{cause}.\nMake room and run it again. What had finished is kept."
            ) from None

    def _require_no_effect(self, cause: str) -> None:
        if self._effect:
            raise RefoldError(f"{cause.rstrip('.')}, after {self._effect}") from None
