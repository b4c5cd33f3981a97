"""`refold map --each-line`: prints each record's stored answer, and has the missing ones asked."""

from collections.abc import Sequence

from refold import _core, text
from refold.errors import ReaderGoneError, RefoldError, WithdrawnError
from refold.jobs.map import advice
from refold.jobs.map.cached_answers import Pace
from refold.jobs.map.command import Command
from refold.jobs.map.keyed_answers import open_answers
from refold.jobs.map.lines.dispatcher import LineDispatcher, new_questions
from refold.jobs.map.lines.pairing import header_question
from refold.jobs.map.records import Block, Input, Records
from refold.report.counts import Counts, Forecast
from refold.run.output import Sink
from refold.run.run import Run

# An answer that was just stored can be missing only through damage or a collision of hashes.
_MOST_ROUNDS = 4


class EachLine:
    """The command over its input, with one stored answer for each record."""

    def __init__(self, command: Command, inputs: Sequence[Input], run: Run) -> None:
        self._command, self._request, self._run = command, command.request, run
        options, self._report = run.options, run.report
        self._workers = run.executor.workers
        self._records = Records(inputs, self._request, options.complete_lines)
        self._has_own_header = not self._request.field and bool(self._records.head.header)
        header = self._records.head.header if self._has_own_header else b""
        self._stored_answers = open_answers(command, header, run)
        self._lines = 0
        self._dispatcher: LineDispatcher | None = None
        self._rounds = 0
        self._seconds, self._pace = 0.0, Pace()
        self._lacking, self._first_lacking, self._first_record = 0, "", b""

    def close(self) -> None:
        self._stored_answers.close()

    @property
    def _index(self) -> _core.AnswerIndex:
        return self._stored_answers.answers.index

    def probe(self) -> bool:
        """Each line may cost money, and the user has said that it stands alone."""
        return False

    def count_new(self) -> int:
        self._stored_answers.settle()
        return self._count_new()[0]

    def _count_new(self) -> tuple[int, int]:
        """The lines, and their bytes."""
        lines = size = total = 0
        for block in self._records.blocks():
            total = block.total
            for questions in new_questions(block, 0, self._stored_answers, []):
                lines += len(questions)
                size += sum(len(question.text) + 1 for question in questions)
        self._report.state(input_lines=total)
        self._index.forget_asked()
        if lines:
            self._explain()
        return lines, size

    def _explain(self) -> None:
        if self._request.retry_matching is not None:
            self._report.explain("--retry-matching was given")
        self._stored_answers.explain()

    def forecast(self) -> None:
        self._stored_answers.forecast()
        lines, size = self._count_new()
        seconds = self._stored_answers.pace.seconds_for(lines) if lines else 0.0
        self._report.foresee(Forecast(0, size, seconds and seconds / self._workers, lines))

    def write(self, sink: Sink) -> None:
        report, is_whole = self._report, False
        report.progress.begin(None if self._records.has_pipes else self._run.scanner.size)
        self._stored_answers.settle()
        try:
            self._print(sink)
            self._end_round()
            is_whole = self._request.limit is None
        except BaseException as error:
            failure = self._dispatcher and self._dispatcher.stop(isinstance(error, Exception))
            if isinstance(error, ReaderGoneError) and isinstance(failure, WithdrawnError):
                # What the reader got may have been wrong.
                raise failure from None
            raise
        finally:
            report.state(input_lines=self._lines)
            report.add(Counts(), self._dispatcher.computed if self._dispatcher else ())
            self._stored_answers.finish(self._pace, is_whole)
        self._conclude()

    def _print(self, sink: Sink) -> None:
        header = self._records.head.output_header
        if self._has_own_header:
            header = self._output_header()
        for block in self._records.blocks():
            if block.head.warning:
                self._report.warn_of_input(block.head.warning)
            start = 0
            while start < len(block.data):
                seen, was_over = self._dispatcher_state()
                with block.errors():
                    output, end, count, lacking, waits = self._index.render(
                        block.head.shape, block.from_(start), self._run.executor.here.workers
                    )
                self._note(block, count, lacking)
                if output:
                    sink.write(header + output if header else output)
                    header = b""
                self._report.progress.advance(end - start)
                start = end
                if waits:
                    self._await((block, start), seen, was_over)
        sink.write(header)

    def _output_header(self) -> bytes:
        question = header_question(self._records.head).text
        while True:
            seen, was_over = self._dispatcher_state()
            if (answer := self._index.get(question)) is not None:
                return answer + b"\n" if answer else b""
            self._await(None, seen, was_over)

    def _dispatcher_state(self) -> tuple[int, bool]:
        """Taken before a look-up, so that an answer just after it is not slept through."""
        return (
            (self._dispatcher.progress, self._dispatcher.is_over) if self._dispatcher else (0, True)
        )

    def _await(self, at: tuple[Block, int] | None, seen: int, was_over: bool) -> None:
        if was_over:
            self._end_round()
            self._rounds += 1
            if self._rounds > _MOST_ROUNDS:
                raise self._stored_answers.missing()
            self._explain()
            self._index.forget_asked()
            self._dispatcher = LineDispatcher(
                self._command, self._stored_answers, self._records, self._run, at
            )
        elif self._dispatcher:
            self._dispatcher.wait(seen)

    def _end_round(self) -> None:
        if self._dispatcher:
            self._dispatcher.finish()
            self._report.add(Counts(), self._dispatcher.computed)
            self._seconds, self._pace = self._dispatcher.seconds, self._dispatcher.pace()
            self._dispatcher = None

    def _note(self, block: Block, count: int, lacking: Sequence[int]) -> None:
        self._lines += count
        if lacking and not self._lacking:
            self._first_lacking = f"{block.path}, line {block.line_at(lacking[0])}"
            self._first_record = block.data[lacking[0] :].partition(b"\n")[0]
        self._lacking += len(lacking)

    def _conclude(self) -> None:
        report, request = self._report, self._request
        (distinct, _), sent = self._index.used(), self._command.sent_lines
        if self._lacking and not distinct:
            raise RefoldError(
                f"no record has a value in the field {request.field}. "
                f"{self._first_lacking} is {text.excerpt(self._first_record)}"
            )
        if self._lacking:
            report.warn_of_input(
                f"the field {request.field} is missing from {text.counted(self._lacking, 'record')}"
                f", the first at {self._first_lacking}. There {request.into} is null."
            )
        if new := sent - (again := self._command.lines_sent_again):
            report.explain(f"{text.counted(new, 'line')} had no stored answer")
        if again:
            report.explain(f"a check of the answers asked {text.counted(again, 'line')} again")
        seconds = self._stored_answers.pace.seconds_for(distinct) or 0.0
        report.add(Counts(seconds_from_scratch=seconds / self._workers))
        advice.suggest_key(request, self._seconds, sent, report)
