"""The user's command, for one run: its identity, its processes, and what it has been sent."""

import functools
import math
import os
import shutil
from collections.abc import Callable

from refold.engine.executor import Executor
from refold.identity.identities import Identities
from refold.jobs.map.invocation import Invocation, not_found
from refold.jobs.map.request import MapRequest
from refold.process.launcher import Ended, Launcher
from refold.serialize import Callback


class Command:
    """The user's command in one run. It can be started once it is prepared."""

    would_keep = (
        "--key NAME would keep them, as would --ignore-path for a file that does not matter."
    )

    def __init__(self, request: MapRequest, identities: Identities) -> None:
        self.request, self.identities = request, identities
        # False once it has run in a way that its identity does not cover.
        self.is_steady = True
        # How many lines `--max-new` allows beside the new ones.
        self.spare_lines = math.inf
        # Under `--each-line`, so far.
        self.sent_lines = self.lines_sent_again = self.starts = 0
        name, *arguments = request.command
        self._program = name if os.sep in name else shutil.which(name)
        # Under a key the answers may all be there, also on a machine that lacks the program.
        if not request.key and not (self._program and os.path.exists(self._program)):
            raise not_found(name)
        # A link is not followed: Python finds its environment by the path that it was started with.
        argv = [os.path.abspath(self._program or name), *arguments]
        self.identity = identities.identity("command", [argv], ("map", request.each_line), ())

    def prepare(self, executor: Executor, relay: Callable[[bytes], None]) -> None:
        launcher, self.executor = Launcher(self.identities.tracing), executor
        self.invocation = Invocation(
            self.request, self._program, self.identity, launcher, Callback(relay)
        )

    def kill(self) -> None:
        self.invocation.launcher.close()
        if self.executor.is_remote:
            self.executor.close()

    def run(
        self, given: bytes, is_silent: bool = False, most_lines: float = math.inf
    ) -> Ended[bytes]:
        """As `Invocation.run`, where the tasks run."""
        task = functools.partial(self.invocation.run, given, is_silent, most_lines)
        return self.executor.call(task)
