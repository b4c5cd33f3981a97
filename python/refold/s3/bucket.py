"""Requests to one bucket, with failures in the user's terms."""

import contextlib
import functools
import re
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from typing import Any, NamedTuple, TypeVar

from refold.errors import NoAccessError, RefoldError

try:
    import urllib3
    from botocore import exceptions, parsers
except ImportError:
    raise NoAccessError("s3:// needs an extra: pip install 'refold[s3]'") from None

from refold.s3 import retry, settings

T = TypeVar("T")

_FORBIDDEN, _NOT_FOUND, _OTHER_TAG, _PAST_THE_END = 403, 404, 412, 416
_WAYS_IN = (
    "No credentials were found. Set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or AWS_PROFILE.\n"
    "For the role of an EC2 instance, set AWS_EC2_METADATA_DISABLED=false."
)


class Object(NamedTuple):
    """An object, as a listing gives it."""

    key: str
    size: int
    # By the server's clock.
    time: float
    tag: str | None

    @classmethod
    def of(cls, key: str, size: int, fields: dict[str, Any]) -> "Object":
        time = fields["LastModified"].timestamp() if "LastModified" in fields else 0.0
        return cls(key, size, time, fields.get("ETag"))


class BucketListing(NamedTuple):
    """One level of a bucket."""

    objects: list[Object]
    # Each ends in a slash. They are the common prefixes, and the objects that mark a folder.
    folders: list[str]


