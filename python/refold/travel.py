"""How a task that was made in this process comes to run on a cluster's worker.

It is pickled. An object that belongs to its process, such as a cache or a connection, has a method
`on_worker`, which gives a recipe for its counterpart there, in the form of `__reduce__`. It may
also have a `home`, bytes that it shares with what should run on the same worker, and a `weight`,
the bytes of input that it stands for. So a front end's task is the same code in both places.
"""

import copyreg
import functools
import os
from collections.abc import Callable, Hashable, Mapping
from typing import Any, Generic, NamedTuple, TypeVar

T = TypeVar("T")

Recipe = tuple[Any, ...]


class Site:
    """The process in which a worker runs one run's tasks, one at a time.

    Its folder, its `sys.path` and its environment are the client's.
    """

    def __init__(self, worker: str, cache: Any, own_environment: Mapping[str, str]) -> None:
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
        self.at_close: list[Callable[[], object]] = []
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
site: Site | None = None


def here() -> Site:
    assert site
    return site


def only(value: object, *names: str, **others: object) -> Recipe:
    """A copy with just these attributes, which are all that its tasks use."""
    state = {name: getattr(value, name) for name in names} | others
    return copyreg.__newobj__, (type(value),), state  # type: ignore[attr-defined]


def once(value: object, make: Callable[..., object], *arguments: object) -> Recipe:
    """What `make` gives, the first time that `value` comes to a site."""
    return resident, (vars(value).setdefault("_token", os.urandom(8)), make, *arguments)


def resident(key: Hashable, make: Callable[..., T], *arguments: object) -> T:
    if key not in (residents := here().residents):
        residents[key] = make(*arguments)
    found: T = residents[key]
    return found


class Shared(Generic[T]):
    """A value that many tasks have. It is pickled once, and each site keeps one copy."""

    def __init__(self, value: T) -> None:
        self.value = value
        self.token = os.urandom(8)
        self.cargo: Cargo | None = None

    def task(self, method: str, *arguments: object) -> Callable[[], Any]:
        return functools.partial(self._call, method, *arguments)

    def _call(self, method: str, *arguments: object) -> Any:
        return getattr(self.value, method)(*arguments)


class Cargo:
    """Bytes that go to the cluster once, if they are many, and then from worker to worker."""

    def __init__(self, data: bytes | os.PathLike[str]) -> None:
        self.data = data

    def read(self) -> bytes:
        if isinstance(self.data, bytes):
            return self.data
        with open(self.data, "rb") as file:
            return file.read()


class Callback(NamedTuple):
    """On a worker it only notes its calls. The client makes them before it takes any result."""

    function: Callable[..., None]


def without_init(kind: type[Exception], args: tuple[object, ...]) -> Exception:
    """Pickle calls an exception's class with its `args`, which its `__init__` may not take."""
    return kind.__new__(kind, *args)
