"""A script's table that outlives its session, for the later statements of a connection."""

import contextlib
import dataclasses
import os
import weakref
from collections.abc import Iterable

from refold.cache.result import Result
from refold.cache.scratch import Scratch
from refold.cache.store import link
from refold.jobs.sql.execute.stages.inputs import ScriptTable, StageRows
from refold.jobs.sql.execute.stages.storage import StageStore


class LastingTable:
    """A `table` with links of its own to its files, in `folder`. No eviction can take those."""

    def __init__(self, table: ScriptTable, store: StageStore, folder: Scratch) -> None:
        rows = table.source
        assert isinstance(rows, StageRows)
        # Its inputs and its rule would keep their session in memory.
        self._stage = dataclasses.replace(table.stage, inputs={}, rule=None)
        self._files, self._past = rows.files, rows.past
        self._name, self._columns, self._origin = table.name, table.columns, table.origin
        self._has_order, self._is_expected_to_grow = table.has_order, table.is_expected_to_grow
        self._paths = {one: folder.new_path() for one in (*rows.files.digests, *rows.past.digests)}
        weakref.finalize(self, _unlink, self._paths.values())
        for digest, path in self._paths.items():
            link(store.paths[digest], path)

    def exists(self) -> bool:
        return all(map(os.path.exists, self._paths.values()))

    def opened(self, store: StageStore) -> ScriptTable:
        """The same table in the session of that `store`."""
        for digest, path in self._paths.items():
            store.attach(Result(bytes.fromhex(digest), path, {}))
        store.pasts[self._files.latest.id] = self._past
        rows = StageRows(self._stage, store, self._files)
        table = ScriptTable(self._name, self._stage, rows, self._columns, self._origin)
        table.has_order, table.is_expected_to_grow = self._has_order, self._is_expected_to_grow
        return table


def _unlink(paths: Iterable[str]) -> None:
    for path in paths:
        with contextlib.suppress(OSError):
            os.unlink(path)
