"""`--check`: has DuckDB answer from scratch, over a second reading of the files, and compares.

The two may differ where SQL leaves the answer open: in the order of rows that tie, in which of
them a LIMIT keeps, in the rounding of sums, and in functions such as `first` and `random`.
"""

import itertools
import math
import re
from collections.abc import Iterator, Sequence
from typing import Any

from refold.cache.scratch import Scratch
from refold.errors import RefoldError, UncheckableError
from refold.jobs.sql.bind.functions import Functions, Nature
from refold.jobs.sql.bind.query import OpenQuery
from refold.jobs.sql.bind.row_wise import is_row_wise
from refold.jobs.sql.duck import syntax
from refold.jobs.sql.duck.connection import Columns, Connection
from refold.jobs.sql.duck.database import Database
from refold.jobs.sql.duck.syntax import Tree, mentions
from refold.jobs.sql.execute.reread import Rereader
from refold.jobs.sql.formats.opening import AnyTable, OpenTables
from refold.jobs.sql.formats.table import Table
from refold.jobs.sql.formats.text_reader import TextTableReader

_OPEN = re.compile(
    "first|last|any_value|arbitrary|list|array_agg|string_agg|group_concat|listagg|mode"
    "|arg_?(min|max).*|(min|max)_by|approx_(quantile|top_k)|reservoir_quantile|json_group_.*"
)
_SAME_IN_ONE_RUN = re.compile(
    "(get_)?current_.*|now|today|transaction_timestamp|ag[eo]|getvariable|pg_.*_time"
)
# These subtract large numbers from each other, which magnifies rounding.
_TOUCHY = re.compile("stddev|var|covar|corr|regr_|sem$|skewness|kurtosis")
_OURS, _THEIRS = (syntax.RESERVED + name for name in ("ours", "theirs"))

_Row = tuple[Any, ...]


class QueryCheck:
    """The check of one query."""

    def __init__(
        self,
        query: OpenQuery,
        is_volatile: bool,
        opened: OpenTables,
        functions: Functions,
        database: Database,
        scratch: Scratch,
    ) -> None:
        self._tree, self._is_volatile, self._tables = query.tree, is_volatile, query.tables
        self._opened, self._functions, self._database = opened, functions, database
        self._rereader = Rereader(database, scratch)
        self._sources: dict[str, str] = {}

    def ours(self, sql: str) -> str:
        """Run `sql`, and give a query for its rows."""
        if self._is_volatile:
            self._database.stop_clock(but=self._functions.macros())
        return self._database.main.materialise(sql, _OURS)

    def from_scratch(self) -> str:
        """As `ours`, from a run that takes only the dialects and the types from refold."""
        split = (table for table in self._tables.values() if isinstance(table, Table))
        if any(source.waiting for table in split for source in table.files.sources):
            raise UncheckableError(
                "--check cannot judge this answer, as DuckDB would read the unfinished line"
            )
        self._sources = {stub: self._source(table) for stub, table in self._tables.items()}
        return self._from_scratch(self._tree)

    def _source(self, table: AnyTable) -> str:
        if isinstance(table, Table) and isinstance(reader := table.schema.reader, TextTableReader):
            return self._rereader.sql(table, reader)
        return self._opened.whole(table)

    def _from_scratch(self, tree: Tree) -> str:
        main = self._database.main
        return main.materialise(syntax.fill(main.render(tree), self._sources), _THEIRS)

    def compare(self, ours: str, theirs: str) -> str:
        main, tree, functions = self._database.main, self._tree, self._functions
        columns, found = main.describe(ours), main.describe(theirs)
        if columns != found:
            raise _failure(f"the columns are {_listed(columns)}, and from scratch {_listed(found)}")

        items = tree.get("select_list", [])
        # Stars stand for several columns, so only items before the first can be told by position.
        known = list(itertools.takewhile(lambda item: not syntax.has_star(item), items))
        left_out = {index for index, item in enumerate(known) if _is_open(item, functions)}
        is_touchy = any(_TOUCHY.match(syntax.function_name(node)) for node in syntax.walk(tree))
        comparison = _RowComparison(main, columns, left_out, 1e-5 if is_touchy else 1e-9)
        difference = comparison.in_order(_promised_order(tree, known, columns, functions))
        if not difference and (difference := comparison.as_sets()):
            unlimited = [m for m in tree["modifiers"] if m["type"] != "LIMIT_MODIFIER"]
            if unlimited != tree["modifiers"]:
                self._from_scratch(tree | {"modifiers": unlimited})
                difference = comparison.as_sets(allow_more=True)

        rest: Tree = tree | {"select_list": items[len(known) :], "modifiers": []}
        is_distinct_on = any(modifier.get("distinct_on_targets") for modifier in tree["modifiers"])
        if difference and (
            is_distinct_on or _is_open(rest, functions) or _sorts_by(tree, left_out)
        ):
            raise UncheckableError(
                f"SQL leaves part of this answer open, so --check cannot judge it: {difference}"
            )
        if difference:
            raise _failure(difference)
        names = ", ".join(columns[index][0] for index in sorted(left_out))
        but = f", leaving aside {names}, which SQL leaves open" if names else ""
        readers = " and ".join(sorted(self._rereader.readers))
        read = f". {readers} read the text again, and SQL gave it refold's types" if readers else ""
        return f"DuckDB gave the same answer from scratch{but}{read}"


