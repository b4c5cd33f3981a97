"""Which of a process's answers stand, once it has ended.

A wrong count or order withdraws them all. After a failure they stand, but for those that may have
shifted: a process that fails may also have skipped a line, as jq does.
"""

import dataclasses
import functools
from collections.abc import Sequence
from typing import NoReturn

from refold import text
from refold.errors import RefoldError, WithdrawnError
from refold.jobs.map.lines import unchecked
from refold.jobs.map.lines.context import IMPORT_ADVICE, ONE_FOR_ONE, LineContext
from refold.jobs.map.lines.first_line import ask_alone
from refold.jobs.map.lines.order import OUT_OF_ORDER
from refold.jobs.map.lines.pairing import Pairing, Question
from refold.jobs.map.lines.received import Received
from refold.process.access import Access

_LEFT_UNCHECKED = (
    "the command was stopped before its answers could be counted. They are kept as unchecked, and "
    "the next run asks one of their lines again before it uses them."
)


@dataclasses.dataclass
class Tally:
    """The counts of one process. Each number counts lines from the start of the process."""

    sent: int = 0
    read: int = 0
    # The answers that it had given when it was last level, and those no longer pending.
    level: int = 0
    settled: int = 0
    # Whether it was level at the first comparison, and at how many in a row it has been behind.
    keeps_step: bool | None = None
    behind: int = 0
    # What it had answered last when it fell behind.
    last_in_step: Question | None = None

    def compare(self, pairing: Pairing) -> None:
        is_level = not pairing.in_flight
        self.keeps_step = is_level if self.keeps_step is None else self.keeps_step
        self.behind = 0 if is_level else self.behind + 1
        if is_level and pairing.last:
            self.level, self.last_in_step = pairing.answered, pairing.last[0]


def judge(
    context: LineContext,
    status: int,
    seen: Sequence[Access] | None,
    pairing: Pairing,
    tally: Tally,
    received: Received,
) -> None:
    has_failed, report = context.command.invocation.has_failed(status), context.report
    if pairing.fault or pairing.surplus or (pairing.in_flight and not has_failed):
        context.command.identity.note_failure(seen)
        _withdraw(context, pairing, received, pairing.fault or _miscount(pairing, tally))

    context.stored.note(seen, received.pending, is_final=True)
    if not (has_failed or _is_in_order(context, received)):
        _withdraw(context, pairing, received, OUT_OF_ORDER)
    if not received.pending.is_kept and received.count:
        report.warn(f"a process's answers are {context.set_aside(pairing, received.each)}")
    if not has_failed:
        received.release()
        return
    culprit, remarks = _cut_back(context, status, pairing, tally, received)
    if not context.killing.is_set():
        subject = culprit.describe() if culprit else "no line"
        raise RefoldError(
            "\n".join([context.command.invocation.failure(status, subject), *remarks])
        )
    for remark in remarks:
        report.warn(remark)


def _is_in_order(context: LineContext, received: Received) -> bool:
    ask = functools.partial(ask_alone, context)
    if received.held:
        return context.order.holds_for(received.held_pairs(), ask, is_counted=True)
    if received.had_several:
        return context.order.holds_at_length(received.count, received.last_pairs, ask)
    return True


def _withdraw(context: LineContext, pairing: Pairing, received: Received, problem: str) -> NoReturn:
    saved = context.set_aside(pairing, received.each)
    received.cut(0)
    raise WithdrawnError(f"{problem}\nIts answers are {saved}")


def _miscount(pairing: Pairing, tally: Tally) -> str:
    gave = text.counted(pairing.answered + len(pairing.surplus), "line")
    message = f"the command got {text.counted(tally.sent, 'line')} and gave {gave}"
    if tally.keeps_step and tally.last_in_step:
        message += f".\nThe count was right up to {tally.last_in_step.describe()}"
    return f"{message}\n{ONE_FOR_ONE}"


def _cut_back(
    context: LineContext, status: int, pairing: Pairing, tally: Tally, received: Received
) -> tuple[Question | None, list[str]]:
    """Drop what a failure puts in doubt. Gives the line in flight, and what to say of the rest.

    Of a command that refold has stopped, it tells only of answers that no longer serve.
    """
    is_stopped = context.killing.is_set()
    culprit = pairing.in_flight[0] if pairing.in_flight else None
    if not (pairing.last and received.count and received.pending.is_kept):
        return culprit, []
    (question, answer), level, remarks = pairing.last, tally.level - tally.settled, []
    if tally.keeps_step and tally.behind:
        if received.count > level:
            remarks.append(_withdrawn_from(level, context, pairing, received))
    elif (
        (status > 0 or tally.keeps_step)
        and received.count > level
        and pairing.answered >= tally.read
    ):
        received.cut(received.count - 1)
        culprit = question
        if not is_stopped:
            remarks.append(f"Its last words, {text.excerpt(answer)}, are not kept as an answer.")
    if tally.keeps_step and not (received.held and received.held.count):
        received.release()
    else:
        received.set_apart()
        remarks += [_LEFT_UNCHECKED] if is_stopped else unchecked.recover(context)
    if not (remarks or is_stopped):
        last = f"{text.excerpt(answer)}, for line {question.line}"
        remarks.append(f"Its answers up to there are kept. The last was {last}.")
    return culprit, remarks


def _withdrawn_from(sound: int, context: LineContext, pairing: Pairing, received: Received) -> str:
    doubtful = text.counted(received.count - sound, "answer")
    saved = context.set_aside(pairing, functools.partial(received.each, first=sound))
    received.cut(sound)
    return (
        f"The command may have skipped a line, so its last {doubtful} had to be {saved}\n"
        + IMPORT_ADVICE
    )
