"""The partitions of a result, each with a digest of its rows."""

import json
import re
import urllib.parse
from collections.abc import Mapping, Sequence, Set
from typing import NamedTuple

from refold.jobs.sql.duck import results, syntax
from refold.jobs.sql.duck.connection import Connection
from refold.jobs.sql.duck.tokens import Token

_NULL = "__HIVE_DEFAULT_PARTITION__"
_PLACE = f"{syntax.RESERVED}place"
# DuckDB's own hash tells all values of these types apart. That of a text is too weak for this.
_OF_ONE_WORD = re.compile(
    r"BOOLEAN|U?(TINYINT|SMALLINT|INTEGER|BIGINT)|DATE|TIME|TIMESTAMP(_[MN]?S| WITH TIME ZONE)?"
    r"|DECIMAL\((\d|1[0-8]),\d+\)"
)


class ResultPartitions(NamedTuple):
    """The `rows` of a query, parted by some `keys`. They are written in one `way`."""

    rows: str
    keys: Sequence[str]
    way: str
    # By the name of each partition. There are none if the keys are not known.
    digests: Mapping[str, str]
    # Whether the order of the rows counts.
    is_ordered: bool

    @classmethod
    def of(
        cls, connection: Connection, rows: str, given: Sequence[Token], way: str, is_ordered: bool
    ) -> "ResultPartitions":
        """`given` is the value of PARTITION_BY. `rows` must give the same rows each time."""
        columns = connection.describe(rows)
        spelt = {name.lower(): name for name, _ in columns}
        names = [(one.string or one.word).lower() for one in given if one.text not in "(,)"]
        if not names or not {*names} <= spelt.keys() or len(spelt) < len(columns):
            return cls(rows, (), way, {}, is_ordered)
        own = cls(rows, [spelt[name] for name in names], way, {}, is_ordered)
        plain = [(f"c{at}", kind) for at, (_, kind) in enumerate(columns)]
        keys = [f"c{[*spelt].index(name)}" for name in names]
        by, hashes = ", ".join(keys), ", ".join(_hashed(*column) for column in plain)
        each = f"SELECT {by}, hash({hashes}) AS h FROM {results.renamed(rows, plain)}"
        if is_ordered:
            rank = f"row_number() OVER (PARTITION BY {by} ORDER BY {_PLACE})"
            each = f"SELECT {by}, hash(h, {rank}) AS h FROM ({_numbered(each)})"
        found = connection.execute(
            f"SELECT {_texts(keys)}, count(*), sum(hash(h)) FROM ({each}) GROUP BY {by}"
        )
        return own._replace(digests={own._name(texts): f"{n} {sum_}" for texts, n, sum_ in found})

    def unknown(self) -> "ResultPartitions":
        return self._replace(keys=(), digests={})

    def without(self, kept: Set[str]) -> str:
        """A query for the rows of all other partitions."""
        if not kept:
            return self.rows
        wanted = syntax.literal(json.dumps([json.loads(n)[1:] for n in self.digests.keys() - kept]))
        keys = [*map(syntax.identifier, self.keys)]
        every = f"SELECT DISTINCT {', '.join(keys)} FROM ({self.rows})"
        listed = f"""SELECT unnest(from_json({wanted}, '[["VARCHAR"]]'))"""
        chosen = f"FROM ({every}) WHERE {_texts(keys)} IN ({listed})"
        equal = " AND ".join(f"a.{key} IS NOT DISTINCT FROM b.{key}" for key in keys)
        where = f"WHERE EXISTS (FROM ({chosen}) AS b WHERE {equal})"
        if not self.is_ordered:
            return f"FROM ({self.rows}) AS a {where}"
        rows = f"({_numbered(self.rows)}) AS a"
        return f"SELECT * EXCLUDE ({_PLACE}) FROM {rows} {where} ORDER BY {_PLACE}"

    def of_file(self, path: str) -> str:
        """The name of the partition whose folder it lies in."""
        pairs = (folder.partition("=") for folder in path.split("/")[:-1])
        texts = {urllib.parse.unquote(name).lower(): value for name, _, value in pairs}
        own = (texts.get(key.lower(), "?") for key in self.keys)
        return self._name([None if one == _NULL else urllib.parse.unquote(one) for one in own])

    def _name(self, texts: Sequence[str | None]) -> str:
        return json.dumps([self.way, *texts])


def _numbered(rows: str) -> str:
    return f"SELECT *, row_number() OVER () AS {_PLACE} FROM ({rows})"


def _texts(keys: Sequence[str]) -> str:
    return f"[{', '.join(f'{key}::VARCHAR' for key in keys)}]"


def _hashed(column: str, kind: str) -> str:
    if _OF_ONE_WORD.fullmatch(kind):
        return column
    if kind in ("FLOAT", "DOUBLE"):
        return f"{column}, signbit({column})"
    return f"md5_number_lower({column}::VARCHAR)"