class _RowComparison:
    """A comparison of the two answers' rows, in which numbers may differ by a `rounding`."""

    def __init__(
        self, main: Connection, columns: Columns, left_out: set[int], rounding: float
    ) -> None:
        self._main, self._rounding = main, rounding
        self._inexact = {
            i for i, (_, kind) in enumerate(columns) if re.search("DOUBLE|FLOAT", kind)
        }
        self._compared = sorted(set(range(len(columns))) - left_out, key=self._inexact.__contains__)

    def in_order(self, keys: Sequence[int]) -> str | None:
        """Compares the number of rows, and the columns `keys` row by row."""
        keys = [index for index in keys if index in self._compared]
        pairs = itertools.zip_longest(self._rows(_OURS, keys), self._rows(_THEIRS, keys))
        for number, (ours, theirs) in enumerate(pairs, start=1):
            if not _are_close(ours, theirs, self._rounding):
                return f"row {number} has {_shown(ours)}, and from scratch {_shown(theirs)}"
        return None

    def as_sets(self, allow_more: bool = False) -> str | None:
        theirs = self._rows(_THEIRS, self._compared, ordered=True)
        for row in self._rows(_OURS, self._compared, ordered=True):
            candidates = theirs if allow_more else [nearest := next(theirs, None)]
            if not any(_are_close(row, candidate, self._rounding) for candidate in candidates):
                instead = "" if allow_more else f", but {_shown(nearest)}"
                return f"from scratch there is no row {_shown(row)}{instead}"
        return None

    def _rows(self, table: str, columns: Sequence[int], ordered: bool = False) -> Iterator[_Row]:
        values = (f"to_json(c{i})" if i in self._inexact else f"c{i}::VARCHAR" for i in columns)
        order = " ORDER BY " + ", ".join(f"c{i}" for i in columns) if ordered and columns else ""
        return self._main.relation(
            f"SELECT {', '.join([*values, '1'])} FROM {table}{order}"
        ).iter_rows()


_NUMBER = re.compile(r"(-?\d+\.\d+(?:[eE][-+]?\d+)?|-?\d+[eE][-+]?\d+)")


