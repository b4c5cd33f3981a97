"""Whether recording a program has cost more than it saves, so that it should run natively."""

from typing import NamedTuple

from refold import text

# Nanoseconds of processor time that are not worth a decision.
_NOISE = 200_000_000
_MOST_LOSSES = 2
_NATIVE_RUNS = 10


class Payoff(NamedTuple):
    """The record of whether a program's last runs have paid."""

    # How many runs in a row have lost time, and the last one's figures.
    losses: int = 0
    loss: str = ""
    native_runs: int = 0

    def objection(self) -> str | None:
        if self.losses < _MOST_LOSSES or self.native_runs >= _NATIVE_RUNS:
            return None
        return (
            f"recording it cost more than it saved ({self.loss}). "
            f"refold tries again after {_NATIVE_RUNS} runs, or with --refresh"
        )

    def after_native_run(self) -> "Payoff":
        return self._replace(native_runs=self.native_runs + 1)

    def after(self, cost: int, work: int, saved: int, is_rerun: bool) -> "Payoff":
        """One bad rerun may be chance. A run that could not pay even if all were reused is not."""
        gain = saved if is_rerun else work
        if cost <= gain + _NOISE:
            return Payoff()
        loss = f"{text.duration(cost / 1e9)} of processor time, for {text.duration(gain / 1e9)}"
        return Payoff(self.losses + 1 if cost <= work + _NOISE else _MOST_LOSSES, loss)
