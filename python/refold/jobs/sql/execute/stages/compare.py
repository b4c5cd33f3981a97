"""Gives a small stage that has run whole a delta, by a comparison with its last version."""

from refold.jobs.sql.duck import results, syntax
from refold.jobs.sql.execute.stages import costs, work
from refold.jobs.sql.execute.stages.storage import PLACE, StageFile, StageFiles, StageStore
from refold.jobs.sql.execute.stages.work import WorkTables
from refold.jobs.sql.plan.stages.stage import Stage


def succession(
    stage: Stage, old: StageFiles | None, base: StageFile, store: StageStore, tables: WorkTables
) -> tuple[StageFiles, StageFiles]:
    """The stage's files now that it has that new `base`, and those that lead up to its rows."""
    new, columns = StageFiles.of_base(base), stage.stored
    if not old or max(old.latest.rows, base.rows) > costs.MOST_COMPARED:
        return new, new
    before, after = store.rows(old, columns), store.rows(new, columns)
    sides = work.weighted(after, columns, 1), work.weighted(before, columns, -1, PLACE)
    changes, count = tables.table(work.netted(sides, columns, has_places=True))
    if not count and stage.has_order:
        # Such a stage has no log, so a row's place is its number.
        numbered = [*columns, (f"{syntax.RESERVED}number", "BIGINT")]
        after, before = (results.renamed(f"FROM {rows}", numbered) for rows in (after, before))
        sides = work.weighted(after, numbered, 1), work.weighted(before, numbered, -1)
        _, count = tables.table(work.netted(sides, numbered, has_places=False))
    if not count:
        store.discard(new, old)
        return old, old
    past = store.with_log(old, columns, changes)
    return StageFiles.of_base(base, past.latest.id), past
