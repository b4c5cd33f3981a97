"""Keeps the cache under its cap.

What a job's latest run reaches is live. Dead entries and results go first, then whole jobs by age.
Evicting by last use would drop the children of a root that keeps hitting, and those are what the
next edit needs.

Cost: one sum while the cache is under its cap, else one walk over what is live.
"""

import contextlib
import os

from refold import text
from refold.cache.index import Index
from refold.cache.store import Cache


def configured_cap() -> int:
    return text.parse_size(os.environ.get("REFOLD_CACHE_SIZE") or "10GB", "REFOLD_CACHE_SIZE")


def evict(cache: Cache, cap: int) -> bool:
    """Bring the cache under `cap`, and say whether the latest job is still in it."""
    index = cache.index
    if index.used_bytes() <= cap:
        return True
    with index.transaction():
        shares = _shares(index)
        live = {key for _, share in shares for key in share}
        stored = index.query("SELECT key FROM entries UNION SELECT digest FROM results")
        _remove(cache, [key for (key,) in stored if key not in live])
        while shares and index.used_bytes() > cap:
            job, share = shares.pop()
            index.query("DELETE FROM jobs WHERE key = ?", job)
            _remove(cache, share)
    return bool(shares)


def _shares(index: Index) -> list[tuple[bytes, list[bytes]]]:
    """Each job, newest first, with what it reaches that no newer job does."""
    shares, seen = [], set()
    for (job,) in index.query("SELECT key FROM jobs ORDER BY used DESC"):
        share, pending = [], [job]
        while pending:
            if (key := pending.pop()) not in seen:
                seen.add(key)
                share.append(key)
                pending += index.refs(key)
        shares.append((job, share))
    return shares


def _remove(cache: Cache, keys: list[bytes]) -> None:
    for key in keys:
        cache.index.query("DELETE FROM entries WHERE key = ?", key)
        if cache.index.query("SELECT 1 FROM results WHERE digest = ?", key):
            cache.index.query("DELETE FROM results WHERE digest = ?", key)
            with contextlib.suppress(FileNotFoundError):
                os.unlink(cache.result_path(key))
