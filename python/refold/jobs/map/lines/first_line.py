"""The first question goes to a process of its own, which then gets the end of its input.

So a banner or a trailer on standard output shows before it can shift any answer, at the cost of
one more start. With one line there is nothing else that a failure could lose.
"""

import contextlib

from refold import text
from refold.answers.log import Visit
from refold.errors import RefoldError
from refold.jobs.map.lines.pairing import Pairing, Question, header_question
from refold.jobs.map.lines.shared import ONE_FOR_ONE, Site

MOST_SURPLUS = 10_000


def ask_first(site: Site, question: Question | None) -> bool:
    """Keep the answers to `question` and to the header. Gives whether the output has a header."""
    asked = [question] if question else []
    site.on_sent(asked)
    given = site.header + b"".join(question.text + b"\n" for question in asked)
    most = given.count(b"\n") + MOST_SURPLUS
    status, output, seen = site.command.run(given, most_lines=most)
    if site.command.invocation.has_failed(status) and output.count(b"\n") <= most:
        subject = question.describe() if question else "the header"
        said = f"\nIt wrote {text.excerpt(output)}, which is not kept." if output else ""
        if status == 1 and site.command.request.command[0].endswith("grep"):
            said += f"\n{ONE_FOR_ONE}"
        raise RefoldError(site.command.invocation.failure(status, subject, seen) + said)

    header = [header_question(site.head)] if site.header else []
    pairing, questions, answers = _pair(site, [*header, *asked], output)
    has_header = bool(header) and not pairing.in_flight
    # One line may also be the header of a command that has dropped the record.
    if header and not has_header and not _is_header(site, output):
        pairing, questions, answers = _pair(site, asked, output)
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
        site.command.identity.note_failure(seen)
        saved = f"\nIts output is {site.set_aside(pairing, each)}" if output else ""
        raise RefoldError(problem + saved)

    if header and not has_header:
        questions, answers = [header[0].text, *questions], [b"", *answers]
    with site.keeping.errors():
        site.keeping.note(seen, None, is_final=True)
        with contextlib.closing(site.keeping.answers.begin()) as pending:
            pending.add(questions, answers)
    site.on_answers()
    return has_header


class UnansweredError(RefoldError):
    """The command failed on a line that was asked again."""


def ask_alone(site: Site, question: bytes) -> bytes:
    """Its answer from a process of its own, which is not kept."""
    asked = [Question(question, "", 0)]
    site.on_sent(asked)
    site.command.spare_lines -= 1
    given = site.header + question + b"\n"
    status, output, _ = site.command.run(given, True, given.count(b"\n") + MOST_SURPLUS)
    if site.command.invocation.has_failed(status):
        subject = f"a line that was asked again, as a check: {text.excerpt(question)}"
        raise UnansweredError(site.command.invocation.failure(status, subject))
    _, _, answers = _pair(site, [header_question(site.head), *asked], output)
    if not (site.header and len(answers) == 2):
        _, _, answers = _pair(site, asked, output)
    return answers[-1] if answers else b""


def _is_header(site: Site, output: bytes) -> bool:
    return bool(output) and site.command.run(site.header, is_silent=True).collected == output


def _pair(
    site: Site, asked: list[Question], output: bytes
) -> tuple[Pairing, list[bytes], list[bytes]]:
    pairing = Pairing(site.head.shape)
    pairing.in_flight += asked
    ended = output if output.endswith(b"\n") or not output else output + b"\n"
    return pairing, *pairing.take(ended)
