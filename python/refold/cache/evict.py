"""Keeps the cache under its cap.

What a job's latest run reaches is live. Dead entries and results go first, then whole jobs by age.
Evicting by last use would drop the children of a root that keeps hitting, and those are what the
next edit needs. A pack of parsed columns is a root as a job is, but counts as a week older, since
it is cheaper to make again.

Cost: one sum while the cache is under its cap, else one walk over what is live.
"""

import os
from typing import Any

from refold import text
from refold.cache.entry import BytesKind, Entry, EntryKind, T
from refold.cache.index import Index
from refold.cache.store import Cache

_WEEK = 7 * 24 * 3600

# It tells of the last run of any job, and is always live.
LAST_RUN = EntryKind[dict[str, Any]]("last run", is_referred_to=True, is_history=True)
# By job. It describes the job, and lives as long as the job does.
ABOUT = EntryKind[dict[str, Any]]("about", is_referred_to=True, is_history=True)
# By job. It keeps live what a run has done so far.
_UNFINISHED = BytesKind("unfinished", is_referred_to=True, is_history=True)


def save_job(cache: Cache, job: Entry[T], value: T, is_finished: bool) -> None:
    """Make `job` the newest root of what is live, with all that this run has asked for.

    Until a run `is_finished`, what the last one used stays live too.
    """
    with cache.index.transaction():
        refs = cache.entry.live.copy()
        if not is_finished:
            (unfinished := cache.entry(_UNFINISHED, job.key)).save(b"", refs)
            refs = {*cache.index.refs(job.key), unfinished.key}
        job.save(value, refs)
        cache.index.mark_used(job.key)


def configured_cap() -> int:
    return text.parse_size(os.environ.get("REFOLD_CACHE_SIZE") or "10GB", "REFOLD_CACHE_SIZE")


def evict(cache: Cache, cap: int) -> bool:
    """Bring the cache under `cap`, and say whether the latest job is still in it."""
    return cache.index.used_bytes() <= cap or prune(cache, cap)


def prune(cache: Cache, cap: int, unused_since: float = 0.0) -> bool:
    """Remove all that is dead, and the jobs that are too old or too many. Is one left?"""
    index = cache.index
    with index.transaction():
        # A job that is paying for answers counts as the newest, and stays.
        busy = cache.answers_in_use()
        for (job,) in index.query("SELECT key FROM jobs") if busy else ():
            if _is_paying(index, job, busy):
                index.mark_used(job)
        jobs = shares(index)
        live = {LAST_RUN.key(), *(key for _, share in jobs for key in share)}
        stored = index.query("SELECT key FROM entries UNION SELECT digest FROM results")
        _remove(cache, [key for (key,) in stored if key not in live])
        used = dict(index.query("SELECT key, used FROM jobs"))
        left, is_over = len(jobs), index.used_bytes() > cap
        for job, share in reversed(jobs):
            if _is_paying(index, job, busy):
                break
            # An index that was rebuilt on the way knows of no job.
            if is_over or used.get(job, 0) < unused_since:
                index.query("DELETE FROM jobs WHERE key = ?", job)
                _remove(cache, share)
                left, is_over = left - 1, is_over and index.used_bytes() > cap
    return bool(left)


def _is_paying(index: Index, job: bytes, busy: set[bytes]) -> bool:
    return not busy.isdisjoint(index.refs(_UNFINISHED.key(job)))


def shares(index: Index) -> list[tuple[bytes, list[bytes]]]:
    """Each job and each pack, newest first, with what it reaches that no newer one does."""
    seen: set[bytes] = set()
    sql = "SELECT key FROM jobs ORDER BY used - ? * (key IN (SELECT digest FROM results)) DESC"
    jobs = index.query(sql, _WEEK)
    return [(job, _reached(index, [job, ABOUT.key(job)], seen)) for (job,) in jobs]


def all_live(cache: Cache) -> set[bytes]:
    """What any job reaches, and all that this run has asked for."""
    live = {key for _, share in shares(cache.index) for key in share}
    _reached(cache.index, [*cache.entry.live], live)
    return live


def _reached(index: Index, pending: list[bytes], seen: set[bytes]) -> list[bytes]:
    """Those that were not `seen` before, and now are."""
    reached = []
    while pending:
        if (key := pending.pop()) not in seen:
            seen.add(key)
            reached.append(key)
            pending += index.refs(key)
    return reached


def _remove(cache: Cache, keys: list[bytes]) -> None:
    for key in keys:
        cache.index.query("DELETE FROM entries WHERE key = ?", key)
        if cache.index.query("SELECT 1 FROM results WHERE digest = ?", key):
            cache.remove(key)
