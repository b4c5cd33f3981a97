"""`--watch`: runs a job, waits until something that it read has changed, and runs it again.

Events from the file system only say when to look. What has changed is decided by stamps, and
since events go missing on network drives and in new folders, it also looks every so often.
"""

import contextlib
import gc
import os
import sys
import time
from collections.abc import Callable, Generator, Iterator

import watchfiles

from refold import text
from refold.errors import RefoldError, UsageError, WithdrawnError
from refold.watch.watchlist import States, Watchlist

# How long files must be still after a lone change, after one during a run, and in a burst.
_STILL, _STILL_AFTER_RUN, _STILL_IN_BURST = 0.008, 0.05, 0.3
# A change that comes this soon after the last is part of a burst.
_BURST = 0.1
_LONGEST_WAIT = 2.0
_LOOK_SECONDS = 1.0
# Looking takes at most this share of the time.
_LOOKING_SHARE = 0.02
_MOST_FOLDERS = 2000
_MOST_WITHDRAWALS = 3


def watch(run: Callable[[Watchlist], None], is_quiet: bool) -> None:
    last: tuple[Watchlist, States] | None = None
    withdrawals = 0
    while True:
        watched, started = Watchlist(is_on=True), time.monotonic()
        try:
            run(watched)
            withdrawals = 0
        except RefoldError as error:
            withdrawals += isinstance(error, WithdrawnError)
            if withdrawals == _MOST_WITHDRAWALS:
                stop = "--watch stops here, since each run pays for those answers again."
                raise RefoldError(f"{error}\n{stop}") from None
            if isinstance(error, UsageError) and not last:
                raise
            print(f"refold: {error}", file=sys.stderr)
            if last:
                watched.inherit(*last)
        if not last and not is_quiet:
            print("watching for changes; Ctrl-C stops", file=sys.stderr)
        # The command line puts off collecting, and a run leaves cycles that hold files open.
        gc.collect()
        last = watched, _await_change(watched, started)
        if not is_quiet:
            changed = text.some([text.printable(p) for p in watched.changed(last[1])], most=3)
            print(f"{time.strftime('%H:%M:%S')} {changed} changed", file=sys.stderr)


def _await_change(watched: Watchlist, started: float) -> States:
    with contextlib.closing(_looks(watched)) as looks:
        for looked, now in enumerate(looks):
            if watched.changed(now):
                still = _STILL if looked else _STILL_AFTER_RUN
                is_burst = time.monotonic() < started + _BURST
                now = _settled(watched, now, _STILL_IN_BURST if is_burst else still)
                if watched.changed(now):
                    return now
    raise KeyboardInterrupt


def _settled(watched: Watchlist, states: States, still: float) -> States:
    deadline = time.monotonic() + _LONGEST_WAIT
    while True:
        time.sleep(still)
        before, states = states, watched.look()
        if states == before or time.monotonic() > deadline:
            return states
        still = _STILL_IN_BURST


def _looks(watched: Watchlist) -> Generator[States, None, None]:
    yield watched.look()
    due = 0.0
    for has_events in _events(watched):
        if has_events or time.monotonic() >= due:
            start = time.monotonic()
            yield watched.look()
            due = time.monotonic() + max(_LOOK_SECONDS, (time.monotonic() - start) / _LOOKING_SHARE)


def _events(watched: Watchlist) -> Iterator[bool]:
    """True when a folder has had an event, and otherwise False every so often."""
    # Those near the working folder come first, since installed packages seldom change.
    here = os.getcwd()
    folders = sorted(watched.folders(), key=lambda folder: not folder.startswith(here))
    # It fails on a folder that has just gone, and when the system's watches are used up.
    with contextlib.suppress(OSError, RuntimeError):
        changes = watchfiles.watch(
            *folders[:_MOST_FOLDERS],
            watch_filter=None,
            debounce=0,
            step=5,
            rust_timeout=50,
            yield_on_timeout=True,
            recursive=False,
            ignore_permission_denied=True,
        )
        yield from map(bool, changes)
    while True:
        time.sleep(0.05)
        yield False
