"""What a probe has found, and what that allows."""

import enum
from typing import NamedTuple


class Cause(enum.StrEnum):
    """A reason why a job cannot be both split and reused. Each value follows the job's role."""

    SPLITS = "gives another answer when its input is split"
    CLOCK = "follows the clock"
    CHANCE = "gives another answer each time, as with random numbers or the clock"
    CONNECTION = "connects to"
    CONSUMPTION = "both uses and changes"
    CALLER = "depends on a library's state in the calling process"
    FAILURE = "fails on a sample of the input, and may not be safe to split"


class Verdict(NamedTuple):
    """The default one lets a job be split and reused."""

    cause: Cause | None = None
    # The address that the job connects to, or the file that it changes.
    place: str = ""
    # If the sample gave no output, the digest of that result in hex. Such a sample shows little.
    blank: str | None = None

    @property
    def is_reusable(self) -> bool:
        """Whether the job's result for an input stays true of that same input."""
        return self.cause in (None, Cause.SPLITS)

    def reason(self, role: str, outcome: str) -> str:
        """A sentence for the user. `outcome` says how the job runs instead."""
        if not self.place:
            return f"the {role} {self.cause}, so {outcome}"
        if self.cause is Cause.CONNECTION:
            advice = "If its connections do not matter, add --ignore-network"
        else:
            advice = "If that file does not matter, name it with --ignore-path"
        deed = f"{self.cause} {self.place}"
        if self.cause is Cause.SPLITS:
            deed = f"overwrites {self.place} for each split"
        return f"the {role} {deed}, so {outcome}. {advice}"
