"""Repeats a request that was throttled, met a server's error or lost its connection.

botocore's own retries end when the headers have come, and all of a client's threads share a quota
of them, which an outage of a few seconds uses up.
"""

import random
import time
from collections.abc import Callable
from typing import TypeVar

from botocore import exceptions

T = TypeVar("T")

_FIRST_PAUSE, _LONGEST_PAUSE = 0.1, 15.0
_PASSING_STATUSES = {408, 429, 500, 502, 503, 504}
# These come with the status 400.
_PASSING_CODES = {"RequestTimeout", "IncompleteBody", "PriorRequestNotComplete"}
BROKEN = exceptions.ConnectionError, exceptions.HTTPClientError, exceptions.IncompleteReadError


def retried(request: Callable[[], T], attempts: int) -> T:
    pause = _FIRST_PAUSE
    for _ in range(attempts - 1):
        try:
            return request()
        except (exceptions.ClientError, *BROKEN) as error:
            if not _may_pass(error):
                raise
        time.sleep(random.uniform(pause / 2, pause))
        pause = min(2 * pause, _LONGEST_PAUSE)
    return request()


def status_of(error: Exception) -> int:
    """Zero if the server gave no answer."""
    if not isinstance(error, exceptions.ClientError):
        return 0
    return int(error.response.get("ResponseMetadata", {}).get("HTTPStatusCode", 0))


def is_of_header(error: Exception) -> bool:
    """Whether the request was never sent, because HTTP does not allow the value of a header."""
    return "Invalid header value" in str(error) or "codec can't encode" in str(error)


def _may_pass(error: Exception) -> bool:
    if not isinstance(error, exceptions.ClientError):
        return "CERTIFICATE_VERIFY_FAILED" not in str(error) and not is_of_header(error)
    code = error.response.get("Error", {}).get("Code")
    return status_of(error) in _PASSING_STATUSES or code in _PASSING_CODES
