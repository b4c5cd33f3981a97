"""Messages between refold and its JVMs. `Wire.java` is the other end.

A value is a tag of one byte and a number of eight. That is the value itself, or the length of the
bytes, the items or the pairs that follow.
"""

import struct
from collections.abc import Iterator, Mapping
from typing import IO, Any

READY = b"refold is ready\n"
_HEAD = struct.Struct(">cq")


def send(message: Mapping[str, object], pipe: IO[bytes]) -> None:
    pipe.write(b"".join(_parts(message)))
    pipe.flush()


def _parts(value: Any) -> Iterator[bytes]:
    match value:
        case None:
            yield _HEAD.pack(b"N", 0)
        case bool():
            yield _HEAD.pack(b"?", value)
        case int():
            yield _HEAD.pack(b"I", value)
        case bytes():
            yield from (_HEAD.pack(b"B", len(value)), value)
        case str():
            data = value.encode(errors="surrogateescape")
            yield from (_HEAD.pack(b"S", len(data)), data)
        case Mapping():
            yield _HEAD.pack(b"M", len(value))
            for key, item in value.items():
                yield from _parts(key)
                yield from _parts(item)
        case _:
            yield _HEAD.pack(b"L", len(value))
            for item in value:
                yield from _parts(item)


def receive(pipe: IO[bytes]) -> Any:
    """Raises `EOFError` if the JVM has ended."""
    tag, number = _HEAD.unpack(_exactly(_HEAD.size, pipe))
    match tag:
        case b"L":
            return [receive(pipe) for _ in range(number)]
        case b"M":
            return {receive(pipe): receive(pipe) for _ in range(number)}
        case b"S":
            return _exactly(number, pipe).decode()
        case b"B":
            return _exactly(number, pipe)
    return {b"N": None, b"?": bool(number), b"I": number}[tag]


def _exactly(size: int, pipe: IO[bytes]) -> bytes:
    if len(data := pipe.read(size)) < size:
        raise EOFError
    return data
