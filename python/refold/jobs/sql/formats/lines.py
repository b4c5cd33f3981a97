"""Text in which every line is a record and the user gives the types, as in `read_lines`."""

from collections.abc import Sequence
from typing import ClassVar

from refold import _core
from refold.engine.job import Split
from refold.jobs.sql.duck import syntax
from refold.jobs.sql.duck.database import Worker
from refold.jobs.sql.formats.reference import Reference
from refold.jobs.sql.formats.table import Table, context_of, feed

_REQUIRED = {"auto_detect": False, "header": False, "quote": "", "escape": "", "strict_mode": False}


def is_lines(reference: Reference) -> bool:
    return "columns" in reference.options and _REQUIRED.items() <= reference.options.items()


class LinesTable(Table):
    OPTIONS: ClassVar = dict.fromkeys((*_REQUIRED, "columns", "delim", "nullstr", "max_line_size"))

    def _detect(self) -> dict[str, str]:
        # DuckDB takes the kind of line end from a file's first line.
        known = self.work.run.recall(f"line ends{self.label}") or {}
        names = [source.outline.first[:12].hex() for source in self.sources]
        for name, source in zip(names, self.sources, strict=True):
            if name not in known:
                first, ended, _ = source.first_chunk().partition(b"\n")
                known[name] = "\\r\\n" if ended and first.endswith(b"\r") else "\\n"
        self._line_ends: list[str] = [known[name] for name in names]
        self.work.run.remember(f"line ends{self.label}", {name: known[name] for name in names})
        options = {**self._options(), "hive_partitioning": False}
        reader = syntax.call("read_csv", self.work.mirror.blank(self.paths[0]), options)
        return dict(self.work.database.main.describe(f"FROM {reader}"))

    def _context(self, index: int) -> object:
        return self._line_ends[index]

    def _may_share(self) -> bool:
        return len(set(self._line_ends)) == 1

    def _reading(self) -> object:
        return self._options()

    def _read(self, split: Split, names: Sequence[str], worker: Worker) -> str:
        path = feed(worker, split, lambda file, p: _core.copy_lines(file, p.span(), worker.feed))
        fixed = {"new_line": context_of(split[0]), "parallel": False}
        return syntax.call("read_csv", path, self._options() | fixed)
