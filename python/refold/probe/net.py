"""The safety net under the probe: a stored sample, which must still give its stored result.

It is run again when something has changed that no identity covers: the day, the folder, or the
metadata of the job's files. That is asked before the engine is imported.
"""

import os
import time

from refold._core import digest
from refold.cache.store import Cache
from refold.identity.traced import TracedIdentity
from refold.options import Tracing


def occasion() -> list[str]:
    """A job may count its days here or in UTC."""
    return [time.strftime("%F"), time.strftime("%F", time.gmtime()), os.getcwd()]


def key_of(identity: TracedIdentity) -> bytes:
    return digest(b"net", identity.digest)


def is_due(identity: TracedIdentity, cache: Cache) -> bool:
    last = cache.load(key_of(identity))
    return not last or last["occasion"] != occasion() or identity.was_touched(last["time"])


def allows_reuse(identity: TracedIdentity, tracing: Tracing, cache: Cache) -> bool:
    """Whether the last run's output can stand without another look at the job."""
    return (tracing.ignore_network or not identity.connection) and not is_due(identity, cache)
