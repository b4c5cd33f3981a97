"""A job's commands and their identities: all that is needed to tell whether anything changed."""

import os

from refold.cache.scratch import Scratch
from refold.identity.identities import Identities
from refold.identity.traced import TracedIdentity
from refold.jobs.stream.settings import Argv, StreamSettings
from refold.run.workplace import Workplace
from refold.watch.watchlist import Watchlist


class PreparedJob:
    """A job whose commands have been found, and have their identities."""

    def __init__(
        self, settings: StreamSettings, identities: Identities, watched: Watchlist, scratch: Scratch
    ) -> None:
        self.settings, self.tracing = settings, identities.tracing
        self._identities, self._watched = identities, watched
        surroundings, side = settings.surroundings, settings.map
        for _, path in surroundings.shipped:
            watched.add_file(path)
        self.workplace = Workplace(surroundings.shipped, scratch.new_path())
        # By role, the arguments to start.
        self.argv: dict[str, Argv] = {}

        self.map_identity = self._identity({"mapper": side.mapper, "combiner": side.combiner}, side)
        self.identities = [self.map_identity]
        if reducer := settings.reduce.reducer:
            # Its input is named by content, so it needs no more of the map side than key order.
            given = (settings.reduce, side.comparator)
            self.identities.append(self._identity({"reducer": reducer}, given))

    def bring_back(self) -> None:
        """Called after the last command has ended."""
        if made := self.workplace.bring_back():
            self.map_identity.written.update(made)
            self.map_identity.save()

    def _identity(self, given: dict[str, Argv | None], side: object) -> TracedIdentity:
        surroundings = self.settings.surroundings
        search_path = dict(surroundings.variables).get("PATH", os.environ.get("PATH", os.defpath))
        named = []
        for role, argv in given.items():
            if argv:
                self._watched.add_file(argv[0])
                self.argv[role], program = self.workplace.resolve(role, argv, search_path)
                named.append((program, *argv[1:]))
        shipped = [path for _, path in surroundings.shipped]
        role = " or ".join(role for role, argv in given.items() if argv)
        return self._identities.identity(role, named, (side, surroundings), shipped)
