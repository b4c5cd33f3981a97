"""Checks that a command answers its lines in their order, before any such answer is used.

A process that is in step has shown that by itself. Of any other, the first few answers are held
back, and some of their lines are asked again, each of a process of its own. A model may answer one
line in two ways, so a difference proves nothing. What does is an answer that keeps coming back, and
that the process had given in another line's place.

A pool that works on whole batches is in order on so few lines. So if those answers come back
exactly, the last extra lines are saved for a process that gets more, and asked before it is kept.

Cost: at most `MOST_EXTRA` lines for each version of a command.
"""

import itertools
import re
import threading
from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import NamedTuple

from refold.cache.entry import EntryKind
from refold.cache.store import Cache
from refold.jobs.map.command import Command

Pair = tuple[bytes, bytes]
# The answer to one line alone.
Ask = Callable[[bytes], bytes]

MOST_EXTRA = 8
# A process gets so many lines while its answers are held back.
MOST_HELD = 64
# So many extra lines are saved for longer processes, and taken from so many of their last. One that
# is not as long as this gets just one.
_SAVED, _MOST_AUDITED, _LONG = 2, 4096, 400
# Among so many answers, one that stands alone is not met by chance.
_MANY = 8
_WORD = re.compile(rb"[\w\x80-\xff]+(?:\.\d+)?")

OUT_OF_ORDER = (
    "the command gives its answers in another order than it gets its lines.\n"
    "Print them in the order of the input: with a pool, use map and not as_completed.\n"
    "If it does so, and only its answers vary, add --in-order."
)


class AnswerPositions:
    """An index of the places in which each answer stands, among some that a process gave."""

    def __init__(self, answers: Sequence[bytes]) -> None:
        self._equal: defaultdict[bytes, set[int]] = defaultdict(set)
        self._with_word: defaultdict[bytes, set[int]] = defaultdict(set)
        for at, answer in enumerate(answers):
            self._equal[answer].add(at)
            for word in _WORD.findall(answer):
                self._with_word[word].add(at)

    def of(self, answer: bytes) -> frozenset[int]:
        """Those of equal answers, or else of the one that alone shares the most words with it."""
        if answer in self._equal:
            return frozenset(self._equal[answer])
        sharing = (self._with_word.get(word, ()) for word in {*_WORD.findall(answer)})
        votes = sorted(at for places in sharing if len(places) == 1 for at in places)
        counts = sorted((len([*same]), at) for at, same in itertools.groupby(votes))
        is_clear = counts and (len(counts) == 1 or counts[-1][0] > 2 * counts[-2][0])
        return frozenset([counts[-1][1]] if is_clear else [])

    def spread(self) -> list[int]:
        """All places, scattered, and with each different answer before any comes twice."""
        groups = [sorted(places, key=_scattered) for places in self._equal.values()]
        groups.sort(key=lambda places: _scattered(places[0]))
        return [at for row in itertools.zip_longest(*groups) for at in row if at is not None]


def _scattered(at: int) -> float:
    """By the golden ratio, from near the end."""
    return (at + 1) * 0.618034 % 1


class _Evidence(NamedTuple):
    """How far the order of a command's answers has been checked."""

    # The extra lines that may still be sent now, and those that are saved for longer processes.
    left: int = MOST_EXTRA
    saved: int = 0
    is_wrong: bool = False


_ORDER = EntryKind("order", _Evidence._make)


class OrderCheck:
    """The check of one version of a command, which its processes share."""

    def __init__(self, command: Command, cache: Cache) -> None:
        self._command = command
        self._entry = cache.entry(_ORDER, command.identity.digest)
        self._lock = threading.Lock()
        known = _Evidence(left=0) if command.request.in_order else self._entry.load() or _Evidence()
        self._left, self._saved, self.is_wrong = known
        self._longest = MOST_HELD
        # It grows while answers are all alike and so show nothing, to save on start-ups.
        self.most_held = MOST_HELD
        # Whether a process was seen to answer only at the end of its input.
        self.answers_late = False

    @property
    def is_proven(self) -> bool:
        return not (self._left or self.is_wrong)

    @property
    def needs_lockstep(self) -> bool:
        """Whether `--max-new` leaves no room for the check. With one line at a time there is no
        other order."""
        return self._command.spare_lines < self._left

    def holds_for(self, pairs: Sequence[Pair], ask: Ask, is_counted: bool) -> bool:
        """Whether these answers are in their places. Unless their number `is_counted`, they may
        have shifted for another cause, which is not held against the command."""
        pairs = _of_records(pairs)
        with self._lock:
            if len({answer for _, answer in pairs}) < 2:
                self.most_held = max(self.most_held, min(4 * len(pairs), _MOST_AUDITED))
            elif self._left and not self.is_wrong:
                if self.needs_lockstep:
                    return False
                saving = _SAVED if len(pairs) > MOST_HELD // 2 else 0
                is_wrong, left, saved = _examine(pairs, ask, self._left, saving)
                if is_wrong and not is_counted:
                    return False
                self.is_wrong, self._left, self._saved = is_wrong, left, saved
                self._save()
            return not self.is_wrong

    def holds_at_length(self, count: int, last: Callable[[int], list[Pair]], ask: Ask) -> bool:
        """Whether it still does for a process that gave `count` answers. `last` gives some."""
        with self._lock:
            lines = min(self._saved, _SAVED if count > _LONG else 1)
            if count > self._longest and 0 < lines <= self._command.spare_lines:
                self.is_wrong |= _examine(_of_records(last(_MOST_AUDITED)), ask, lines)[0]
                self._saved, self._longest = self._saved - lines, 2 * count
                self._save()
            return not self.is_wrong

    def _save(self) -> None:
        self._entry.save(_Evidence(self._left, self._saved, self.is_wrong))


def _of_records(pairs: Sequence[Pair]) -> list[Pair]:
    return [pair for pair in pairs if not pair[0].startswith(b"\n")]


def _examine(pairs: Sequence[Pair], ask: Ask, left: int, saving: int = 0) -> tuple[bool, int, int]:
    """Whether the order is shown to be wrong, how many of the extra lines are still needed, and
    how many are saved."""
    places = AnswerPositions([answer for _, answer in pairs])
    unasked = iter(places.spread())
    # By line, where each of its answers stood.
    heard: defaultdict[int, list[frozenset[int]]] = defaultdict(list)
    misplaced: list[int] = []
    varying, is_exact = 0, True
    while left:
        if left == saving and is_exact:
            return False, 0, saving
        again = min(misplaced, key=lambda at: len(heard[at]), default=None)
        is_due = again is not None and (len(heard[again]) == 1 or len(misplaced) - varying > 1)
        if (at := again if is_due else next(unasked, again)) is None:
            break
        heard[at].append(places.of(answer := ask(pairs[at][0])))
        is_exact &= answer == pairs[at][1] and len(heard[at][-1]) < len(pairs) / _MANY
        left -= 1
        steady = {at: found[0] for at, found in heard.items() if found[0] and len({*found}) == 1}
        misplaced = [at for at, found in steady.items() if at not in found]
        varying = len(heard) - len(steady)
        is_alone = not varying and len(pairs) >= _MANY
        sure = [at for at in misplaced if is_alone and len(steady[at]) == 1]
        if any(len(heard[at]) > 1 or not left for at in sure):
            return True, 0, 0
    return len(misplaced) - varying > 1, left, 0
