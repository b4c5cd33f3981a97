"""A job's commands and their identities: all that is needed to tell whether anything changed."""

import os

from refold.identity.command import Commands
from refold.identity.traced import TracedIdentity
from refold.jobs.stream.settings import Argv, Settings
from refold.jobs.stream.workplace import Workplace
from refold.options import Tracing
from refold.run.driver import Attempt


class Prepared:
    def __init__(
        self, settings: Settings, tracing: Tracing, own: tuple[str, ...], attempt: Attempt
    ) -> None:
        self.settings = settings
        self.attempt = attempt
        surroundings, side = settings.surroundings, settings.map
        for _, path in surroundings.shipped:
            attempt.report.watched.add_file(path)
        self.workplace = Workplace(surroundings.shipped, attempt.cache.scratch.new_path())
        self.commands = Commands(tracing, own, attempt)
        self.traced = self.commands.traced
        # By role, the arguments to start.
        self.argv: dict[str, Argv] = {}

        self.map_identity = self._identity({"mapper": side.mapper, "combiner": side.combiner}, side)
        self.identities = [self.map_identity]
        if reducer := settings.reduce.reducer:
            # Its input is named by content, so it needs no more of the map side than key order.
            given = (settings.reduce, side.comparator)
            self.identities.append(self._identity({"reducer": reducer}, given))

    def _identity(self, given: dict[str, Argv | None], side: object) -> TracedIdentity:
        surroundings = self.settings.surroundings
        search_path = dict(surroundings.variables).get("PATH", os.environ.get("PATH", os.defpath))
        named = []
        for role, argv in given.items():
            if argv:
                self.attempt.report.watched.add_file(argv[0])
                self.argv[role], program = self.workplace.resolve(role, argv, search_path)
                named.append((program, *argv[1:]))
        shipped = [path for _, path in surroundings.shipped]
        role = " or ".join(role for role, argv in given.items() if argv)
        return self.commands.identity(role, named, (side, surroundings), shipped)
