"""The job that checks a table's records and counts the classes of value in each column.

Its results are the core's surveys, which the core merges, and from which it infers the types.
"""

import contextlib
import functools
import json
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from refold import _core
from refold.cache.columns import column_key
from refold.cache.entry import EntryKind
from refold.cache.keys import key_of
from refold.cache.result import Result, paths_of
from refold.cache.scratch import Scratch
from refold.engine.evaluate import Evaluated
from refold.engine.executor import each
from refold.engine.job import EarlierMerge, FixedIdentity, Job, Splitting
from refold.engine.plan import Map, walk
from refold.inputs.layout import encoded
from refold.inputs.source import Piece
from refold.inputs.tree import Node, Split
from refold.jobs.sql.formats.findings import Findings
from refold.jobs.sql.formats.format import Inference
from refold.jobs.sql.formats.parsed import core_piece
from refold.jobs.sql.formats.sampling import Draw, start_of
from refold.jobs.sql.formats.table import TableFiles
from refold.run.evaluator import Phase

# A survey's task is cheaper than a step's, so its splits are so many times as large.
_COARSER = 2


class _Known(NamedTuple):
    """All that any query's survey has shown of one version of a table."""

    keys: Sequence[str]
    survey: str
    # In hex, the keys of the results from which it was made. The next edit needs those.
    roots: Sequence[str]


# By the options and the root's name.
_KNOWN = EntryKind("known columns", _Known._make)


class Surveyor(NamedTuple):
    """The surveyor of one table. `options` are the core's `ValueOptions` that a survey needs."""

    files: TableFiles
    options: Mapping[str, Any]
    inference: Inference

    def findings(self, root: Node, keys: Sequence[str], more: Mapping[str, Any]) -> Findings:
        """Of at least the columns with these `keys`. `more` are the options for the types alone."""
        sampling, evaluator = self.inference.sampling, self.inference.evaluator

        def inferred(survey: bytes) -> Findings:
            found = json.loads(_core.infer(survey, encoded({**self.options, **more})))
            return Findings(**found, paths=self.files.paths)

        if sampling and not sampling.surveys_all:
            draw = sampling.draw(root, self._job(keys), evaluator)
            if draw.left:
                found = inferred(_of_draw(draw, self._evaluate(draw.view(root), keys).results))
                if not found.problem:
                    return found._replace(unsurveyed={*map(start_of, draw.left)})
        if not self.files.parsed or column_key(None) in keys:
            return inferred(_load(*self._evaluate(root, keys).results))

        entry = self.inference.cache.entry(_KNOWN, encoded(self.options), root.name)
        known = entry.load()
        lacking = sorted({*keys} - {*known.keys}) if known else keys
        if known and not lacking:
            return inferred(known.survey.encode())
        done = self._evaluate(root, lacking)
        survey, roots = _load(*done.results), [done.key.hex()] if done.key else []
        if known:
            survey = _core.widen_survey(known.survey.encode(), survey, lacking)
            lacking, roots = [*known.keys, *lacking], [*known.roots, *roots]
        # A fault in one column must not stop a query on the others.
        if not (found := inferred(survey)).problem:
            entry.save(_Known(lacking, survey.decode(), roots), map(bytes.fromhex, roots))
        return found

    def _job(self, keys: Sequence[str]) -> Job:
        files, store = self.files, self.files.store
        task = _SurveyTask(keys, encoded(self.options), store, self.inference.cache.scratch)
        limit = files.coarse_limit() * (_COARSER if store and not files.is_sampled else 1)
        splitting = Splitting(limit, files.should_share_splits())
        identity = FixedIdentity(key_of("survey", task.options, keys))
        return Job(identity, task.map, task.merge, splitting=splitting)

    def _evaluate(self, root: Node, keys: Sequence[str]) -> Evaluated:
        job = self._job(keys)
        if self.files.parsed and any(source.is_packed for source in self.files.sources):
            steps = walk(self.inference.evaluator.plan(root, job).steps)
            pieces = [p for step in steps if isinstance(step, Map) for p in step.node.pieces()]
            self._unpack(pieces, keys, self.files.parsed.store)
        return self.inference.evaluator.evaluate(root, job, phase=Phase.SURVEY)

    def _unpack(
        self, pieces: Sequence[Piece], keys: Sequence[str], store: _core.ColumnStore
    ) -> None:
        """Parse what compressed files lack, several at once and with no copy on the disk."""
        lacking = {
            piece.source: layout_of(piece)
            for piece in pieces
            if piece.source.is_packed and store.lacking(core_piece(piece, layout_of(piece)), keys)
        }
        tasks = [
            functools.partial(source.unpack_for, follower, self.inference.options.chunk_size)
            for source, layout in lacking.items()
            if (follower := store.follower(layout, keys))
        ]
        each(tasks, self.inference.executor)


def layout_of(piece: Piece) -> bytes:
    """For the core. A piece's context is its file's layout, and the values of its path."""
    return encoded(json.loads(piece.context)[0])


def _of_draw(draw: Draw, results: Sequence[Result]) -> bytes:
    """The survey of the splits that are cached or drawn, whose `results` these are."""
    paths_of(results)
    found, left = iter(results), {node.name for node in draw.left}
    return _core.merge_surveys(
        [
            _core.unseen_survey(start_of(node)[1] == 0) if node.name in left else _load(next(found))
            for node in draw.nodes
        ]
    )


class _SurveyTask(NamedTuple):
    """The tasks of a survey."""

    keys: Sequence[str]
    options: bytes
    store: _core.ColumnStore | None
    scratch: Scratch

    def map(self, split: Split[Piece]) -> Result:
        return self._merged([*map(self._look, split)])

    def merge(self, results: Sequence[Result], earlier: EarlierMerge | None) -> Result:
        return self._merged([*map(_load, results)])

    def _look(self, piece: Piece) -> bytes:
        with contextlib.ExitStack() as files:
            given = core_piece(piece, layout_of(piece), files)
            return _core.survey(given, self.keys, self.options, self.store)

    def _merged(self, surveys: Sequence[bytes]) -> Result:
        with open(path := self.scratch.new_path(), "wb") as file:
            file.write(surveys[0] if len(surveys) == 1 else _core.merge_surveys(surveys))
        return Result.of(path, {})


def _load(result: Result) -> bytes:
    with open(result.path, "rb") as file:
        return file.read()
