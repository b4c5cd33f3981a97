"""The safety net under the probe: a stored sample, which must still give its stored result.

It is run again when something has changed that no identity covers: the day, the folder, or the
metadata of the job's files. That is asked before the engine is imported.
"""

import os
import time

from refold.cache.entry import EntryKind
from refold.cache.store import Cache
from refold.identity.traced import TracedIdentity
from refold.options import Tracing

# By an identity, the occasion and the time in nanoseconds at which its sample was last run.
_LAST_LOOK = EntryKind[tuple[list[str], int]]("net", tuple)


def occasion() -> list[str]:
    """A job may count its days here or in UTC."""
    return [time.strftime("%F"), time.strftime("%F", time.gmtime()), os.getcwd()]


def note_occasion(identity: TracedIdentity, cache: Cache) -> None:
    cache.entry(_LAST_LOOK, identity.digest).save((occasion(), time.time_ns()))


def is_due(identity: TracedIdentity, cache: Cache) -> bool:
    last = cache.entry(_LAST_LOOK, identity.digest).load()
    return not last or last[0] != occasion() or identity.was_touched(last[1])


def allows_reuse(identity: TracedIdentity, tracing: Tracing, cache: Cache) -> bool:
    """Whether the last run's output can stand without another look at the job."""
    return (tracing.ignore_network or not identity.connection) and not is_due(identity, cache)
