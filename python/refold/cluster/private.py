"""A transport for Dask that only one user can reach: Unix sockets in a private folder.

Whoever reaches a scheduler or a worker can run code on it, and every user of a machine can reach
its loopback. Dask wants a host and a port, so `unix://FOLDER:3` is the socket `FOLDER/3`.
"""

import asyncio
import contextlib
import os
import socket
from collections.abc import Awaitable, Callable
from typing import Any
from urllib.parse import quote, unquote

from distributed import comm
from distributed.comm import core, registry, tcp
from tornado import iostream, netutil

PREFIX = "unix://"

_BACKLOG = 4096


def register() -> None:
    registry.backends[PREFIX.removesuffix("://")] = _Backend()


def address(folder: str, number: int) -> str:
    return f"{PREFIX}{quote(os.fsencode(folder))}:{number}"


def _path(place: str) -> str:
    folder, _, number = place.rpartition(":")
    status = os.stat(folder := unquote(folder, errors="surrogateescape"))
    # Once the cluster has gone, another user may make a folder of that name.
    if status.st_uid != os.geteuid() or status.st_mode & 0o077:
        raise core.FatalCommClosedError(f"{folder} is not private")
    return os.path.join(folder, number)


class _Socket(socket.socket):
    """A Unix socket that ignores TCP's options.

    Dask sets TCP's options on every stream, and logs an error if that fails.
    """

    def setsockopt(self, *_: Any) -> None:
        pass


def _comm(connected: socket.socket, place: str, deserialize: bool) -> Any:
    unix = _Socket(fileno=connected.detach())
    stream = iostream.IOStream(unix, max_buffer_size=tcp.MAX_BUFFER_SIZE)
    return tcp.TCP(stream, PREFIX + place, PREFIX + place, deserialize)


class _Connector(core.Connector):  # type: ignore[misc]
    """The connecting end of the transport."""

    async def connect(self, place: str, deserialize: bool = True, **_: object) -> Any:
        with socket.socket(socket.AF_UNIX) as unix:
            # It succeeds or fails at once. Dask tries again if the listener's queue is full.
            unix.setblocking(False)
            unix.connect(_path(place))
            return _comm(unix, place, deserialize)


class _SocketListener(core.BaseListener):  # type: ignore[misc]
    """The listening end of the transport."""

    prefix = PREFIX

    def __init__(
        self, place: str, handle: Callable[[Any], Awaitable[None]], deserialize: bool
    ) -> None:
        super().__init__()
        self._place, self._handle, self._deserialize = place, handle, deserialize
        self._serving: set[asyncio.Future[None]] = set()
        self._listening = contextlib.ExitStack()

    async def start(self) -> None:
        unix = netutil.bind_unix_socket(_path(self._place), backlog=_BACKLOG)
        self._listening.enter_context(unix)
        self._listening.callback(netutil.add_accept_handler(unix, self._accept))

    def stop(self) -> None:
        self._listening.close()

    def _accept(self, connected: socket.socket, _peer: object) -> None:
        serving = asyncio.ensure_future(
            self._serve(_comm(connected, self._place, self._deserialize))
        )
        # The loop holds its tasks only weakly.
        self._serving.add(serving)
        serving.add_done_callback(self._serving.discard)

    async def _serve(self, connection: Any) -> None:
        with contextlib.suppress(comm.CommClosedError):
            await self.on_connection(connection)
            await self._handle(connection)

    @property
    def listen_address(self) -> str:
        return PREFIX + self._place

    contact_address = listen_address


class _Backend(registry.Backend):  # type: ignore[misc]
    """The transport, as Dask's registry wants it."""

    def get_connector(self) -> _Connector:
        return _Connector()

    def get_listener(
        self, place: str, handle: Any, deserialize: bool, **_: object
    ) -> _SocketListener:
        return _SocketListener(place, handle, deserialize)

    def get_address_host(self, place: str) -> str:
        return "127.0.0.1"

    def get_address_host_port(self, place: str) -> tuple[str, int]:
        return self.get_address_host(place), int(place.rpartition(":")[2])

    def resolve_address(self, place: str) -> str:
        return place

    def get_local_address_for(self, place: str) -> str:
        return place
