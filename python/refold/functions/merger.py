"""The `merge` of an engine's job whose results are Python values."""

import os
from collections.abc import Sequence

from refold.cache.scratch import Scratch
from refold.functions import merging
from refold.functions.shipment import Shipment
from refold.functions.workers import Workers
from refold.identity.traced import TracedIdentity

SUBJECT = "in a merge of the splits' results"
_LARGE = 1 << 20
_HARDLY_SMALLER = 0.8


class Merger:
    def __init__(
        self, merge: Shipment, identity: TracedIdentity, workers: Workers, scratch: Scratch
    ) -> None:
        self.identity = identity
        self._merge, self._workers, self._scratch = merge, workers, scratch
        self._only_concatenates = False

    def merge(self, paths: Sequence[str]) -> str | None:
        """None once merges are seen not to shrink: each level would be one more copy of it all."""
        if self._only_concatenates:
            return None
        out = self._scratch.new_path()
        self._workers.call(
            self.identity, lambda: SUBJECT, merging.merge_task, self._merge, paths, out
        )
        before = sum(map(os.path.getsize, paths))
        if len(paths) > 3 and os.path.getsize(out) > max(_LARGE, before * _HARDLY_SMALLER):
            self._only_concatenates = True
        return out
