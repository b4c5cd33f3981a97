"""The job that checks a table's records and counts the classes of value in each column.

Its results are the core's surveys, which the core merges, and from which it infers the types.
"""

import contextlib
import json
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from refold import _core
from refold.cache.columns import column_key
from refold.cache.entry import EntryKind
from refold.cache.keys import key_of
from refold.cache.result import Result, paths_of
from refold.cache.scratch import Scratch
from refold.engine.evaluate import Evaluated
from refold.engine.job import EarlierMerge, FixedIdentity, Job, Splitting
from refold.engine.plan import Map, walk
from refold.inputs.layout import encoded
from refold.inputs.source import Piece
from refold.inputs.tree import Node, Split
from refold.jobs.sql.formats.findings import Findings
from refold.jobs.sql.formats.format import Inference
from refold.jobs.sql.formats.parsed import core_piece
from refold.jobs.sql.formats.rows import TableRows, unpack_for
from refold.jobs.sql.formats.sampling import Draw, start_of
from refold.jobs.sql.formats.survey_delta import SurveyPatch
from refold.jobs.sql.formats.table import TableFiles
from refold.run.evaluator import Phase

# A survey's task is cheaper than a step's, so its splits are so many times as large.
_COARSER = 2


class _Known(NamedTuple):
    """The merged surveys of one version of a table, over all the columns that queries have used."""

    keys: Sequence[str]
    survey: str
    # In hex, the keys of the results from which it was made. The next edit needs those.
    roots: Sequence[str]


# By the options and the root's name.
_KNOWN = EntryKind("known columns", _Known._make)


class _Latest(NamedTuple):
    """The latest survey of a table whose rows are compared, and the id of its version."""

    version: int
    keys: Sequence[str]
    survey: str
    # Whether the delta rule has made it, so that the tree's results are out of date.
    is_patched: bool


# By the key of the table's rows, the options, and the keys that were asked for.
_LATEST = EntryKind("latest survey", _Latest._make)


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
        if not ((rows := self.files.rows) and rows.version and rows.version.id is not None):
            return self._by_tree(root, keys, inferred)[0]
        entry = self.inference.cache.entry(_LATEST, rows.key, encoded(self.options), keys)
        latest = entry.load()
        if latest and latest.version == rows.version.id:
            return inferred(latest.survey.encode())
        if latest and (patched := self._by_rule(root, latest, rows)):
            found, now = (
                inferred(patched),
                _Latest(rows.version.id, latest.keys, patched.decode(), True),
            )
        else:
            found, known = self._by_tree(root, keys, inferred)
            now = _Latest(rows.version.id, known.keys, known.survey, False)
        if self.inference.cache.takes_columns and not found.problem:
            entry.save(now)
        return found

    def _by_rule(self, root: Node, latest: _Latest, rows: TableRows) -> bytes | None:
        has_keys = rows.version and {*latest.keys} <= {*rows.version.keys}
        if not (
            has_keys
            and (rows.is_scattered or latest.is_patched)
            and (delta := rows.delta(latest.version))
        ):
            return None
        patch = SurveyPatch(latest.survey.encode(), delta, root, self._task(latest.keys).look)
        return patch.apply(self.inference.executor)

    def _by_tree(
        self, root: Node, keys: Sequence[str], inferred: Callable[[bytes], Findings]
    ) -> tuple[Findings, _Known]:
        if not self.files.parsed or column_key(None) in keys:
            survey = _load(*self._evaluate(root, keys).results)
            return inferred(survey), _Known(keys, survey.decode(), [])
        entry = self.inference.cache.entry(_KNOWN, encoded(self.options), root.name)
        known = entry.load()
        lacking = sorted({*keys} - {*known.keys}) if known else keys
        if known and not lacking:
            return inferred(known.survey.encode()), known
        done = self._evaluate(root, lacking)
        survey, roots = _load(*done.results), [done.key.hex()] if done.key else []
        if known:
            survey = _core.widen_survey(known.survey.encode(), survey, lacking)
            lacking, roots = [*known.keys, *lacking], [*known.roots, *roots]
        known = _Known(lacking, survey.decode(), roots)
        # A fault in one column must not stop a query on the others.
        if not (found := inferred(survey)).problem:
            entry.save(known, map(bytes.fromhex, roots))
        return found, known

    def _task(self, keys: Sequence[str]) -> "_SurveyTask":
        return _SurveyTask(
            keys, encoded(self.options), self.files.store, self.inference.cache.scratch
        )

    def _job(self, keys: Sequence[str]) -> Job:
        files, store, task = self.files, self.files.store, self._task(keys)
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
        """Parse what compressed files lack."""
        lacking = {
            piece.source: layout_of(piece)
            for piece in pieces
            if piece.source.is_packed and store.lacking(core_piece(piece, layout_of(piece)), keys)
        }
        followers = {source: store.follower(layout, keys) for source, layout in lacking.items()}
        unpack_for(followers, self.inference.options, self.inference.executor)


def layout_of(piece: Piece) -> bytes:
    """For the core. A piece's context is its file's layout, and the values of its path."""
    return encoded(json.loads(piece.context)[0])


def core_input(
    piece: Piece | _core.SelectedRows, files: contextlib.ExitStack
) -> "_core._TableInput":
    return core_piece(piece, layout_of(piece), files) if isinstance(piece, Piece) else piece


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
        return self._stored(self.look(split, True))

    def merge(self, results: Sequence[Result], earlier: EarlierMerge | None) -> Result:
        return self._stored(_core.merge_surveys([*map(_load, results)]))

    def look(self, pieces: Sequence[Piece | _core.SelectedRows], has_values: bool) -> bytes:
        surveys = []
        for piece in pieces:
            with contextlib.ExitStack() as files:
                given = core_input(piece, files), self.keys, self.options, self.store
                surveys.append(_core.survey(*given, has_values))
        return surveys[0] if len(surveys) == 1 else _core.merge_surveys(surveys)

    def _stored(self, survey: bytes) -> Result:
        with open(path := self.scratch.new_path(), "wb") as file:
            file.write(survey)
        return Result.of(path, {})


def _load(result: Result) -> bytes:
    with open(result.path, "rb") as file:
        return file.read()
