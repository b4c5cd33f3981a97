"""Pipes all the input through one process, and prints its output as it comes. Nothing is stored."""

from collections.abc import Callable, Sequence
from typing import IO

from refold import text
from refold.errors import RefoldError
from refold.jobs.map.invocation import Invocation
from refold.jobs.map.records import Input, Records
from refold.report.counts import Counts
from refold.report.progress import Progress
from refold.run.output import Sink, write_all


def pipe_through(
    command: Invocation, inputs: Sequence[Input], records: Records, sink: Sink, progress: Progress
) -> Counts:
    """`records` are those of the `inputs`."""
    fed = 0

    def idle(has_come: Callable[[], bool]) -> None:
        while not has_come():
            if started.process.poll() is not None:
                raise BrokenPipeError

    def feed(pipe: IO[bytes]) -> None:
        nonlocal fed
        write_all(pipe, records.head.header)
        is_open = False
        for block in records.blocks(idle=idle):
            # A last line gets an end only where another file follows.
            write_all(pipe, b"\n" * is_open)
            is_open = block.offset + len(block.data) > inputs[block.input].size
            fed += len(block.data) - is_open
            write_all(pipe, block.data[:-1] if is_open else block.data)
            progress.advance(len(block.data))

    def collect(pipe: IO[bytes]) -> None:
        while block := pipe.read(1 << 16):
            sink.write(block)

    progress.begin(None if records.has_pipes else sum(one.size for one in inputs))
    with command.started() as started:
        status, _, seen = started.run(feed, collect)
    if command.has_failed(status):
        raise RefoldError(command.failure(status, text.some([one.path for one in inputs]), seen))
    # A command is free to stop reading, and none of the rest was reused.
    return Counts(tasks_run=1, computed_bytes=max(fed, sum(one.size for one in inputs)))
