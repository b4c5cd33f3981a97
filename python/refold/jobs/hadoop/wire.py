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
    if value is None or isinstance(value, int):
        yield _HEAD.pack(
            b"N" if value is None else b"?" if type(value) is bool else b"I", value or 0
        )
    elif isinstance(value, str | bytes):
        data = value if isinstance(value, bytes) else value.encode(errors="surrogateescape")
        yield from (_HEAD.pack(b"B" if isinstance(value, bytes) else b"S", len(data)), data)
    else:
        is_map = isinstance(value, Mapping)
        yield _HEAD.pack(b"M" if is_map else b"L", len(value))
        for item in (one for pair in value.items() for one in pair) if is_map else value:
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