class Bucket:
    """A bucket. `url` is the scheme and the bucket's name."""

    def __init__(self, url: str) -> None:
        self.url, self.name = url, url.partition("://")[2]
        if not re.fullmatch(r"[\w.-]+", self.name, re.ASCII):
            raise RefoldError(f"{url} does not name a bucket, as s3://bucket/path does")
        self._client, self._attempts, self._credentials = settings.resolve()

    def level(self, folder: str) -> BucketListing:
        """What is directly in `folder`, and its own marker, by their whole keys."""
        return self._list(folder, Delimiter="/")

    def below(self, folder: str) -> BucketListing:
        return self._list(folder)

    def _list(self, folder: str, **arguments: str) -> BucketListing:
        objects, folders = [], []
        for page in self._pages(folder, arguments):
            folders += [one["Prefix"] for one in page.get("CommonPrefixes", ())]
            for one in page.get("Contents", ()):
                if one["Key"].endswith("/"):
                    folders.append(one["Key"])
                else:
                    objects.append(Object.of(one["Key"], one["Size"], one))
        for key in (*folders, *(one.key for one in objects)):
            if "//" in f"/{key}":
                problem = f"the key {key} has a folder with no name"
                raise RefoldError(f"cannot list {self.url}/{folder}: {problem}")
        return BucketListing(objects, folders)

    def _pages(self, folder: str, arguments: dict[str, str]) -> Iterator[dict[str, Any]]:
        ask = functools.partial(
            self._client.list_objects_v2, Bucket=self.name, Prefix=folder and f"{folder}/"
        )
        while True:
            page = self._request("list", folder, functools.partial(ask, **arguments))
            assert page
            yield page
            if not page.get("IsTruncated"):
                return
            if not (token := page.get("NextContinuationToken")):
                raise RefoldError(f"cannot list {self.url}/{folder}: the server gave only a part")
            arguments = {**arguments, "ContinuationToken": token}

    def head(self, key: str) -> Object | None:
        ask = functools.partial(self._client.head_object, Bucket=self.name, Key=key)
        fields = self._request("read", key, ask, [_NOT_FOUND])
        return Object.of(key, fields["ContentLength"], fields) if fields else None

    def read(self, key: str, start: int, end: int, tag: str | None = None) -> bytes | None:
        """None if the object is gone or no longer has `tag`, and fewer bytes if it ends sooner."""
        if start >= end:
            return b""
        conditions = {"Range": f"bytes={start}-{end - 1}", **({"IfMatch": tag} if tag else {})}

        def get() -> bytes:
            try:
                answer = self._client.get_object(Bucket=self.name, Key=key, **conditions)
            except exceptions.ClientError as error:
                if retry.status_of(error) == _PAST_THE_END:
                    return b""
                raise
            with contextlib.closing(answer["Body"]) as body:
                try:
                    data: bytes = body.read()
                except urllib3.exceptions.HTTPError as error:
                    # botocore lets those of TLS through.
                    raise exceptions.ResponseStreamingError(error=error) from None
            # HTTP lets a server answer a request for a range with the whole object.
            return data if "ContentRange" in answer else data[start:end]

        return self._request("read", key, get, [_NOT_FOUND, _OTHER_TAG])

    def metadata(self, key: str) -> dict[str, str] | None:
        """What the object's writer has given it. None if there is no such object."""
        ask = functools.partial(self._client.head_object, Bucket=self.name, Key=key)
        # Without the right to list, S3 refuses to say that a key is not there.
        fields = self._request("read", key, ask, [_NOT_FOUND, _FORBIDDEN])
        return fields and {name.lower(): v for name, v in fields.get("Metadata", {}).items()}

    def write(self, key: str, data: bytes, metadata: Mapping[str, str] = {}) -> str | None:
        """Gives its ETag."""
        return self._write(self._client.put_object, key, Body=data, Metadata=metadata).get("ETag")

    def begin_upload(self, key: str, metadata: Mapping[str, str]) -> str:
        """Gives the id of an upload in parts."""
        return self._write(self._client.create_multipart_upload, key, Metadata=metadata)["UploadId"]

    def write_part(self, key: str, upload_id: str, number: int, data: bytes) -> str:
        """Numbers start at 1. Gives the part's ETag."""
        given = {"UploadId": upload_id, "PartNumber": number, "Body": data}
        return self._write(self._client.upload_part, key, **given)["ETag"]

    def finish_upload(self, key: str, upload_id: str, tags: Sequence[str]) -> str | None:
        parts = [{"PartNumber": number, "ETag": tag} for number, tag in enumerate(tags, 1)]
        given = {"UploadId": upload_id, "MultipartUpload": {"Parts": parts}}
        return self._write(self._client.complete_multipart_upload, key, **given).get("ETag")

    def abandon_upload(self, key: str, upload_id: str) -> None:
        self._write(self._client.abort_multipart_upload, key, UploadId=upload_id)

    def _write(self, request: Callable[..., Any], key: str, **fields: object) -> dict[str, str]:
        send = functools.partial(request, Bucket=self.name, Key=key, **fields)
        return self._request("write", key, send) or {}

    def delete(self, key: str) -> None:
        delete = functools.partial(self._client.delete_object, Bucket=self.name, Key=key)
        self._request("delete", key, delete, [_NOT_FOUND])

    def _request(
        self, verb: str, key: str, send: Callable[[], T], expected: Collection[int] = ()
    ) -> T | None:
        """None if the server answers with one of the `expected` statuses."""
        try:
            return retry.retried(send, self._attempts)
        except (
            exceptions.BotoCoreError,
            exceptions.ClientError,
            parsers.ResponseParserError,
            OSError,
            ValueError,
        ) as error:
            # Credentials are renewed within a request, and their service's answer is not S3's.
            is_of_s3 = getattr(error, "operation_name", "").endswith("Object")
            if is_of_s3 and retry.status_of(error) in expected:
                return None
            cause = settings.without_secrets(_cause(error), self._credentials)
            message = f"cannot {verb} {self.url}/{key}: {cause}"
            if not self._credentials and retry.status_of(error) == _FORBIDDEN:
                raise NoAccessError(f"{message}\n{_WAYS_IN}") from None
            raise RefoldError(message) from None


def _cause(error: Exception) -> str:
    """The server's own words, if it had any."""
    if isinstance(error, exceptions.ClientError):
        said = error.response.get("Error", {})
        code, words = said.get("Code") or str(retry.status_of(error)), said.get("Message") or ""
        if code.isdecimal():
            return f"the server answered {code} {words}".rstrip()
        return f"{words.rstrip('.')} ({code})".lstrip()
    if retry.is_of_header(error):
        # Its own words quote the header.
        return "the AWS credentials or the region hold a line break, or another invalid character"
    told = " ".join(str(error).split())
    if isinstance(error, exceptions.SSLError):
        return f"{told}\nAWS_CA_BUNDLE names the certificate of a private authority."
    if isinstance(error, retry.BROKEN) and (server := re.search(r'https?://[^/\s"]+', told)):
        return f"{server[0]} does not answer"
    return told
