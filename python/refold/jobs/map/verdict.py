"""Which of a process's answers stand, once it has ended.

A wrong count withdraws them all. After a failure they stand, but for those that may have shifted:
a process that fails may also have skipped a line, as jq does.
"""

import dataclasses
import functools
from collections.abc import Sequence

from refold import text
from refold.cache.answers import Pending
from refold.errors import RefoldError, WithdrawnError
from refold.identity.accesses import Access
from refold.jobs.map.pairing import Pairing, Question
from refold.jobs.map.site import ONE_FOR_ONE, Site


@dataclasses.dataclass
class Tally:
    """Each number counts lines from the start of the process."""

    sent: int = 0
    read: int = 0
    # The answers that it had given when it was last level, and those no longer pending.
    level: int = 0
    settled: int = 0
    # Whether it was level at the first comparison, and at how many in a row it has been behind.
    keeps_step: bool | None = None
    behind: int = 0
    has_seen_end: bool = False
    # What it had answered last when it fell behind.
    last_in_step: Question | None = None

    def compare(self, pairing: Pairing) -> None:
        is_level = not pairing.in_flight
        self.keeps_step = is_level if self.keeps_step is None else self.keeps_step
        self.behind = 0 if is_level else self.behind + 1
        if is_level and pairing.last:
            self.level, self.last_in_step = pairing.answered, pairing.last[0]


def judge(
    site: Site,
    status: int,
    seen: Sequence[Access] | None,
    pairing: Pairing,
    tally: Tally,
    pending: Pending,
) -> None:
    has_failed, report = site.command.has_failed(status), site.command.attempt.report
    if pairing.fault or pairing.surplus or (pairing.in_flight and not has_failed):
        site.command.identity.note_failure(seen)
        saved = site.set_aside(pairing, pending.each)
        pending.cut(0)
        raise WithdrawnError(
            f"{pairing.fault or _miscount(pairing, tally)}\nIts answers are {saved}"
        )

    site.keeping.note(seen, pending, is_final=True)
    if not pending.is_kept and pending.count:
        report.warn(f"a process's answers are {site.set_aside(pairing, pending.each)}")
    if not has_failed:
        return
    culprit, remark = _cut_back(site, status, pairing, tally, pending)
    if not site.killing.is_set():
        subject = culprit.describe() if culprit else "no line"
        raise RefoldError(f"{site.command.failure(status, subject)}\n{remark}".rstrip())
    if "withdrawn" in remark:
        report.warn(remark)


def _miscount(pairing: Pairing, tally: Tally) -> str:
    gave = text.counted(pairing.answered + len(pairing.surplus), "line")
    message = f"the command got {text.counted(tally.sent, 'line')} and gave {gave}"
    if tally.keeps_step and tally.last_in_step:
        message += f".\nThe count was right up to {tally.last_in_step.describe()}"
    return f"{message}\n{ONE_FOR_ONE}"


def _cut_back(
    site: Site, status: int, pairing: Pairing, tally: Tally, pending: Pending
) -> tuple[Question | None, str]:
    """Drop what a failure puts in doubt. Gives the line in flight, and what to say of the rest."""
    culprit = pairing.in_flight[0] if pairing.in_flight else None
    if not (pairing.last and pending.count and pending.is_kept):
        return culprit, ""
    (question, answer), sound = pairing.last, pending.count
    level = tally.level - tally.settled
    if tally.keeps_step and tally.behind:
        sound = level
    elif (status > 0 or tally.keeps_step) and sound > level and pairing.answered >= tally.read:
        pending.cut(sound - 1)
        return question, f"Its last words, {text.excerpt(answer)}, are not kept as an answer."
    elif status > 0 and sound > level and tally.has_seen_end:
        sound = max(level, _confirmed(site, pending, len(pairing.in_flight)))
    if sound == pending.count:
        last = f"{text.excerpt(answer)}, for line {question.line}"
        return culprit, f"Its answers up to there are kept. The last was {last}."
    doubtful = text.counted(pending.count - sound, "answer")
    saved = site.set_aside(pairing, functools.partial(pending.each, first=sound))
    pending.cut(sound)
    return culprit, (
        f"The command may have skipped a line, so its last {doubtful} had to be {saved}\n"
        "If it did not, `refold keys import FILE --key NAME` keeps them under a key."
    )


def _confirmed(site: Site, pending: Pending, owed: int) -> int:
    """How many answers one more question shows to be in their places.

    Had lines been skipped, a question's true answer would stand up to `owed` places above its
    own. So the question is the last whose answer is unlike all of those.
    """
    places: dict[int, int] = {}
    count, chosen = 0, (0, b"", b"")

    def visit(question: bytes, answer: bytes) -> None:
        nonlocal count, chosen
        count += 1
        if count - places.get(hash(answer), -owed) > owed and not question.startswith(b"\n"):
            chosen = count, question, answer
        places[hash(answer)] = count

    pending.each(visit)
    sound, question, answer = chosen
    if not sound:
        return 0
    site.on_sent([Question(question, "", 0)])
    status, output, _ = site.command.run(site.header + question + b"\n", is_silent=True)
    is_same = (b"\n" + output.removesuffix(b"\n")).endswith(b"\n" + answer)
    return sound if output and is_same and not site.command.has_failed(status) else 0
