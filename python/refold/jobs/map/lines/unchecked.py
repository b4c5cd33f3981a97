"""Answers whose count was never checked, since their process failed or was stopped.

A stray or missing line would have shifted all that follow it. So they serve only once a line near
their end is asked again, and gets the answer that stands in its place.
"""

import collections
import contextlib
import itertools
from collections.abc import Sequence

from refold import text
from refold.answers.log import UncheckedLog
from refold.jobs.map.lines.context import IMPORT_ADVICE, LineContext
from refold.jobs.map.lines.first_line import UnansweredError, ask_alone
from refold.jobs.map.lines.order import MOST_HELD, AnswerPositions, Pair

# The lines that are asked again are among so many last ones, and rule out shifts of up to so many.
_LAST, _LONGEST_SHIFT = 256, 8
_MOST_ASKED = 4


def recover(context: LineContext) -> list[str]:
    """Keep those that are shown to be in step, and withdraw the rest. Gives remarks on that."""
    remarks = []
    for log in context.stored.answers.unchecked():
        with contextlib.closing(log), context.stored.errors():
            try:
                remarks += _recover(log, context)
            except UnansweredError:
                remarks.append("Its unchecked answers are kept for the next run to check.")
                break
    return remarks


def _recover(log: UncheckedLog, context: LineContext) -> list[str]:
    index, last = context.stored.answers.index, collections.deque[Pair](maxlen=_LAST)
    count = wanted = 0

    def note(question: bytes, answer: bytes) -> None:
        nonlocal count, wanted
        count, wanted = count + 1, wanted + (index.get(question) is None)
        last.append((question, answer))

    def keep(question: bytes, answer: bytes) -> None:
        if next(places) < sound and index.get(question) is None:
            pending.add([question], [answer])

    log.each(note)
    remarks = []
    # For a single answer, asking again is all that a check would do.
    if wanted > 1 and not context.is_refresh:
        if in_step := _in_step([*last], context):
            sound, places = count - len(last) + in_step, itertools.count()
            with contextlib.closing(context.stored.answers.begin()) as pending:
                log.each(keep)
            context.on_answers()
        else:
            remarks.append(
                f"The command may have skipped or added a line, so {text.counted(count, 'answer')} "
                f"had to be {context.set_aside(None, log.each)}\n{IMPORT_ADVICE}"
            )
    log.discard()
    return remarks


def _in_step(pairs: Sequence[Pair], context: LineContext) -> int:
    """How many of them are shown to be in their places."""

    def ask(question: bytes) -> bytes:
        return ask_alone(context, question)

    chosen, places = _places_to_check(pairs), AnswerPositions([answer for _, answer in pairs])
    if not chosen or context.command.spare_lines < len(chosen):
        return 0
    if not all(at in places.of(ask(pairs[at][0])) for at in chosen):
        return 0
    sound = min(chosen) + 1
    return (
        sound if context.order.holds_for(pairs[:sound][-MOST_HELD:], ask, is_counted=False) else 0
    )


def _places_to_check(pairs: Sequence[Pair]) -> list[int]:
    """A few places, of which any shift would give at least one another answer. None may do."""
    answers = [answer for _, answer in pairs]

    def ruled_out_by(at: int) -> set[int]:
        near = answers[max(0, at - _LONGEST_SHIFT) : at + 1]
        # What would stand past the end is unknown, but answers that all differ go on doing so.
        beyond = {answers[at]} if len({*near}) < len(near) else set()
        others = {by: {*answers[at + by : at + by + 1]} or beyond for by in shifts if at + by >= 0}
        return {by for by in shifts if answers[at] not in others.get(by, ())}

    shifts = {*range(-_LONGEST_SHIFT, _LONGEST_SHIFT + 1)} - {0}
    records = [at for at, (question, _) in enumerate(pairs) if not question.startswith(b"\n")]
    chosen: list[int] = []
    while records and shifts and len(chosen) < _MOST_ASKED:
        chosen.append(max(records, key=lambda at: (len(ruled_out_by(at)), at)))
        shifts -= ruled_out_by(chosen[-1])
    return [] if shifts else chosen
