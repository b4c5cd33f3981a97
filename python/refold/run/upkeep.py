"""What `refold cache` does. Each step is safe beside a running job."""

import contextlib
import math
import os
from collections.abc import Callable, Iterator
from typing import Any

from refold import _core
from refold.answers.log import Answers
from refold.cache import columns, evict, store
from refold.cache.store import Cache
from refold.cluster import worker_store
from refold.errors import CacheError, RefoldError

_PACKS = "SELECT digest, size, used FROM results JOIN jobs ON key = digest ORDER BY used DESC"


@contextlib.contextmanager
def opened(folder: str | None, warn: Callable[[str], None]) -> Iterator[Cache | None]:
    """None where there is no cache. A damaged index is begun anew."""
    folder = folder or store.default_folder()
    if not os.path.exists(os.path.join(folder, store.FORMAT)):
        yield None
        return
    try:
        with contextlib.closing(Cache(folder, warn)) as cache:
            if cache.index.query("PRAGMA quick_check(1)") != [("ok",)]:
                cache.index.rebuild()
            yield cache
    except (OSError, CacheError) as error:
        raise RefoldError(f"cannot use the cache in {folder}: {error}") from None


def jobs(cache: Cache) -> list[dict[str, Any]]:
    """The newest first. What several jobs share counts for the newest of them."""
    index = cache.index
    sizes = dict(index.query("SELECT key, length(value) + length(refs) FROM entries"))
    sizes |= index.query("SELECT digest, size FROM results")
    used = dict(index.query("SELECT key, used FROM jobs"))
    packs = {digest for digest, *_ in index.query(_PACKS)}
    unknown = {"job": "(unknown)", "folder": None, "runs": 0, "seconds_saved": 0.0}
    return [
        (cache.entry(evict.ABOUT, job).load(of_any_build=True) or unknown)
        | {"size": sum(sizes.get(key) or 0 for key in share), "last_used": used.get(job, 0.0)}
        for job, share in evict.shares(index)
        if job not in packs
    ]


def tables(cache: Cache) -> list[dict[str, Any]]:
    """Those that have parsed columns, the newest first."""
    found: dict[tuple[str, ...], dict[str, Any]] = {}
    for digest, size, used in cache.index.query(_PACKS):
        patterns, key = columns.label_of(cache, digest, of_any_build=True) or (["(unknown)"], "")
        new = {"table": patterns, "columns": [], "size": 0, "last_used": used}
        (table := found.setdefault((*patterns,), new))["size"] += size
        if (name := columns.name_in(key)) and name not in table["columns"]:
            table["columns"] = sorted([*table["columns"], name])
    return [*found.values()]


def used_bytes(cache: Cache) -> int:
    stores = worker_store.within(cache.root)
    return cache.index.used_bytes() + sum(one.inventory().used_bytes for one in stores)


def prune(cache: Cache, cap: int, unused_since: float) -> None:
    cache.count_strays()
    evict.prune(cache, cap, unused_since)


def clear(cache: Cache) -> None:
    prune(cache, 0, math.inf)
    for one in worker_store.within(cache.root):
        one.clear()
    cache.index.query("DELETE FROM entries WHERE key = ?", evict.LAST_RUN.key())


def verify(cache: Cache) -> tuple[int, int]:
    """Check every entry and result, and remove the damaged. Gives the counts of both."""
    index = cache.index
    keys = [key for (key,) in index.query("SELECT key FROM entries")]
    damaged = 0
    for key in keys:
        if index.get(key, of_any_build=True) is None:
            damaged += len(index.query("DELETE FROM entries WHERE key = ? RETURNING 1", key))
    names = [name for (name,) in index.query("SELECT digest FROM results")]
    for name in names:
        if os.path.isdir(folder := cache.answers_path(name)):
            damaged += _mend(folder)
        elif not _is_intact(cache, name):
            damaged += len(index.query("SELECT 1 FROM results WHERE digest = ?", name))
            columns.discard(cache, name)
    of_workers = [
        (one, name) for one in worker_store.within(cache.root) for name, _, _ in one.listed()
    ]
    damaged += sum(not one.intact(name) for one, name in of_workers)
    return len(keys) + len(names) + len(of_workers), damaged


def _mend(folder: str) -> bool:
    with contextlib.closing(Answers(folder, is_durable=False)) as answers:
        if answers.is_damaged:
            answers.compact(only_used=False)
        return answers.is_damaged


def _is_intact(cache: Cache, name: bytes) -> bool:
    try:
        return _core.digest_file(cache.result_path(name)) == name
    except (FileNotFoundError, PermissionError):
        return False
