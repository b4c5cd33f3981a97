"""The identity of commands: their arguments, the environment, and the files that they use."""

import os
from collections.abc import Callable, Collection, Iterable, Sequence

from refold import text
from refold.cache.store import Cache
from refold.errors import UsageError
from refold.identity import environment
from refold.identity.files import Aspect, FileStates
from refold.identity.traced import TracedIdentity
from refold.options import Tracing
from refold.process.launcher import obstacle_to_tracing
from refold.report.report import Report
from refold.watch.watchlist import Watchlist


class Identities:
    """The maker of one run's identities. `own` are the real paths of its outputs.

    With a reason for `no_reuse`, all are new. `withhold` is for tasks that run elsewhere.
    """

    def __init__(
        self,
        tracing: Tracing,
        own: Collection[str],
        cache: Cache,
        report: Report,
        watched: Watchlist,
        no_reuse: str | None,
        withhold: environment.Withhold | None,
    ) -> None:
        for path in tracing.depends:
            if not os.path.exists(path):
                raise UsageError(f"--depends {path} does not exist")
        if not tracing.no_trace and (obstacle := obstacle_to_tracing()):
            tracing = tracing._replace(no_trace=True)
            report.warn(
                f"cannot trace which files the job reads ({obstacle}), so only those named in its "
                "arguments or with --depends count"
            )
        # As it is in force.
        self.tracing = tracing
        self.no_reuse, self._withhold = no_reuse, withhold
        self._cache, self._report, self._watched = cache, report, watched
        self.files = FileStates(cache, own, watched)
        self._identities: list[TracedIdentity] = []
        self._environment = environment.Environment(tracing)

    def identity(
        self,
        role: str,
        argvs: Sequence[Sequence[str]],
        settings: object,
        shipped: Sequence[str],
        variables: Iterable[str] = (),
        values: Callable[[str], str] | None = None,
    ) -> TracedIdentity:
        """One identity for commands that work together. `settings` is all else that they see, and
        `variables` are names that their code is known to hold. `values` gives the state of each
        named value that they may turn out to read."""
        portable = self.files.portable
        depends = [portable(path) for path in self.tracing.depends]
        declared = [(Aspect.TREE, path) for path in depends]
        words = (f"'{word}" for argv in argvs for word in argv[1:])
        names = {*variables, *environment.named_in(os.fsencode(" ".join(words)))}
        declared += [(Aspect.VARIABLE, name) for name in self._environment.volatile_among(names)]
        if self.tracing.no_trace:
            declared += [(Aspect.FILE, path) for argv in argvs for path in self.named(argv)]
            declared += [(Aspect.TREE, portable(path)) for path in shipped]
        # The program was looked up, and is known by its content wherever the project stands.
        spelt = [[portable(argv[0]), *argv[1:]] for argv in argvs]
        ignored = [os.path.abspath(path) for path in self.tracing.ignore_path]
        description = (
            role,
            spelt,
            settings,
            depends,
            self.tracing.no_trace,
            *map(portable, ignored),
        )
        paths = [*(w for argv in argvs for w in self.named(argv)), *map(portable, shipped)]
        scripts = [*filter(self.files.is_users, paths)]
        seen = self._environment
        if self._withhold:
            seen = seen.as_sent(names, settings, scripts, self._withhold)
        files = self.files.with_values(values) if values else self.files
        identity = TracedIdentity(
            role, description, seen, declared, ignored, files, self._cache, self.no_reuse
        )
        self._identities.append(identity)
        return identity

    def named(self, argv: Sequence[str]) -> list[str]:
        """The portable paths that arguments may name."""
        words = [*argv, *(word.partition("=")[2] for word in argv)]
        return [self.files.portable(word) for word in words if word]

    def conclude(self) -> None:
        """Tell the user what the code turned out to do."""
        if not all(one.is_reusable for one in self._identities):
            self._report.forgo_reuse()
        if written := {path for one in self._identities for path in one.written}:
            self._watched.ignore(written)
            self._report.warn(
                f"the job wrote {text.some(sorted(written))}. "
                "What is reused writes there again only if that is gone."
            )
