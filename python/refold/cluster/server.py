"""The main program of a site, which runs the batches of tasks that its agent sends."""

import contextlib
import functools
import io
import os
import pickle
import select
import sys
import tempfile
import threading
import time
from collections import OrderedDict
from collections.abc import Callable, Sequence
from multiprocessing.connection import Connection
from typing import Any

from refold import machine
from refold.cache import store
from refold.cache.result import Result, Span
from refold.cache.scratch import Scratch
from refold.cache.store import Cache
from refold.cluster import secrets, site
from refold.cluster.messages import ClientContext, FetchRequest, Reply, TaskOutcome, WorkerInfo
from refold.cluster.worker_store import WorkerStore
from refold.errors import CacheError, InputChangedError, RefoldError, ResultLostError
from refold.serialize import Payload, PickledError, Shared

# A client that was killed never says that its run has ended.
_IDLE_SECONDS = 120
_SHARED_KEPT = 8
# A result gets a second copy if computing it takes this much longer than copying it would.
_COSTLY = 10
_COPY_SECONDS, _COPY_RATE = 0.0005, 100e6

_server: "_Server"


def serve() -> None:
    global _server
    machine.allow_open_files()
    os.set_inheritable(descriptor := int(sys.argv[1]), False)
    line, busy = Connection(descriptor), threading.Event()
    with contextlib.suppress(EOFError, ConnectionError), contextlib.ExitStack() as stack:
        folder, member, given = line.recv()
        try:
            _server = _Server(line, stack, folder, member, given)
        except (OSError, CacheError) as error:
            line.recv()
            line.send(Reply(member, fault=f"cannot use {folder}: {error}"))
            return
        threading.Thread(target=_die_with_agent, args=(descriptor, busy), daemon=True).start()
        while line.poll(_IDLE_SECONDS):
            tasks = line.recv()
            busy.set()
            reply = _server.run(tasks)
            busy.clear()
            line.send(reply)
    # A library's threads must not keep the agent waiting.
    os._exit(0)


def _die_with_agent(descriptor: int, busy: threading.Event) -> None:
    """The commands of a task die with this process. An idle one ends by itself, and tidies up."""
    (hang_up := select.poll()).register(descriptor, select.POLLHUP)
    hang_up.poll()
    busy.wait()
    os._exit(1)


class _Server:
    """A site's loop: it unpickles tasks, runs them, and keeps their results."""

    def __init__(
        self,
        line: Connection,
        stack: contextlib.ExitStack,
        folder: str,
        member: WorkerInfo,
        given: bytes,
    ) -> None:
        self._line, self._member, self._store = line, member, WorkerStore(folder)
        # It has the tasks' scratch folder, and the hashes of the files that they depend on.
        cache = stack.enter_context(contextlib.closing(Cache(folder, lambda _: None)))
        site.current = self._site = site.Site(member.name, cache, dict(os.environ))
        temporary = Scratch(os.path.realpath(tempfile.gettempdir()), "refold-site-")
        self._site.temporary = stack.enter_context(contextlib.closing(temporary)).path
        stack.enter_context(self._site.closing)
        self._settle_in(pickle.loads(given))
        self.calls: list[tuple[int, tuple[object, ...]]] = []
        self.shared: OrderedDict[bytes, Shared[Any]] = OrderedDict()
        # For the results that are named in what is being unpickled.
        self.arriving = _Inputs()
        # By name, local files with all of a result, and with some spans of one.
        self._whole: dict[bytes, str] = {}
        self._excerpts: dict[bytes, tuple[str, set[Span]]] = {}
        self._fetching = threading.Lock()

    def _settle_in(self, client: ClientContext) -> None:
        os.environ.clear()
        os.environ.update(secrets.site_environment(client.environment, self._site.own_environment))
        os.environ["TMPDIR"] = tempfile.gettempdir()
        time.tzset()
        try:
            os.chdir(client.folder)
        except OSError:
            # With the names in place, a task that wants one of those files is seen to.
            self._site.lacks_folder = True
            os.mkdir(folder := os.path.join(self._site.temporary, "folder"))
            os.chdir(folder)
            for name in client.names:
                os.symlink(os.path.join(client.folder, name), name)
        inside = os.path.join(client.folder, "")
        path = [os.path.abspath(f"{one}/".removeprefix(inside) or ".") for one in client.path]
        # Where the client's packages are not here, this process still needs its own.
        sys.path[:] = [*path, *(one for one in sys.path if one not in path and "-packages" in one)]

    def run(self, tasks: Sequence[bytes]) -> Reply:
        outcomes: list[TaskOutcome] = []
        fault, coming = None, self._load(tasks[0])
        for following in [*tasks[1:], None]:
            self._site.ahead = []
            task, coming = coming, self._load(following) if following else coming
            (ahead := threading.Thread(target=_prefetch, args=(self._site.ahead,))).start()
            start = time.perf_counter()
            try:
                value = task()
                seconds = time.perf_counter() - start
                outcomes.append(TaskOutcome(True, self._pickled(value, seconds), seconds))
            except (OSError, CacheError) as error:
                # Another worker may fare better. The user's own files have their own errors.
                fault = f"cannot use {self._store.folder}: {error}"
                break
            except BaseException as error:  # A panic in the core is no Exception.
                if os.path.isdir(self._site.cache.scratch.path):
                    outcomes.append(TaskOutcome(False, _pickled_error(error), 0.0))
                else:
                    fault = f"{self._store.folder} was removed"
                break
            finally:
                ahead.join()
        for tell in self._site.at_reply:
            tell()
        for path in self._site.unused_paths():
            with contextlib.suppress(FileNotFoundError):
                os.unlink(path)
        calls, self.calls = self.calls, []
        return Reply(self._member, outcomes, calls, fault=fault)

    def _load(self, data: bytes) -> Callable[[], object]:
        """A task that cannot be loaded fails in its turn."""
        try:
            task: Callable[[], object] = load(data)
        except Exception as error:
            return functools.partial(_raise, error)
        return task

    def _pickled(self, value: object, seconds: float) -> bytes:
        """Its results stay here, and the client gets their names."""

        def store_result(one: object) -> object:
            if not isinstance(one, Result):
                return None
            is_costly = seconds > _COSTLY * (_COPY_SECONDS + one.size / _COPY_RATE)
            self._store.add(path := one.path, one.digest, is_costly)
            self._whole.setdefault(one.digest, path)
            return one.digest, one.notes, one.size, is_costly

        pickler = type("Pickler", (pickle.Pickler,), {"persistent_id": staticmethod(store_result)})
        pickler(file := io.BytesIO(), protocol=5).dump(value)
        return file.getvalue()

    def path_of(self, name: bytes, spans: Sequence[Span] | None) -> str | None:
        path, present = self._excerpts.get(name, (None, set()))
        return self._whole.get(name) or (path if spans and present.issuperset(spans) else None)

    def fetch(self, wants: Sequence[FetchRequest]) -> None:
        scratch = self._site.cache.scratch
        with self._fetching:
            lacking: dict[object, FetchRequest] = {}
            for want in [want for want in wants if not self.path_of(want.name, want.spans)]:
                if want.spans is not None:
                    path, present = self._excerpts.setdefault(
                        want.name, (scratch.new_path(), set())
                    )
                    want = want._replace(spans=(*{*want.spans} - present,), path=path)
                lacking[want.name, want.spans] = want
            if not lacking:
                return
            self._line.send([*lacking.values()])
            for want, found in zip(lacking.values(), self._line.recv(), strict=True):
                if isinstance(found, str):
                    with contextlib.suppress(FileNotFoundError):
                        store.link(found, path := scratch.new_path())
                        self._whole[want.name] = path
                elif found:
                    self._excerpts[want.name][1].update(want.spans or ())


