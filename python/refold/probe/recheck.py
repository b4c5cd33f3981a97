"""When a recheck is due: a run of the stored sample, which must still give its stored result.

It is due when something has changed that no identity covers: the day, the folder, or the
metadata of the job's files. That is asked before the engine is imported.
"""

import os
import time

from refold.cache.entry import EntryKind
from refold.cache.store import Cache
from refold.identity.traced import TracedIdentity
from refold.options import Tracing

# By an identity, the occasion and the time in nanoseconds at which its sample was last run.
_LAST_RECHECK = EntryKind[tuple[list[str], int]]("recheck", tuple)


def occasion() -> list[str]:
    """The date and the working folder. A job may use the local date, or that in UTC."""
    return [time.strftime("%F"), time.strftime("%F", time.gmtime()), os.getcwd()]


def note_occasion(identity: TracedIdentity, cache: Cache) -> None:
    cache.entry(_LAST_RECHECK, identity.digest).save((occasion(), time.time_ns()))


def is_due(identity: TracedIdentity, cache: Cache) -> bool:
    last = cache.entry(_LAST_RECHECK, identity.digest).load()
    return not last or last[0] != occasion() or identity.was_touched(last[1])


def allows_reuse(identity: TracedIdentity, tracing: Tracing, cache: Cache) -> bool:
    """Whether the last run's output can stand without a recheck."""
    return (tracing.ignore_network or not identity.connection) and not is_due(identity, cache)
