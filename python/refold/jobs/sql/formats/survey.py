"""The job that checks a table's records and counts the classes of value in each column.

Its results are the core's surveys, which the core merges, and from which it infers the types.
"""

import json
from collections.abc import Mapping, Sequence, Set
from typing import Any, NamedTuple

from refold import _core
from refold.cache.keys import key_of
from refold.cache.result import Result, paths_of
from refold.cache.scratch import Scratch
from refold.engine.job import EarlierMerge, FixedIdentity, Job, Splitting
from refold.inputs.layout import Problem, encoded
from refold.inputs.source import Piece
from refold.inputs.tree import Node, Split
from refold.jobs.sql.formats.sampling import Draw, Sampling, SplitStart, start_of
from refold.run.evaluator import Evaluator, Phase

# The start of a value or a record as its `text`, and `at` which `file` and `line` it stands.
Sighting = Mapping[str, Any]


class Findings(NamedTuple):
    """What a table's survey shows: the fields of the core's `Inferred`, and how to place them."""

    records: int
    widest: int
    # By kind, the `count` of records and the `first`.
    events: Mapping[str, Any]
    problem: Problem | None
    columns: Sequence[dict[str, Any]]
    stray: Sighting | None
    paths: Sequence[str]
    # Under `--sample`, the splits that were left out.
    unsurveyed: Set[SplitStart] = frozenset()

    def where(self, sighting: Sighting) -> str:
        """A line is known only if all before it are counted."""
        path = self.paths[sighting["at"]["file"] - 1]
        return path if self.unsurveyed else f"{path}, line {sighting['at']['line'] + 1}"


class Surveyor(NamedTuple):
    """The surveyor of one table. `options` are the core's `ValueOptions` that a survey needs."""

    paths: Sequence[str]
    options: Mapping[str, Any]
    splitting: Splitting
    evaluator: Evaluator
    scratch: Scratch
    sampling: Sampling | None

    def findings(self, root: Node, more: Mapping[str, Any]) -> Findings:
        """`more` are the options that only the types depend on."""
        task = _SurveyTask(encoded(self.options), self.scratch)
        identity = FixedIdentity(key_of("survey", task.options))
        job = Job(identity, task.map, task.merge, splitting=self.splitting)

        def results_over(tree: Node) -> Sequence[Result]:
            return self.evaluator.evaluate(tree, job, phase=Phase.SURVEY).results

        def inferred(survey: bytes) -> Findings:
            found = json.loads(_core.infer(survey, encoded({**self.options, **more})))
            return Findings(**found, paths=self.paths)

        if self.sampling and not self.sampling.surveys_all:
            draw = self.sampling.draw(root, job, self.evaluator)
            if draw.left:
                found = inferred(_of_draw(draw, results_over(draw.view(root))))
                if not found.problem:
                    return found._replace(unsurveyed={*map(start_of, draw.left)})
        [result] = results_over(root)
        return inferred(_load(result))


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

    options: bytes
    scratch: Scratch

    def map(self, split: Split[Piece]) -> Result:
        return self._merged([*map(self._look, split)])

    def merge(self, results: Sequence[Result], earlier: EarlierMerge | None) -> Result:
        return self._merged([*map(_load, results)])

    def _look(self, piece: Piece) -> bytes:
        with piece.open() as file:
            return _core.TablePiece(file, piece.span(), layout_of(piece)).survey(self.options)

    def _merged(self, surveys: Sequence[bytes]) -> Result:
        with open(path := self.scratch.new_path(), "wb") as file:
            file.write(surveys[0] if len(surveys) == 1 else _core.merge_surveys(surveys))
        return Result.of(path, {})


def _load(result: Result) -> bytes:
    with open(result.path, "rb") as file:
        return file.read()