class _Inputs:
    """The results that one task names. All are fetched when it first reads one."""

    def __init__(self) -> None:
        self.wants: list[FetchRequest] = []

    def size_of(self, digest: bytes) -> int | None:
        return None

    def bring(self, results: Sequence[Result]) -> list[str]:
        wants, self.wants = self.wants, []
        _server.fetch(wants)
        paths = []
        for result in results:
            if not (path := _server.path_of(result.digest, result.spans)):
                self.wants = wants
                raise ResultLostError(result.digest)
            paths.append(path)
        return paths


def load(data: bytes) -> Any:
    outer, _server.arriving = _server.arriving, _Inputs()
    try:
        return pickle.loads(data)
    finally:
        _server.arriving = outer


# The recipes of `packing`.


def result(want: FetchRequest, notes: dict[str, Any]) -> Result:
    _server.arriving.wants.append(want)
    return Result(want.name, _server.arriving, notes, want.size, want.spans)


def payload(want: FetchRequest) -> Payload:
    """It is fetched alone, since most is never read."""
    (inputs := _Inputs()).wants.append(want)
    return Payload(Result(want.name, inputs, {}, want.size))


def shared(token: bytes, pickled: Payload) -> Shared[Any]:
    kept = _server.shared
    kept[token] = kept.pop(token) if token in kept else Shared(load(pickled.read()))
    if len(kept) > _SHARED_KEPT:
        kept.popitem(last=False)
    return kept[token]


def call_back(number: int, *arguments: object) -> None:
    _server.calls.append((number, arguments))


def _prefetch(calls: Sequence[Callable[[], None]]) -> None:
    for call in calls:
        # The task itself meets the same fault.
        with contextlib.suppress(Exception):
            call()


def _raise(error: Exception) -> None:
    raise error


class _Failure:
    """A task's exception, in a form that the client can unpickle."""

    def __init__(self, error: Exception) -> None:
        self._error = error

    def __reduce__(self) -> Any:
        error = self._error
        if recipe := getattr(error, "on_client", None):
            return recipe()
        return PickledError(error).__reduce__()


def _pickled_error(error: BaseException) -> bytes:
    if isinstance(error, InputChangedError):
        error.seen_by_worker = os.path.exists(error.path)
    if isinstance(error, Exception):
        with contextlib.suppress(Exception):
            return pickle.dumps(_Failure(error))
    return pickle.dumps(RefoldError(f"{type(error).__name__}: {error}"))
