"""A site: the process in which a worker runs one run's tasks, one at a time.

Its folder, its `sys.path` and its environment are the client's.
"""

import contextlib
from collections.abc import Callable, Hashable, Mapping
from typing import Any, TypeVar

from refold.cache.store import Cache

T = TypeVar("T")


class Site:
    """What the tasks in one site share."""

    def __init__(self, worker: str, cache: Cache, own_environment: Mapping[str, str]) -> None:
        self.worker, self.cache, self.own_environment = worker, cache, own_environment
        # For the files that the client has shipped.
        self.temporary = ""
        # The path of each such copy, with the client's path.
        self.stand_ins: dict[str, str] = {}
        # Whether the client's folder is not here, and the working folder stands in for it.
        self.lacks_folder = False
        self.residents: dict[Hashable, Any] = {}
        # What may be done for a task while the one before it runs.
        self.ahead: list[Callable[[], None]] = []
        self.at_reply: list[Callable[[], None]] = []
        self.closing = contextlib.ExitStack()
        self._paths: dict[Hashable, str] = {}
        self._used: set[Hashable] = set()

    def path_for(self, key: Hashable) -> str:
        """For a file that lasts for as long as each batch of tasks asks for it."""
        self._used.add(key)
        return self._paths.setdefault(key, self.cache.scratch.new_path())

    def unused_paths(self) -> list[str]:
        unused, self._used = self._paths.keys() - self._used, set()
        return [self._paths.pop(key) for key in unused]


# None in any other process.
current: Site | None = None


def here() -> Site:
    assert current
    return current


def resident(key: Hashable, make: Callable[..., T], *arguments: object) -> T:
    """What `make` gave, the first time that `key` came to this site."""
    if key not in (residents := here().residents):
        residents[key] = make(*arguments)
    found: T = residents[key]
    return found
