"""Writes files to a bucket. None appears until all have been sent, and each appears whole."""

import contextlib
import functools
import os
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor

from refold import _core
from refold.errors import RefoldError
from refold.s3 import url
from refold.s3.bucket import Bucket

# S3 takes up to 10,000 parts, of at least 5 MiB but for the last.
_PART, _MOST_PARTS = 16 << 20, 10_000
_REQUESTS_AT_ONCE = 8
# The field of an object's metadata that has the digest of its content, if refold wrote it.
_DIGEST = "refold-digest"


def digest_at(bucket: Bucket, key: str) -> str | None:
    """In hex. It is empty if refold did not write that object, and None if there is none."""
    metadata = bucket.metadata(key)
    return None if metadata is None else metadata.get(_DIGEST, "")


def opened(address: str) -> tuple[Bucket, str]:
    """With the key."""
    name, key = url.split(address)
    return Bucket(name), key


def upload(bucket: Bucket, files: Mapping[str, str]) -> dict[str, str | None]:
    """From the path for each key to the ETag for each."""
    about = {key: {_DIGEST: _core.digest_file(path).hex()} for key, path in files.items()}
    if len(files) == 1 and os.path.getsize(*files.values()) <= _PART:
        [(key, path)] = files.items()
        with open(path, "rb") as file:
            return {key: bucket.write(key, file.read(), about[key])}
    begun: dict[str, str] = {}

    def begin(key: str) -> None:
        begun[key] = bucket.begin_upload(key, about[key])

    def send(key: str, number: int, start: int, size: int) -> str:
        with open(files[key], "rb") as file:
            return bucket.write_part(key, begun[key], number, os.pread(file.fileno(), size, start))

    def finish(key: str) -> str | None:
        tag = bucket.finish_upload(key, begun[key], [part.result() for part in parts[key]])
        del begun[key]
        return tag

    with contextlib.ExitStack() as stack:
        stack.callback(_abandon, bucket, begun)
        requests = ThreadPoolExecutor(_REQUESTS_AT_ONCE)
        stack.callback(functools.partial(requests.shutdown, cancel_futures=True))
        list(requests.map(begin, files))
        parts = {
            key: [requests.submit(send, key, *part) for part in _parts(os.path.getsize(path))]
            for key, path in files.items()
        }
        for part in (part for some in parts.values() for part in some):
            part.result()
        return dict(zip(files, requests.map(finish, files), strict=True))


def _parts(size: int) -> list[tuple[int, int, int]]:
    """The number, the start and the size of each."""
    most = max(_PART, -(-size // _MOST_PARTS))
    return [(number, start, most) for number, start in enumerate(range(0, size or 1, most), 1)]


def _abandon(bucket: Bucket, begun: Mapping[str, str]) -> None:
    """Their parts would be billed until a lifecycle rule removes them."""
    with contextlib.suppress(RefoldError):
        for key, upload_id in begun.items():
            bucket.abandon_upload(key, upload_id)
