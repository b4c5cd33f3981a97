"""Memos: small answers that depend on their questions alone."""

import json
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from refold.cache.entry import EntryKind
from refold.cache.store import Cache

T = TypeVar("T")

# The answer is in a list, since it may be None.
_MEMO = EntryKind[list[Any]]("memo")


def memo(cache: Cache, question: object, answer: Callable[[], T]) -> T:
    """It comes back as JSON would give it, also the first time."""
    return memos(cache, [(question, answer)], lambda _: [answer()])[0]


def memos(
    cache: Cache,
    tasks: Sequence[tuple[object, Callable[[], T]]],
    run: Callable[[Sequence[Callable[[], T]]], list[T]],
) -> list[T]:
    """As `memo`, for several questions. `run` gets the tasks of those that have no answer yet."""
    entries = [cache.entry(_MEMO, question) for question, _ in tasks]
    known = {one.key: value for one, value in zip(entries, cache.entry.load(entries), strict=True)}
    new = {
        e.key: (e, task) for e, (_, task) in zip(entries, tasks, strict=True) if not known[e.key]
    }
    answers = run([task for _, task in new.values()]) if new else []
    for (entry, _), answer in zip(new.values(), answers, strict=True):
        entry.save([answer])
        known[entry.key] = json.loads(json.dumps([answer]))
    return [value[0] for one in entries if (value := known[one.key])]
