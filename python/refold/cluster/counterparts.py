"""What stands on a worker for each of the client's resources that a task may hold.

Each is given as a recipe in the form of `__reduce__`. Its function runs in a site.
"""

import contextlib
import functools
import os
import threading
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from typing import Any

from refold import machine
from refold.cache.scratch import Scratch
from refold.cache.store import Cache
from refold.cluster import shipped, site
from refold.cluster.trace import RemoteObserver
from refold.errors import RefoldError
from refold.functions import failure
from refold.functions.parcel import Parcel
from refold.functions.pool import ProcessPool
from refold.functions.shipment import Shipment
from refold.identity import environment
from refold.identity.traced import TracedIdentity
from refold.inputs.chunks import Chunks
from refold.inputs.pipes import CopiedSource
from refold.inputs.places import Places
from refold.inputs.reader import FileReader, Reading, ScanTask
from refold.inputs.source import Piece, Source, WholeFile
from refold.options import Options, Tracing
from refold.process.launcher import Launcher, obstacle_to_tracing
from refold.serialize import Callback, Payload, PerProcess, ShippedPath

Recipe = tuple[Any, ...]

_LOCK = type(threading.Lock())


class Counterparts:
    """The recipes for one run's tasks."""

    def __init__(self) -> None:
        # By the id of each object that a site makes once: the object, so that no other gets that
        # id, and its name.
        self._names: dict[int, tuple[object, bytes]] = {}
        self._shipped = functools.cache(shipped.files_in)

    def recipe(self, value: object) -> Recipe | None:
        """None for a value that is pickled as it is."""
        match value:
            case Piece():
                return _piece_recipe(value)
            case Source():
                return _source, (type(value), vars(value.excerpt()))
            case Chunks():
                return Chunks, (value.content, value.outline, value.loaded().load)
            case Parcel():
                return type(value), (value.name, value.reader, value.needs)
            case Scratch():
                return _scratch, ()
            case Cache():
                return _cache, ()
            case PerProcess():
                return site.resident, (value.key, _per_process, value.make, value.arguments)
            case ShippedPath():
                path = os.path.abspath(value)
                portable = path.removeprefix(os.path.join(os.getcwd(), ""))
                return self._once(value, shipped.arrived, path, portable, self._shipped(path))
            case Places():
                # Only files that lie elsewhere go with it, not those that the job wrote.
                stored = value.snapshot
                fixed = Options(repo=stored.url, snapshot=stored.id) if stored else Options()
                return self._once(value, Places, fixed)
            case FileReader():
                options = value.options._replace(cluster=None)
                return _RemoteReader, (value.cache, options, value.places, False)
            case Launcher():
                return self._once(value, _launcher, value.tracing)
            case ProcessPool():
                pool = self._once(value, _pool, value.tracing, value.copies_modules, value.brings)
                return *pool, (value.known_classes(), value.generation)
            case TracedIdentity():
                known = value.role, value.ignored, value.files.own
                declared, is_idle = [one[:2] for one in value.declared], not value.is_reusable
                tell = Callback(value.note)
                return self._once(
                    value, RemoteObserver, value.digest, known, declared, is_idle, tell
                )
        return (_lock, ()) if type(value) is _LOCK else None

    def _once(self, value: object, make: Callable[..., object], *arguments: object) -> Recipe:
        _, name = self._names.setdefault(id(value), (value, os.urandom(8)))
        return site.resident, (name, make, *arguments)


def load_of(value: object) -> int:
    """The bytes of input that a value in a task stands for."""
    if isinstance(value, ScanTask):
        return value.weight
    return value.size if isinstance(value, Piece) else _hint(value, "load") or 0


def affinity_of(value: object) -> bytes | None:
    """Each worker that reads any of a compressed file must decompress it all."""
    source = value.source if isinstance(value, Piece) else value
    if isinstance(source, Source):
        return os.fsencode(source.path) if source.is_compressed else None
    return _hint(value, "affinity") or None


def _hint(value: object, name: str) -> Any:
    return getattr(value, name) if isinstance(getattr(type(value), name, None), property) else None


def _piece_recipe(piece: Piece) -> Recipe:
    source = piece.source
    excerpt = source.excerpt(piece.first_chunk, piece.offset, piece.chunks())
    # Only the client has the bytes of a pipe, so they go along.
    data = Payload(source.bytes_of(piece)) if isinstance(source, CopiedSource) else None
    return _piece, (type(source), vars(excerpt), piece[1:], type(piece) is not WholeFile, data)


def _source(kind: type[Source], state: Mapping[str, object]) -> Source:
    vars(source := object.__new__(kind)).update(state)
    source.copy_at(site.here().path_for((source.path, source.content)))
    return source


def _piece(
    kind: type[Source],
    state: Mapping[str, object],
    fields: Any,
    is_read: bool,
    data: Payload | None,
) -> Piece:
    piece = Piece(source := _source(kind, state), *fields)
    if data:
        source.copy_at(path := site.here().path_for(os.urandom(8)))
        with open(path, "wb") as file:
            file.seek(piece.offset)
            file.write(data.read())
    elif is_read:
        site.here().ahead.append(lambda: source.prefetch(piece.first_chunk, piece.end_chunk))
    return piece


def _cache() -> Cache:
    return site.here().cache


def _scratch() -> Scratch:
    return site.here().cache.scratch


def _lock() -> object:
    return threading.Lock()


def _per_process(
    make: Callable[..., AbstractContextManager[object]], arguments: Sequence[object]
) -> PerProcess[object]:
    return PerProcess(site.here().closing.enter_context(make(*arguments)), b"", make)


def _launcher(tracing: Tracing) -> Launcher:
    """Its commands get the client's environment, but for the names that do not count."""
    if not tracing.no_trace and (obstacle := obstacle_to_tracing()):
        raise RefoldError(f"cannot trace which files the job reads ({obstacle}). Add --no-trace.")
    here, launcher = site.here(), Launcher(tracing)
    own = here.own_environment.items()
    launcher.environment |= {n: value for n, value in own if not environment.counts(n, tracing)}
    return here.closing.enter_context(contextlib.closing(launcher))


class _RemoteReader(FileReader):
    """A scan's reader on a worker. Its readings say so: the client must see the same files."""

    def read(self, tasks: Sequence[ScanTask], threads: int) -> list[Reading]:
        return [one._replace(seen_by=site.here().worker) for one in super().read(tasks, threads)]


class _UndeliveredError(RefoldError):
    """A user's exception on its way to the client, which alone has the user's classes."""

    def on_client(self) -> Recipe:
        return failure.from_worker, self.args


class _RemotePool(ProcessPool):
    """A pool of Python processes on a worker."""

    def __setstate__(self, state: tuple[dict[bytes, Shipment], int]) -> None:
        """Called each time that a task names it."""
        self._classes, generation = state
        if generation != self.generation:
            self.retire_used()
            self.generation = generation

    def _new_launcher(self) -> Launcher:
        return _launcher(self.tracing)

    def _failure(self, *described: Any) -> RefoldError:
        return _UndeliveredError(*described)


def _pool(tracing: Tracing, copies_modules: bool, _brought: object) -> ProcessPool:
    here = site.here()
    pool = _RemotePool(tracing, here.cache.root, machine.available_cores(), copies_modules)
    here.closing.callback(pool.end_idle)
    here.closing.callback(pool.kill)
    return pool
