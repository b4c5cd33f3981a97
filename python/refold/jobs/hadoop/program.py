"""One run of a driver: its JVM, and the jobs that it hands over."""

import collections
import contextlib
import fcntl
import os
import shutil
import subprocess
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from typing import IO, Any, NamedTuple

from refold.cache.keys import key_of
from refold.cache.scratch import Scratch
from refold.cache.stamp import Stamp
from refold.errors import RefoldError, ScriptExitError
from refold.jobs.hadoop import wire
from refold.jobs.hadoop.action import INPUTS, HadoopJob, JobCall
from refold.jobs.hadoop.installation import Installation, options_in
from refold.jobs.hadoop.library import library_for, require_pig
from refold.jobs.hadoop.prepared import HadoopSession
from refold.jobs.hadoop.submission import Submission
from refold.process.launcher import ending
from refold.report.counters import Counters
from refold.run.action import FrontEnd
from refold.run.driver import Driver
from refold.run.run import Run


class DriverRequest(NamedTuple):
    """A `jar` or `pig`, with its arguments. `files` are the user's code among those."""

    kind: str
    arguments: Sequence[str]
    files: Sequence[str]
    # A name for the program, which stays the same when its arguments change.
    program: object
    parameters: Sequence[str] = ()

    @property
    def name(self) -> bytes:
        return key_of("hadoop", os.getcwd(), self.kind, self.arguments)


class _Start(FrontEnd["HadoopProgram", list[str]]):
    """A program's first action. Its answer is the command for the driver's JVM."""

    is_checked = False

    @staticmethod
    def name(request: "HadoopProgram") -> bytes:
        return request.request.name

    def forecast(self) -> list[str]:
        return self.compute()

    def compute(self) -> list[str]:
        session, options = self.request.session(self.run), self.request.jvm_options
        stamps = self.run.notes.last(INPUTS) or {}
        if any([*(Stamp.if_any(path) or ())] != stamp for path, stamp in stamps.items()):
            # There will be tasks, and a worker takes nearly as long to start as the driver does.
            session.pool.start_ahead()
        if self.request.request.kind == "pig":
            folder = self.run.closing.enter_context(_pig_temp_folder(self.run))
            options = [f"-Dpig.temp.dir={folder}", *options]
        return [*session.installation.command(session.library, *options), "refold.Main"]


class HadoopProgram:
    """A driver, and the sessions in which its jobs run."""

    def __init__(self, request: DriverRequest, driver: Driver) -> None:
        self.request, self._driver = request, driver
        self._installation = Installation.found(with_pig=request.kind == "pig")
        self.jvm_options = options_in("PIG_OPTS") if request.kind == "pig" else []
        self.jvm_options += options_in("HADOOP_OPTS", "HADOOP_CLIENT_OPTS")
        self._shapes: collections.Counter[object] = collections.Counter()
        self._has_failed = False

    def session(self, run: Run) -> HadoopSession:
        # A check has an empty cache, and need not compile refold's classes again.
        own, installation = run.original, self._installation
        library = own.session(library_for, lambda: library_for(installation, own.cache))
        return run.session(self, lambda: HadoopSession(installation, library, run))

    def run(self) -> None:
        """Raises unless the driver ends with status 0."""
        driver, request = self._driver, self.request
        for path in request.files:
            driver.watched.add_file(path)
        if request.kind == "pig":
            require_pig(self._installation)
        command = driver.perform(_Start, self, is_last=False)
        assert command
        with _started([*command], [request.kind, *request.arguments]) as (process, orders, replies):
            with contextlib.suppress(EOFError, BrokenPipeError):
                while self._serve_next(orders, replies):
                    pass
                driver.report.note("the driver stops at its first job; more may follow")
                return
            # If it was another pipe that broke, the driver is still waiting for its job.
            with contextlib.suppress(BrokenPipeError):
                orders.close()
            if status := process.wait():
                raise ScriptExitError(f"the driver {ending(status)}", status if status > 0 else 1)
        if not self._shapes:
            driver.report.explain("the driver has submitted no job")
        if not self._has_failed:
            driver.finish()

    def _serve_next(self, orders: IO[bytes], replies: IO[bytes]) -> bool:
        """Run the next job that the driver submits. Gives False in a dry run, which stops there."""
        job = Submission.of(wire.receive(replies), self.request.parameters)

        def order(message: Mapping[str, object]) -> Any:
            try:
                wire.send(message, orders)
                return wire.receive(replies)
            except (EOFError, BrokenPipeError):
                raise RefoldError("the driver has ended before its job") from None

        self._shapes[job.shape] += 1
        place, counters = (self.request.program, job.shape, self._shapes[job.shape]), Counters()
        call = JobCall(self.request.name, place, job, self.session, order, counters)
        has_failed = False
        try:
            if self._driver.perform(HadoopJob, call, is_last=False) is None:
                return False
        except RefoldError as error:
            self._has_failed = has_failed = True
            self._driver.report.progress.relay(f"refold: {job.name or 'a job'}: {error}\n".encode())
        wire.send({"do": "end", "failed": has_failed, "counters": counters}, orders)
        return True


@contextlib.contextmanager
def _started(
    command: Sequence[str], arguments: Sequence[str]
) -> Iterator[tuple["subprocess.Popen[bytes]", IO[bytes], IO[bytes]]]:
    """The driver has the user's own standard streams, two more pipes, and a folder for its jobs."""
    (its_input, orders), (replies, its_output) = os.pipe(), os.pipe()
    with contextlib.ExitStack() as stack:
        stack.callback((staging := Scratch(tempfile.gettempdir(), "refold-hadoop-")).close)
        stack.enter_context(contextlib.suppress(BrokenPipeError))
        pipes = stack.enter_context(open(orders, "wb")), stack.enter_context(open(replies, "rb"))
        ends = its_input, its_output
        try:
            argv = [*command, *(f"/dev/fd/{end}" for end in ends), staging.path, *arguments]
            process = stack.enter_context(subprocess.Popen(argv, pass_fds=ends))
        finally:
            for end in ends:
                os.close(end)
        stack.callback(process.terminate)
        yield process, *pipes


@contextlib.contextmanager
def _pig_temp_folder(run: Run) -> Iterator[str]:
    """An empty folder whose path is the same in each run of a job, unless another has it now.

    Pig writes the paths of its temporary files into its plans.
    """
    folder = os.path.join(run.cache.root, f"pig-{key_of('pig', os.getcwd()).hex()[:16]}")
    with open(f"{folder}.lock", "w") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except OSError:
            folder = run.cache.scratch.new_path()
        shutil.rmtree(folder, ignore_errors=True)
        os.mkdir(folder)
        try:
            yield folder
        finally:
            shutil.rmtree(folder, ignore_errors=True)
