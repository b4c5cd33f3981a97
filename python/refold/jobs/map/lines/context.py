"""What the processes of one run of `--each-line` share."""

import threading
from collections.abc import Callable, Sequence
from typing import NamedTuple

from refold.answers import exchange
from refold.answers.log import Visit
from refold.inputs.head import Head
from refold.jobs.map.cached_answers import CachedAnswers
from refold.jobs.map.command import Command
from refold.jobs.map.lines.order import OrderCheck
from refold.jobs.map.lines.pairing import Pairing, Question
from refold.process.launcher import Ended
from refold.report.report import Report

ONE_FOR_ONE = (
    "With --each-line, --key or --field, each line in must give exactly one line out.\n"
    "Messages belong on standard error, and a filter such as grep runs without those options."
)
# It follows a sentence on answers that were withdrawn, since the command may have skipped a line.
IMPORT_ADVICE = "If it did not, `refold keys import FILE --key NAME` keeps them under a key."
# A process that gets all its input at once is killed after so many lines too many.
MOST_SURPLUS = 10_000


class LineContext(NamedTuple):
    """What the processes of one run share."""

    command: Command
    stored: CachedAnswers
    head: Head
    order: OrderCheck
    report: Report
    is_refresh: bool
    # Called with the questions that are about to be written, and when answers have been added.
    on_sent: Callable[[Sequence[Question]], None]
    on_answers: Callable[[], None]
    # Set when refold itself kills the processes.
    killing: threading.Event

    @property
    def header(self) -> bytes:
        """What each process gets first."""
        return b"" if self.command.request.field else self.head.header

    def run(self, questions: Sequence[Question], is_silent: bool = False) -> Ended[bytes]:
        """Give one process the header and these questions, and then the end of its input."""
        self.on_sent(questions)
        given = self.header + b"".join(question.text + b"\n" for question in questions)
        return self.command.run(given, is_silent, given.count(b"\n") + MOST_SURPLUS)

    def set_aside(self, pairing: Pairing | None, each: Callable[[Visit], None]) -> str:
        """Save answers that are not kept. Gives the end of a sentence that says where."""
        rest: list[tuple[bytes | None, bytes | None]] = []
        if pairing:
            rest += [(question.text, None) for question in pairing.in_flight]
            rest += [(None, line) for line in pairing.surplus]
        try:
            return f"withdrawn, and saved in {exchange.set_aside(self.stored.keyed, each, rest)}"
        except OSError as error:
            return f"withdrawn, and could not be saved: {error}"
