"""The answers that one process has given."""

import contextlib

from refold.answers.log import UncheckedLog, Visit
from refold.jobs.map.lines.context import LineContext
from refold.jobs.map.lines.order import Pair


class Received:
    """One process's answers so far.

    The `pending` ones can be printed. They are followed by any that are `held` back until the
    command's order is checked.
    """

    def __init__(self, context: LineContext) -> None:
        self._context = context
        with context.stored.errors():
            self.pending = context.stored.answers.begin(is_checked=False)
        self.held: UncheckedLog | None = None
        self.had_several = False

    @property
    def count(self) -> int:
        return self.pending.count + (self.held.count if self.held else 0)

    def hold_back(self) -> None:
        """The process has several lines at once, so its answers could come in any order."""
        self.had_several = True
        if not (self.held or self._context.order.is_proven):
            with self._context.stored.errors():
                self.held = self._context.stored.answers.hold_back()

    def add(self, questions: list[bytes], answers: list[bytes]) -> None:
        (self.held or self.pending).add(questions, answers)

    def each(self, visit: Visit, first: int = 0) -> None:
        self.pending.each(visit, min(first, self.pending.count))
        if self.held:
            self.held.each(visit, max(0, first - self.pending.count))

    def cut(self, count: int) -> None:
        """Withdraw all but the first answers."""
        if self.held:
            self.held.cut(max(0, count - self.pending.count))
        self.pending.cut(min(count, self.pending.count))

    def held_pairs(self) -> list[Pair]:
        return self.last_pairs(self.count - self.pending.count)

    def last_pairs(self, most: int) -> list[Pair]:
        pairs: list[Pair] = []
        self.each(lambda *pair: pairs.append(pair), max(0, self.count - most))
        return pairs

    def release(self) -> None:
        """All are sound."""
        with self._context.stored.errors():
            if pairs := self.held_pairs():
                self.pending.add([question for question, _ in pairs], [one for _, one in pairs])
            self.pending.vouch(self.pending.count)
            if self.held:
                self.held.cut(0)
        self._context.on_answers()

    def settle(self, count: int) -> None:
        """Let other runs have the first so many."""
        with self._context.stored.errors(), contextlib.closing(old := self.pending):
            self.pending = new = self._context.stored.answers.begin(is_checked=False)
            old.each(lambda question, answer: new.add([question], [answer]), first=count)
            old.cut(count)
            old.vouch(count)

    def set_apart(self) -> None:
        """All that are not vouched for are left as unchecked answers."""
        self._close_held()
        with self._context.stored.errors():
            self.pending.set_apart()

    def close(self) -> None:
        self._close_held()
        self.pending.close()

    def _close_held(self) -> None:
        held, self.held = self.held, None
        if held:
            with contextlib.closing(held):
                if not (held.count and self.pending.is_kept):
                    held.discard()
