"""Chooses the byte limit for splits, once for each map identity, from measured cost.

Large tasks spread their start-up; small ones make an edit cheap. The limit is the smallest at
which start-up is a small share of a task. It is measured on real splits, whose results are kept.
Where edits are scattered, `grain.py` asks for a finer one.
"""

from collections.abc import Callable
from typing import NamedTuple

from refold.cache.entry import EntryKind
from refold.cache.store import Cache
from refold.engine.job import Job, Splitting
from refold.inputs.tree import Node, Wanted

# Storing a result and handing out the next task cost about this much, however quick the start.
_LEAST_START_UP = 0.008
# With a tiny result they cost about this much, so no split is halved or made finer for less.
_LEAST_TASK = 0.002
_SMALLEST, _LARGEST = 64 << 10, 64 << 20
# Up to this size an input is one split, and nothing is measured.
_SMALL_INPUT = 256 << 10
_TRIALS = (256 << 10, 2 << 20, 16 << 20)
_UNMEASURED = 4 << 20
# What a pipe that has not ended is taken to hold.
_LONG_PIPE = 64 << 20
# A first task also loads and hashes the job's files, so a shorter one says little.
_WARM_UP_SECONDS = 1.0
_SLOW_START_UP = 0.25


class Sizing(NamedTuple):
    """The byte limit for a job's splits, and the costs from which it follows."""

    limit: int
    # Both are 0 if nothing was measured.
    start_up: float = 0.0
    seconds_per_byte: float = 0.0

    def seconds(self, tasks: int, size: int) -> float | None:
        return tasks * self.start_up + size * self.seconds_per_byte if self.start_up else None

    def cost(self, size: float) -> float:
        """The seconds for so many bytes, in splits that average half of the limit."""
        return size * self.seconds_per_byte * (1 + self._twice_start_up() / self.limit)

    def worth_halving(self) -> int:
        """The size from which each half of a split takes longer than its start-up."""
        if not self.start_up:
            return _UNMEASURED
        return max(self._twice_start_up(), _SMALL_INPUT)

    def finest(self) -> "Sizing":
        """With splits whose work takes as long as their start-up, which is the least that pays."""
        return self._replace(limit=min(self.limit, max(self._twice_start_up(), _SMALLEST)))

    def _twice_start_up(self) -> int:
        """The bytes whose work takes twice as long as a start-up."""
        return int(2 * max(self.start_up, _LEAST_TASK) / self.seconds_per_byte)

    def for_input(self, size: int, share: float) -> "Sizing":
        """A limit that a small input held down rises, in large steps, as the input grows."""
        ideal = _ideal(self.start_up, self.seconds_per_byte, share)
        if size < 128 * self.limit or ideal < 2 * self.limit:
            return self
        return self._replace(limit=min(ideal, size // 16))


_SIZING = EntryKind("sizing", Sizing._make)


def choose(
    size: int,
    job: Job,
    given: int | None,
    cache: Cache,
    measure: Callable[[int], Sizing | None],
) -> Sizing:
    """For an input of `size` bytes. `given` is the user's limit, and `measure` may decline."""
    splitting = job.splitting
    if splitting.least > 1:
        # Measuring would part files, and so would sharing a split among idle workers.
        return Sizing(max(given or guess(size).limit, splitting.least))
    if splitting.limit:
        return Sizing(given or splitting.limit)
    size = max(size, _LONG_PIPE) if splitting.is_piped else size
    entry = cache.entry(_SIZING, job.identity.digest)
    if known := entry.load():
        sizes = known if splitting.is_piped else known.for_input(size, splitting.start_up_share)
    else:
        sizes = (not given and measure(size)) or guess(size)
    if sizes.start_up and sizes != known:
        entry.save(sizes)
    return sizes._replace(limit=given or sizes.limit)


def guess(size: int) -> Sizing:
    return Sizing(min(_UNMEASURED, _ceiling(size, 0.0)))


def _ceiling(size: int, start_up: float) -> int:
    """A modest input is still worth parting, to share and to reuse, for a few seconds' start-up."""
    parts = 4 if start_up > 0.5 else 8 if start_up > 0.1 else 16
    return max(size // parts, _SMALL_INPUT)


def _ideal(start_up: float, seconds_per_byte: float, share: float) -> int:
    # Splits average half of the limit.
    size = 2 * max(start_up, _LEAST_START_UP) * (1 / share - 1) / seconds_per_byte
    return int(min(max(size, _SMALLEST), _LARGEST))


def measure(
    root: Node,
    size: int,
    splitting: Splitting,
    time_map: Callable[[Node], float],
    time_start_up: Callable[[], float],
    opened: set[bytes],
) -> Sizing:
    """Map ever larger splits of `root`, in an input of `size`, until work outweighs start-up.

    Adds the nodes above those splits to `opened`.
    """
    sizing, root = guess(size), _largest_whole(root)
    measured: set[bytes] = set()
    for trial in _TRIALS if root.size > _SMALL_INPUT else ():
        limit = min(trial, _ceiling(size, sizing.start_up))
        *above, node = _path_to_split(root, limit, splitting.spans_files, opened | measured)
        if node.name in measured or node.size < limit // 16:
            break
        opened.update(parent.name for parent in above)
        measured.add(node.name)
        seconds = time_map(node)
        start_up = _start_up(time_start_up, sizing.start_up)
        # Work that is lost in the noise is taken to be just at its edge.
        per_byte = max(seconds - start_up, start_up / 4) / node.size
        ceiling = _ceiling(size, start_up)
        sizing = Sizing(
            min(_ideal(start_up, per_byte, splitting.start_up_share), ceiling), start_up, per_byte
        )
        warm = len(measured) > 1 or seconds > start_up + _WARM_UP_SECONDS
        if warm and (seconds > 2 * start_up or limit == ceiling):
            break
    return sizing


def _largest_whole(node: Node) -> Node:
    """The largest node that is all wanted, if there is one."""
    halves = node.halves() if node.wanted in (Wanted.PART, Wanted.GROWING) else ()
    found = (one for one in map(_largest_whole, halves) if one.wanted is Wanted.ALL)
    return max(found, key=lambda one: one.size, default=node)


def _start_up(time: Callable[[], float], known: float) -> float:
    """A slow start-up is timed once. A quick one is noisy, and drifts with the machine's load, so
    it is timed twice beside each split that it is compared with."""
    first = known if known > _SLOW_START_UP else time()
    return first if first > _SLOW_START_UP else min(first, time())


def _path_to_split(root: Node, limit: int, spans_files: bool, avoid: set[bytes]) -> list[Node]:
    path = [root]
    while (node := path[-1]).size > limit or node.name in avoid or not (node.piece or spans_files):
        if not (halves := node.halves()):
            break
        path.append(max(halves, key=lambda half: (half.name not in avoid, half.size)))
    return path
