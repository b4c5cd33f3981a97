"""The comparison of two outputs that hold sums of floats."""

import math
import re

_NUMBER = re.compile(rb"(\d+(?:\.\d+)?(?:[eE][-+]?\d+)?)")


def is_close(ours: bytes, theirs: bytes, is_rounded: bool = False) -> bool:
    """Whether two outputs differ only as sums of floats do, which depend on their order.

    `is_rounded` says that the records that were summed may have had only six digits.
    """

    def agree(one: bytes, other: bytes) -> bool:
        if one == other or (one.isdigit() and other.isdigit() and not is_rounded):
            return one == other
        spelt = (number.lower().partition(b"e")[0].replace(b".", b"") for number in (one, other))
        is_short = is_rounded or min(len(digits.lstrip(b"0")) for digits in spelt) <= 6
        return math.isclose(float(one), float(other), rel_tol=3e-5 if is_short else 1e-9)

    left, right = _NUMBER.split(ours), _NUMBER.split(theirs)
    return left[::2] == right[::2] and all(map(agree, left[1::2], right[1::2]))
