"""A table of text as DuckDB scans it: just the columns and the rows that it asks for."""

import contextlib
import json
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from typing import Any, Generic, NamedTuple, TypeVar

from refold import _core
from refold.inputs.layout import encoded
from refold.inputs.source import Piece
from refold.jobs.sql.duck.connection import ArrowSource
from refold.jobs.sql.duck.syntax import UnsupportedError
from refold.jobs.sql.formats import conditions, faults
from refold.jobs.sql.formats.rows import SelectedPiece
from refold.jobs.sql.formats.survey import core_input, layout_of

# The bytes behind one batch. A split has fewer, unless its file cannot be split.
LARGEST_BATCH = 64 << 20

P = TypeVar("P", bound=Piece | SelectedPiece)

# The core's `ColumnRequest`.
Request = str | dict[str, Any]


class PieceToRead(NamedTuple, Generic[P]):
    """A piece, with the values of the columns that are not in its records."""

    piece: P
    constants: Sequence[str | None] = ()
    first_line: int = 0


# It gives at least one batch for some pieces.
Read = Callable[[Sequence[PieceToRead[Any]]], Iterator[_core.Batch]]


class TextSource(ArrowSource):
    """A table whose columns are `c0`, which is empty, and one for each request.

    For each scan, `batches` gets the way to read pieces, and gives all the table's batches.
    """

    def __init__(
        self,
        rows: int,
        requests: Iterable[Request],
        store: _core.ColumnStore | None,
        batches: Callable[[Read], Iterator[_core.Batch]] = lambda read: read(()),
    ) -> None:
        named = {f"c{index}": one for index, one in enumerate(["nothing", *requests])}
        super().__init__(rows, lambda: _no_rows(encoded([*named.items()])).stream(iter(())))
        self._requests, self._store, self.batches = named, store, batches
        self._open: list[Generator[_core.Batch, None, None]] = []
        self._evaluated: list[int] = []
        # The indexes of the columns that have been read.
        self.used: set[int] = set()
        # DuckDB keeps only the text of an error.
        self.failure: Exception | None = None

    def is_for(self, requests: Sequence[Request], store: _core.ColumnStore | None) -> bool:
        return store is self._store and requests == [*self._requests.values()][1:]

    def accepts(self, predicate: Any) -> bool:
        return conditions.of(predicate, self._requests) is not None

    def stream(self, columns: Sequence[int] | None, filters: Any) -> tuple[object, bool]:
        every = [*self._requests.items()]
        indexes = columns or range(len(every))
        self.used.update(indexes, (int(name[1:]) for name in conditions.columns_in(filters)))
        wanted = encoded([every[index] for index in indexes])
        condition = {"all": [conditions.of(one, self._requests) for one in filters]}
        self._open.append(rest := self._scan(wanted, encoded(condition if filters else None)))
        return _no_rows(wanted).stream(rest), bool(columns)

    def reset(self) -> int:
        """End its scans, which DuckDB may have left unfinished. Gives the rows they evaluated."""
        while self._open:
            # After an interruption, one of DuckDB's threads may still be in it.
            with contextlib.suppress(ValueError):
                self._open.pop().close()
        evaluated = sum(self._evaluated)
        self._evaluated, self.used, self.failure = [], set(), None
        return evaluated

    def close(self) -> int:
        """As `reset`, but it raises what has made a scan fail."""
        failure, evaluated = self.failure, self.reset()
        if failure:
            raise failure from None
        return evaluated

    def _scan(self, columns: bytes, condition: bytes) -> Generator[_core.Batch, None, None]:
        def read(pieces: Sequence[PieceToRead[Any]]) -> Iterator[_core.Batch]:
            builder = _core.TableBatches(columns, condition, self._store)
            for piece in pieces:
                yield from _full_batches(builder, *piece)
            self._evaluated.append(builder.evaluated)
            yield builder.finish()

        try:
            yield from self.batches(read)
        except Exception as error:
            self.failure = self.failure or error
            raise


def _no_rows(columns: bytes) -> _core.Batch:
    return _core.TableBatches(columns, b"null", None).finish()


def _full_batches(
    builder: _core.TableBatches,
    piece: Piece | SelectedPiece,
    constants: Sequence[str | None],
    first_line: int,
) -> Iterator[_core.Batch]:
    """Adds `piece`, and gives the batches that it fills."""
    try:
        with contextlib.ExitStack() as files:
            given = piece.rows if isinstance(piece, SelectedPiece) else piece
            builder.begin(core_input(given, files), constants, first_line)
            while builder.add(LARGEST_BATCH):
                yield builder.finish()
    except _core.RecordError as error:
        if isinstance(piece, SelectedPiece):
            raise UnsupportedError("a row that has no line cannot be read") from None
        problem = json.loads(error.args[0])
        where = place_of(piece, problem["record"]["at"]["line"])
        raise faults.refusal(where, problem, json.loads(layout_of(piece)), None) from None


def place_of(piece: Piece, line: int) -> str:
    """Of the line that has so many before it in `piece`. This reads the file."""
    return f"{piece.source.path}, line {piece.source.lines_before(piece.offset) + line + 1}"
