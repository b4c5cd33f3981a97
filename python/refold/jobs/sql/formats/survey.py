"""The job that finds the forms of value in a table, from which its types follow.

Merging is a union, so a column widens when an odd value arrives, and narrows when it goes.

A result has one finding for each file, since DuckDB detects types file by file. Files whose
findings would lead to the same types are folded into one, so a result stays small.
"""

import json
from collections.abc import Callable, Sequence, Set
from typing import IO, Any, NamedTuple, Protocol

from refold import _core
from refold.cache.keys import key_of
from refold.cache.result import Result, paths_of
from refold.cache.scratch import Scratch
from refold.engine.job import EarlierMerge, FixedIdentity, Job, Splitting
from refold.inputs.source import Piece
from refold.inputs.tree import Node, Split
from refold.jobs.sql.formats.format import Inference
from refold.jobs.sql.formats.sampling import Draw, SplitStart, start_of
from refold.jobs.sql.formats.table import TableFiles
from refold.run.evaluator import Phase

# What was found in a file or in part of one. Beside the format's own fields it has `lines`, and
# `file`: the number of files that start before this one does, or -1 if its start lies further left.
Finding = dict[str, Any]
# Each form with the line and the value in which it first appears.
Forms = dict[str, list[Any]]

_FAULTS = {
    "quote": "a quote is not closed, or text follows a closing quote",
    "line end": "its line end is not of the same kind as the first line's",
    "comment": "it holds the comment character",
    "encoding": "it is not UTF-8",
    "too long": "a record is longer than 256 MiB",
    "not an object": "it is not one whole JSON object",
    "too many keys": f"there are over {_core.MOST_JSON_PLACES:,} keys or 100 levels of nesting",
}


class Problem(NamedTuple):
    """The first record that does not fit its format."""

    file: int
    line: int
    fault: str
    fields: int

    def describe(self, paths: Sequence[str]) -> str:
        what = _FAULTS.get(self.fault) or f"it has {self.fields} field" + "s" * (self.fields != 1)
        return f"{paths[self.file]}, line {self.line + 1}: {what}"


class Surveyor(Protocol):
    """A format's part of a survey."""

    def look(self, file: IO[bytes], piece: Piece) -> tuple[Finding, tuple[int, str, int] | None]:
        """The finding, and the first problem."""

    def add(self, finding: Finding, later: Finding) -> None:
        """Add to `finding` what was found after its `lines`."""

    def signature(self, finding: Finding) -> object:
        """Equal for two files if the types are the same without one of them."""


class Survey(NamedTuple):
    """What has been found in a table."""

    findings: list[Finding]
    problem: Problem | None
    # Under `--sample`, the splits that were left out.
    unsurveyed: Set[SplitStart] = frozenset()


def survey(
    files: TableFiles,
    contexts: Sequence[object],
    spans_files: bool,
    surveyor: Surveyor,
    inference: Inference,
) -> Survey:
    """`surveyor` is a frozen value, which stands for all that its findings depend on."""
    root, task = files.tree(contexts), _SurveyTask(surveyor, inference.cache.scratch)
    identity = FixedIdentity(key_of("survey", type(surveyor).__name__, surveyor))
    splitting = Splitting(files.split_limit(), spans_files and files.should_share_splits())
    job, sampling = Job(identity, task.map, task.merge, splitting=splitting), inference.sampling

    def results_over(tree: Node) -> Sequence[Result]:
        return inference.evaluator.evaluate(tree, job, phase=Phase.SURVEY).results

    if sampling and not sampling.surveys_all:
        draw = sampling.draw(root, job, inference.evaluator)
        # A problem's line is known only once all before it are counted.
        if (
            draw.left
            and not (found := task.of_draw(draw, results_over(draw.view(root))))["problem"]
        ):
            return Survey(found["findings"], None, {*map(start_of, draw.left)})
    [found] = map(_load, results_over(root))
    return Survey(found["findings"], found["problem"] and Problem(*found["problem"]))


def forms_of(sightings: Sequence[tuple[str, int, str]]) -> Forms:
    return {form: [line, example] for form, line, example in sightings}


def add_forms(forms: Forms, later: Forms, lines: int) -> None:
    for form, (line, example) in later.items():
        if form not in forms and (len(forms) <= _core.MOST_FORMS or form == _core.TEXT_FORM):
            forms[form] = [lines + line, example]


class _SurveyTask(NamedTuple):
    """The tasks of a survey."""

    surveyor: Surveyor
    scratch: Scratch

    def of_draw(self, draw: Draw, results: Sequence[Result]) -> dict[str, Any]:
        """What is found in the `results` of the splits that are cached or drawn."""
        paths_of(results)
        found, left = iter(results), {node.name for node in draw.left}

        def read(node: Node) -> dict[str, Any]:
            if node.name not in left:
                return _load(next(found))
            return {"files": int(start_of(node)[1] == 0), "findings": [], "problem": None}

        return _load(self._combine(draw.nodes, read))

    def map(self, split: Split[Piece]) -> Result:
        return self._combine(split, self._look)

    def merge(self, results: Sequence[Result], earlier: EarlierMerge | None) -> Result:
        return self._combine(results, _load)

    def _look(self, piece: Piece) -> dict[str, Any]:
        with piece.open() as file:
            finding, problem = self.surveyor.look(file, piece)
        starts = int(piece.offset == 0)
        findings = [{**finding, "file": starts - 1}]
        return {
            "files": starts,
            "findings": findings,
            "problem": problem and [starts - 1, *problem],
        }

    def _combine(self, parts: Sequence[Any], read: Callable[[Any], dict[str, Any]]) -> Result:
        files, problem = 0, None
        findings: list[Finding] = []
        for part in map(read, parts):
            if part["problem"] and not problem:
                file, line, *fault = part["problem"]
                before = findings[-1]["lines"] if findings and file < 0 else 0
                problem = [files + file, before + line, *fault]
            for finding in part["findings"]:
                if findings and findings[-1]["file"] == files + finding["file"]:
                    self.surveyor.add(findings[-1], finding)
                    findings[-1]["lines"] += finding["lines"]
                else:
                    findings.append({**finding, "file": files + finding["file"]})
            files += part["files"]
        path = self.scratch.new_path()
        with open(path, "w") as out:
            found = {"files": files, "findings": self._folded(findings), "problem": problem}
            out.write(json.dumps(found))
        return Result.of(path, {})

    def _folded(self, findings: list[Finding]) -> list[Finding]:
        """The first and the last file may go on in a neighbouring result, so they stay apart."""
        inner: dict[str, Finding] = {}
        for finding in findings[1:-1]:
            kept = inner.setdefault(json.dumps(self.surveyor.signature(finding)), finding)
            if kept is not finding:
                self.surveyor.add(kept, finding)
        return [*findings[:1], *inner.values(), *findings[1:][-1:]]


def _load(result: Result) -> dict[str, Any]:
    with open(result.path, "rb") as file:
        found: dict[str, Any] = json.load(file)
    return found
