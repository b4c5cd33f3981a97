"""A traced process that stays for many tasks, and the log of the files that it has used."""

import contextlib
import io
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from refold import _core
from refold.errors import RefoldError
from refold.process.access import Access
from refold.process.launcher import Launcher, ending, resize

STANDARD_ERROR = 2
SYSTEM_FOLDERS = "/usr/", "/lib", "/etc/"


class Resident:
    """A worker that takes `requests` on its standard input, and gives `replies` on its output."""

    def __init__(
        self,
        launcher: Launcher,
        argv: Sequence[str],
        variables: Mapping[str, str],
        folder: str | None,
        stderr: int,
    ) -> None:
        try:
            self._started = launcher.start(argv, variables, folder, stderr)
        except OSError as error:
            raise RefoldError(f"cannot start {argv[0]}: {error.strerror}") from None
        requests, replies = self._started.pipes()
        resize(requests, _core.PIPE_SIZE)
        self._requests: Any = io.BufferedWriter(requests)
        self._replies: Any = io.BufferedReader(replies)
        # All that it has used and that counts. None once something has gone unseen.
        self.log: list[Access] | None = []
        self._told: dict[bytes, int] = {}

    def recent(self) -> Sequence[Access] | None:
        """What it has touched since the last call of this."""
        return self._started.accesses(only_recent=True)

    def add_to_log(self, seen: Iterable[Access] | None) -> None:
        if seen is None or self.log is None:
            self.log = None
        else:
            self.log += seen

    def news_for(self, identity: bytes) -> Sequence[Access] | None:
        """It may open a file in one task and use it in the next, so each identity hears of all."""
        if self.log is None:
            return None
        start, self._told[identity] = self._told.get(identity, 0), len(self.log)
        return self.log[start:]

    def _ending(self) -> str:
        """How it has ended, once its pipes have broken."""
        return ending(self._started.process.wait())

    def close(self) -> None:
        with contextlib.suppress(OSError), self._started.process as process:
            process.kill()
            self._replies.close()
            self._requests.close()
