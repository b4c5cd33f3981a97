"""Which device cuts and hashes files."""

import os
from collections.abc import Callable

from refold import _core
from refold.errors import RefoldError, UsageError

DEVICES = ("cpu", "gpu")
_ADVICE = "docs/gpu.md says what it needs. --device cpu gives the same results."


def chosen_device(name: str | None) -> str:
    """`name` is the option, if it was given."""
    spelt = name or os.environ.get("REFOLD_DEVICE") or "cpu"
    if (lowered := str(spelt).lower()) not in DEVICES:
        raise UsageError(
            f"{'the device' if name else 'REFOLD_DEVICE'} is cpu or gpu, not {spelt!r}"
        )
    return lowered


def opened(name: str, warn: Callable[[str], None]) -> _core.Device | None:
    """None stands for the processor."""
    if name == "cpu":
        return None
    # Without a desktop, Mesa's layer for choosing a display's GPU prints errors.
    if quietens := not os.environ.keys() & {"XDG_RUNTIME_DIR", "NODEVICE_SELECT"}:
        os.putenv("NODEVICE_SELECT", "1")
    try:
        device = _core.Device.gpu()
    except _core.InvalidError as error:
        raise RefoldError(f"cannot scan on a GPU: {error}.\n{_ADVICE}") from None
    finally:
        if quietens:
            os.unsetenv("NODEVICE_SELECT")
    if device.is_software:
        warn(f"{device.name} is a software driver and no GPU, so --device cpu is faster")
    return device
