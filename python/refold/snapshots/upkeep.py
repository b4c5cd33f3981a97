"""Chooses snapshots to forget, frees the space that none needs, and checks a repository."""

import collections
import contextlib
import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from refold import _core
from refold.errors import RefoldError
from refold.snapshots import holds
from refold.snapshots.claims import Claim, Purpose, claimed
from refold.snapshots.repository import DamagedRecordError, Repository, Snapshot, id_of
from refold.snapshots.store import UNFINISHED
from refold.snapshots.working import Watcher, watched

_LONGEST_WAIT = 5


def all_but_last(count: int, snapshots: Sequence[Snapshot], together: bool) -> list[str]:
    """The names of all but the last `count` of each folder and host, or of all `together`."""
    series = collections.defaultdict(list)
    for one in snapshots:
        series[None if together else one.origin].append(one.name)
    return sorted(name for names in series.values() for name in names[:-count])


def sweep(repository: Repository, lifts_holds: bool, watcher: Watcher) -> int:
    """Gives the bytes freed. No live mount loses its hold, since its claim keeps the sweep out."""
    with _exclusive_claim(repository) as claim:
        for name in holds.names(claim) if lifts_holds else ():
            holds.lift(claim, name)
        snapshots, damaged = repository.snapshots()
        if damaged:
            raise DamagedRecordError(damaged[0])
        if strays := repository.strays():
            raise RefoldError(
                f"{strays[0]} may be a record that was renamed. Name it as it was, or move it away."
            )
        roots, ids = [one.root for one in snapshots], {one.id for one in snapshots}
        for hold in (hold for hold in holds.listed(claim) if hold.id not in ids):
            roots.append(hold.root)
            watcher.warn(
                f"the data of {hold.id} stays, since a mount on {hold.host} has left changes. "
                "Mount it there again to save them, or give up on them with forget --abandoned."
            )
        left = [file for file in claim.list(UNFINISHED) if re.fullmatch("[0-9a-f]{32}", file.name)]
        for file in left:
            claim.delete(f"{UNFINISHED}/{file.name}")
        freed = watched(lambda work: _core.Reader(claim).sweep(roots, work), watcher)
        return freed + sum(file.size for file in left)


class Verified(NamedTuple):
    """What a check of a repository has found."""

    snapshots: list[Snapshot]
    # The repository's own files.
    damaged: list[str]
    missing: list[str]
    # By ID, the paths that cannot be restored.
    lost: dict[str, list[str]]


def verify(repository: Repository, repair: bool, watcher: Watcher) -> Verified:
    with (
        _exclusive_claim(repository)
        if repair
        else contextlib.nullcontext(repository.store) as store
    ):
        snapshots, records = repository.snapshots()
        roots = [snapshot.root for snapshot in snapshots]
        damaged, missing, paths = watched(
            lambda work: _core.Reader(store).verify(roots, repair, work), watcher
        )
    for stray in repository.strays():
        watcher.warn(f"{stray} is not named as a record is")
    # One that was forgotten meanwhile has rightly lost its files.
    kept = set(repository.names())
    pairs = zip(snapshots, paths, strict=True)
    lost = {snapshot.id: some for snapshot, some in pairs if some and snapshot.name in kept}
    lost |= {id_of(name): ["./"] for name in records}
    return Verified(snapshots, [*damaged, *(f"snapshots/{n}" for n in records)], missing, lost)


@contextlib.contextmanager
def _exclusive_claim(repository: Repository) -> Iterator[Claim]:
    with claimed(repository.store, Purpose.SWEEP, lambda waited: waited < _LONGEST_WAIT) as claim:
        yield claim
