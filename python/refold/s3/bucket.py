"""Requests to one bucket, with failures in the user's terms.

obstore follows a listing's pages. It repeats a request that was throttled, met a server's error or
lost its connection, after pauses that grow and have jitter.
"""

import contextlib
import datetime
import re
from collections.abc import Iterator
from typing import TYPE_CHECKING, NamedTuple

from refold.errors import NoAccessError, RefoldError
from refold.s3 import settings

if TYPE_CHECKING:
    from obstore import GetOptions, ObjectMeta

_PAUSES = {
    "init_backoff": datetime.timedelta(seconds=0.1),
    "max_backoff": datetime.timedelta(seconds=15),
    "base": 2,
}
# A signature is good for 15 minutes, and a repeated request is not signed again.
_LONGEST_TRYING = datetime.timedelta(minutes=4)
_LONGEST_REQUEST = "120s"
_WAYS_IN = (
    "No credentials were found. Set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or AWS_PROFILE.\n"
    "For the role of an EC2 instance, set AWS_EC2_METADATA_DISABLED=false."
)


class Object(NamedTuple):
    key: str
    size: int
    # By the server's clock.
    time: float
    tag: str | None

    @classmethod
    def of(cls, meta: "ObjectMeta") -> "Object":
        return cls(meta["path"], meta["size"], meta["last_modified"].timestamp(), meta["e_tag"])


class Bucket:
    """`url` is the scheme and the bucket's name."""

    def __init__(self, url: str) -> None:
        try:
            from obstore.store import S3Store
        except ImportError:
            raise NoAccessError(f"{url} needs an extra: pip install 'refold[s3]'") from None
        self.url, name = url, url.partition("://")[2]
        if not re.fullmatch(r"[\w.-]+", name, re.ASCII):
            raise RefoldError(f"{url} does not name a bucket, as s3://bucket/path does")
        given = settings.store_arguments()
        self.endpoint: str = given.get("endpoint", "")
        if not re.match(r"$|https?://[^\s/]", self.endpoint):
            raise RefoldError(
                f"the S3 endpoint {self.endpoint} must start with https:// or http://"
            )
        self._is_unsigned = given["skip_signature"]
        is_plain = self.endpoint.startswith("http://")
        retries = {"max_retries": settings.attempts() - 1, "retry_timeout": _LONGEST_TRYING}
        given["retry_config"] = retries | {"backoff": _PAUSES}
        given["client_options"] = {"allow_http": is_plain, "timeout": _LONGEST_REQUEST}
        with self._errors("use", ""):
            self._store = S3Store(name, **given)

    def level(self, folder: str) -> tuple[list[Object], list[str]]:
        """The objects and the folders that are directly in `folder`, by their whole keys."""
        with self._errors("list", folder):
            found = self._store.list_with_delimiter(folder or None)
        # Consoles mark a folder with an empty object.
        objects = [Object.of(meta) for meta in found["objects"] if meta["path"] != folder]
        return objects, [*found["common_prefixes"]]

    def below(self, folder: str) -> list[Object]:
        with self._errors("list", folder):
            return [*map(Object.of, self._store.list(folder or None).collect())]

    def head(self, key: str) -> Object | None:
        with self._errors("read", key), contextlib.suppress(FileNotFoundError):
            return Object.of(self._store.head(key))
        return None

    def read(self, key: str, start: int, end: int, tag: str | None = None) -> bytes | None:
        """None if the object is gone or no longer has `tag`, and fewer bytes if it ends sooner."""
        from obstore.exceptions import GenericError, PreconditionError

        if start >= end:
            return b""
        options: GetOptions = {"range": (start, end)}
        if tag:
            options["if_match"] = tag
        with self._errors("read", key), contextlib.suppress(FileNotFoundError, PreconditionError):
            try:
                return self._store.get(key, options=options).bytes().to_bytes()
            except GenericError as error:
                if "416 Range Not Satisfiable" in str(error):
                    return b""
                raise
        return None

    def write(self, key: str, data: bytes) -> None:
        with self._errors("write", key):
            self._store.put(key, data, use_multipart=False)

    def delete(self, key: str) -> None:
        with self._errors("delete", key), contextlib.suppress(FileNotFoundError):
            self._store.delete(key)

    @contextlib.contextmanager
    def _errors(self, verb: str, key: str) -> Iterator[None]:
        from obstore.exceptions import BaseError

        try:
            yield
        except (BaseError, OSError, ValueError) as error:
            message = f"cannot {verb} {self.url}/{key}: {_cause(str(error))}"
            if self._is_unsigned and "403 Forbidden" in str(error):
                raise NoAccessError(f"{message}\n{_WAYS_IN}") from None
            raise RefoldError(message) from None


def _cause(message: str) -> str:
    """The server's own words, if it had any."""
    told = message.partition("\n\nDebug source:")[0]
    if said := re.search(r"<Code>(.*?)</Code>\s*<Message>(.*?)</Message>", told, re.DOTALL):
        return f"{said[2].rstrip('.')} ({said[1]})"
    if status := re.search(r"status code: (\d+ [\w ]+)", told):
        return f"the server answered {status[1]}"
    if "redirect" in told:
        return "the bucket is in another region. Name it in AWS_REGION."
    if server := re.search(r"(https?://[^/\s]+).*HTTP error", told):
        return f"{server[1]} does not answer"
    return " ".join(told.split())
