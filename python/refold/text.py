"""Sizes, times and lists as people read and write them."""

from collections.abc import Sequence

from refold.errors import UsageError

_POWERS = {"": 0, "k": 1, "m": 2, "g": 3, "t": 4}
_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86_400, "w": 604_800}


def parse_size(text: str, setting: str) -> int:
    """Read `20GB`, `1.5 GiB`, `512k` or a number of bytes."""
    number = text.strip().lower().removesuffix("b")
    base = 1024 if number.endswith("i") else 1000
    number = number.removesuffix("i")
    unit = number[-1:] if number[-1:] in _POWERS else ""
    try:
        size = int(float(number.removesuffix(unit)) * base ** _POWERS[unit])
    except (ValueError, OverflowError):
        size = -1
    if size < 0:
        raise UsageError(f"{setting} must be a size such as 20GB or 512MiB, not {text!r}")
    return size


def parse_duration(text: str, setting: str) -> float:
    """Read `7d`, `12h`, `30m`, `45s` or `2w` as seconds."""
    spelt = text.strip().lower()
    try:
        seconds = float(spelt[:-1]) * _SECONDS[spelt[-1:]]
    except (ValueError, KeyError):
        seconds = -1
    if not seconds >= 0:
        raise UsageError(f"{setting} must be a time such as 7d, 12h or 30m, not {text!r}")
    return seconds


def size(count: float) -> str:
    for unit in ("B", "kB", "MB", "GB"):
        if count < 999.5:
            return f"{count:.{1 if count < 9.95 and unit != 'B' else 0}f} {unit}"
        count /= 1000
    return f"{count:.1f} TB"


def duration(seconds: float) -> str:
    if seconds < 100:
        return f"{seconds:.{2 if seconds < 1 else 1}f} s"
    return f"{seconds / 60:.0f} min" if seconds < 6000 else f"{seconds / 3600:.1f} h"


def ago(seconds: float) -> str:
    for unit, length in (("day", 86_400), ("hour", 3600), ("minute", 60)):
        if seconds >= length:
            return f"{counted(int(seconds // length), unit)} ago"
    return "just now"


def excerpt(line: bytes) -> str:
    """The start of a line, in quotes."""
    return repr(line[:200].decode(errors="replace").rstrip("\n"))


def printable(text: str) -> str:
    """On one line, and with nothing that a terminal would act on or could not encode."""
    return escaped(" ".join(text.split()))


def escaped(text: str) -> str:
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def some(names: Sequence[str], most: int = 5) -> str:
    """The first few names, and how many more there are."""
    rest = f" and {len(names) - most:,} more" if len(names) > most else ""
    return ", ".join(names[:most]) + rest
