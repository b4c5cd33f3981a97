"""The spelling of a place in S3."""

import re

# Hadoop and Spark have two more names for it.
_URL = re.compile(r"(?is)(s3[an]?://[^/]*)/?(.*)")


def is_s3(path: str) -> bool:
    return bool(_URL.match(path))


def split(url: str) -> tuple[str, str]:
    """The scheme with the bucket's name, and the key."""
    match = _URL.match(url)
    assert match
    return match[1], match[2]


def is_same_object(one: str, other: str) -> bool:
    """Under any of the schemes."""
    return is_s3(one) and is_s3(other) and one.partition("://")[2] == other.partition("://")[2]
