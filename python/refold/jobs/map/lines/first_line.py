"""The first question goes to a process of its own, which then gets the end of its input.

So a banner or a trailer on standard output shows before it can shift any answer, at the cost of
one more start. With one line there is nothing else that a failure could lose.
"""

import contextlib

from refold import text
from refold.answers.log import Visit
from refold.errors import RefoldError
from refold.jobs.map.lines.context import MOST_SURPLUS, ONE_FOR_ONE, LineContext
from refold.jobs.map.lines.pairing import Pairing, Question, header_question, with_line_end


def ask_first(context: LineContext, question: Question | None) -> bool:
    """Keep the answers to `question` and to the header. Gives whether the output has a header."""
    asked = [question] if question else []
    status, output, seen = context.run(asked)
    # A process that was killed for a flood of lines has given a wrong count, and has not failed.
    is_flooded = output.count(b"\n") > MOST_SURPLUS
    if context.command.invocation.has_failed(status) and not is_flooded:
        subject = question.describe() if question else "the header"
        said = f"\nIt wrote {text.excerpt(output)}, which is not kept." if output else ""
        if status == 1 and context.command.request.command[0].endswith("grep"):
            said += f"\n{ONE_FOR_ONE}"
        raise RefoldError(context.command.invocation.failure(status, subject, seen) + said)

    header = [header_question(context.head)] if context.header else []
    pairing, questions, answers = _pair(context, [*header, *asked], output)
    has_header = bool(header) and not pairing.in_flight
    # One line may also be the header of a command that has dropped the record.
    if header and not has_header and not _is_header(context, output):
        pairing, questions, answers = _pair(context, asked, output)
    if pairing.surplus or pairing.in_flight or pairing.fault:

        def each(visit: Visit) -> None:
            for pair in zip(questions, answers, strict=True):
                visit(*pair)

        lines = output.splitlines()
        got = f"{'the header and ' * bool(header)}one line"
        shown = "".join(f"\n  {text.excerpt(line)}" for line in lines[:5])
        miscount = f"the command got {got} and gave {text.counted(len(lines), 'line')}{shown}"
        where = f"\nThat line was {question.describe()}" if question else ""
        problem = pairing.fault or f"{miscount}{where}\n{ONE_FOR_ONE}"
        context.command.identity.note_failure(seen)
        saved = f"\nIts output is {context.set_aside(pairing, each)}" if output else ""
        raise RefoldError(problem + saved)

    if header and not has_header:
        questions, answers = [header[0].text, *questions], [b"", *answers]
    with context.stored.errors():
        context.stored.note(seen, None, is_final=True)
        with contextlib.closing(context.stored.answers.begin()) as pending:
            pending.add(questions, answers)
    context.on_answers()
    return has_header


class UnansweredError(RefoldError):
    """The command failed on a line that was asked again."""


def ask_alone(context: LineContext, question: bytes) -> bytes:
    """Its answer from a process of its own, which is not kept."""
    asked = [Question(question, "", 0)]
    context.command.spare_lines -= 1
    context.command.lines_sent_again += 1
    status, output, _ = context.run(asked, is_silent=True)
    if context.command.invocation.has_failed(status):
        subject = f"a line that was asked again, as a check: {text.excerpt(question)}"
        raise UnansweredError(context.command.invocation.failure(status, subject))
    _, _, answers = _pair(context, [header_question(context.head), *asked], output)
    if not (context.header and len(answers) == 2):
        _, _, answers = _pair(context, asked, output)
    return answers[-1] if answers else b""


def _is_header(context: LineContext, output: bytes) -> bool:
    return bool(output) and context.command.run(context.header, is_silent=True).collected == output


def _pair(
    context: LineContext, asked: list[Question], output: bytes
) -> tuple[Pairing, list[bytes], list[bytes]]:
    pairing = Pairing(context.head.shape)
    pairing.in_flight += asked
    return pairing, *pairing.take(with_line_end(output))
