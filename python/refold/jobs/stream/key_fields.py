"""The `sort`-like options of `KeyFieldBasedComparator` and `KeyFieldBasedPartitioner`."""

import re
from typing import NamedTuple

from refold.errors import UsageError

_KEY = r"-k([1-9]\d{0,8})(?:\.([1-9]\d{0,8}))?([nr]*)(?:,(\d{1,9})(?:\.(\d{1,9}))?([nr]*))?"


class KeySpec(NamedTuple):
    """One `-k` option. Positions count from 1, and an end of 0 means "to the end"."""

    start_field: int = 1
    start_char: int = 1
    end_field: int = 0
    end_char: int = 0
    numeric: bool = False
    reverse: bool = False


# The field separator, and the selections in order.
KeyFields = tuple[bytes, tuple[KeySpec, ...]]


def parse(options: str, setting: str) -> tuple[KeySpec, ...]:
    specs, common = [], ""
    for word in re.sub(r"-k\s+", "-k", options).split():
        if word in ("-n", "-r", "-nr"):
            common += word
        elif key := re.fullmatch(_KEY, word):
            start, start_char, flags, end, end_char, more_flags = key.groups("")
            position = int(start), int(start_char or 1), int(end or 0), int(end_char or 0)
            specs.append((KeySpec(*position), flags + more_flags))
        else:
            # Hadoop passes over what it does not know, such as -rn, and sorts as if it were absent.
            raise UsageError(
                f"-D {setting} has {word!r}, which Hadoop does not understand.\n"
                "It takes -n, -r, -nr and -kFIELD[.CHAR][nr][,FIELD[.CHAR][nr]]."
            )
    return tuple(
        spec._replace(numeric="n" in (flags or common), reverse="r" in (flags or common))
        for spec, flags in specs or ([(KeySpec(), "")] if common else [])
    )
