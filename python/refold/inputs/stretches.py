"""Stretches of a file, each a start and an end."""

import itertools
from collections.abc import Iterable

Stretch = tuple[int, int]

_MOST = 200


def coarsened(stretches: Iterable[Stretch]) -> list[Stretch]:
    """In order and apart, with the smallest gaps closed if there are too many to keep."""
    apart = _joined(sorted(stretches), 0)
    if len(apart) <= _MOST:
        return apart
    gaps = sorted(start - end for (_, end), (start, _) in itertools.pairwise(apart))
    return _joined(apart, gaps[-_MOST])


def _joined(stretches: Iterable[Stretch], gap: int) -> list[Stretch]:
    joined: list[Stretch] = []
    for start, end in stretches:
        if joined and start <= joined[-1][1] + gap:
            joined[-1] = joined[-1][0], max(end, joined[-1][1])
        else:
            joined.append((start, end))
    return joined