def _are_close(ours: _Row | None, theirs: _Row | None, rounding: float) -> bool:
    if ours == theirs or ours is None or theirs is None:
        return ours == theirs
    mine, fresh = _NUMBER.split(repr(ours)), _NUMBER.split(repr(theirs))
    numbers = zip(map(float, mine[1::2]), map(float, fresh[1::2]), strict=False)
    is_close = all(math.isclose(a, b, rel_tol=rounding, abs_tol=1e-9) for a, b in numbers)
    return mine[::2] == fresh[::2] and is_close


def _promised_order(
    tree: Tree, items: Sequence[Tree], columns: Columns, functions: Functions
) -> list[int]:
    """The columns whose values come in a fixed order."""
    everything = list(range(len(columns)))
    ordering = [m for m in tree["modifiers"] if m["type"] == "ORDER_MODIFIER"]
    if not ordering:
        limits = [m for m in tree["modifiers"] if m["type"] != "LIMIT_MODIFIER"]
        return everything if is_row_wise(tree | {"modifiers": limits}, functions) else []
    names, keys = [name.lower() for name, _ in columns], []
    unnamed = [item | {"alias": ""} for item in items]
    for key in (order["expression"] for order in ordering[0]["orders"]):
        name = ".".join(key.get("column_names", ())).lower()
        if syntax.is_a(key, "STAR"):
            keys += everything
        elif position := syntax.integer(key):
            keys.append(position - 1)
        elif name in names or key in unnamed:
            keys.append(names.index(name) if name in names else unnamed.index(key))
        else:
            break
    # Two sums that are equal but for rounding may come in either order, and so may what follows.
    inexact = (at for at, key in enumerate(keys) if re.search("DOUBLE|FLOAT", columns[key][1]))
    return keys[: next(inexact, len(keys)) + 1]


def _is_open(tree: Tree, functions: Functions) -> bool:
    in_macros = [word.lower() for words in functions.definitions(tree) for word in words]
    if any(_is_random(word, functions) or _OPEN.fullmatch(word) for word in in_macros):
        return True
    for node in syntax.walk(tree):
        name = syntax.function_name(node)
        if _is_random(name, functions) or (
            _OPEN.fullmatch(name) and not node["order_bys"]["orders"]
        ):
            return True
        is_choice = node.get("sample") or node.get("distinct_on_targets") or node.get("limit")
        if is_choice or (syntax.is_a(node, "WINDOW") and _numbers_rows(node)):
            return True
    return False


def _is_random(name: str, functions: Functions) -> bool:
    return functions.nature(name) == Nature.VOLATILE and not _SAME_IN_ONE_RUN.fullmatch(name)


def _numbers_rows(window: Tree) -> bool:
    """Whether it tells apart rows that tie."""
    by_position = "row_number|ntile|lead|lag|(first|last|nth)_value"
    name = window["function_name"].lower()
    return bool(re.fullmatch(by_position, name) or _OPEN.fullmatch(name) or "ROWS" in window["end"])


def _sorts_by(tree: Tree, columns: set[int]) -> bool:
    """Whether which rows there are, or their order, may rest on those columns."""
    aliases = {tree["select_list"][index]["alias"].lower() for index in columns}
    rest = [tree.get("having") or {}, tree.get("qualify") or {}, *tree["modifiers"]]
    keys = [order["expression"] for m in tree["modifiers"] for order in m.get("orders", ())]
    by_place = any(syntax.is_a(k, "STAR") or (syntax.integer(k) or 0) - 1 in columns for k in keys)
    return bool(columns) and (by_place or bool(aliases & mentions(rest)))


def _listed(columns: Columns) -> str:
    return ", ".join(f"{name} {kind}" for name, kind in columns)


def _shown(row: _Row | None) -> str:
    return "no row" if row is None else f"({', '.join(str(value) for value in row[:-1])})"[:300]


def _failure(difference: str) -> RefoldError:
    return RefoldError(
        f"--check found a difference: {difference}.\n"
        "Unless an input changed meanwhile, or rounding explains it, this is a fault in refold. "
        "--refresh drops cached results."
    )
