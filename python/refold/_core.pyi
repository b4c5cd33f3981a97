"""The Rust core. Lists of chunks are `bytes`, `ENCODED_CHUNK_SIZE` to a chunk."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager
from pathlib import Path
from typing import IO, TypeAlias, final

VERSION: str
# A hash of the core's source files.
SOURCES: str
INSTRUCTION_SET: str
CHUNK_SIZE: int
ENCODED_CHUNK_SIZE: int
PIPE_SIZE: int

class ChangedError(Exception):
    """A file no longer holds the bytes that were asked for."""

class InvalidError(Exception):
    """Data breaks its format."""

def digest(*parts: bytes) -> bytes: ...
def digest_file(path: str) -> bytes: ...
def exit_when_out_of_memory(message: str) -> None:
    """From now on, an allocation that fails in the core prints this and exits with status 1."""

def exchange(a: str, b: str) -> None:
    """Swap two paths in one step."""

def sync(file: IO[bytes] | int) -> None:
    """Wait until a file or a folder is on the drive, which `os.fsync` does not do on macOS.

    Python's own buffer must have been flushed.
    """

# Stamps

def stamp(path: str) -> tuple[int, int, int, int, int]:
    """Mode, size, mtime, ctime and inode. On NFS they come from the server."""

def stamps(paths: Sequence[str], threads: int) -> list[tuple[int, int, int, int, int] | None]:
    """As `stamp`, with None for a path that has none."""

def observe(file: str | IO[bytes], now: int) -> tuple[tuple[int, int, int, int, int], bool, bool]:
    """The stamp, whether it is quiet, and whether it is settled. `now` is in nanoseconds."""

# Scanning and trees

@final
class Device:
    @staticmethod
    def gpu() -> Device:
        """This process's, which is opened once. Raises `InvalidError` if none is usable."""
    @property
    def name(self) -> str: ...
    @property
    def is_software(self) -> bool: ...
    @property
    def scanned(self) -> int:
        """The bytes that it has cut so far."""

@final
class Follower:
    """Work that goes along with a scan, on the chunks that are new."""

def scan_plain(
    file: IO[bytes],
    size: int,
    rule: int | tuple[int, int | None],
    earlier: bytes,
    threads: int,
    device: Device | None = None,
    follower: Follower | None = None,
) -> bytes:
    """The chunks of the first `size` bytes. `earlier` chunks only make the scan faster.

    The `rule` is the size of chunks, alone or with their seed.
    """

def differs_all_over(file: IO[bytes], size: int, chunk_size: int, earlier: bytes) -> bool:
    """Whether a sample of the file has chunks nearly everywhere that `earlier` lacks."""

def scan_appended(
    file: IO[bytes],
    size: int,
    rule: int | tuple[int, int | None],
    earlier: bytes,
    threads: int,
    device: Device | None = None,
    follower: Follower | None = None,
) -> tuple[bytes, int] | None:
    """The chunks and the bytes read, or None if the file does not seem to have only grown."""

def scan_compressed(
    file: IO[bytes],
    format: str,
    chunk_size: int,
    copy: str,
    room: int,
    follower: Follower | None = None,
) -> bytes:
    """The chunks of the content, of which up to `room` bytes are written to `copy`."""

def decompress(file: IO[bytes], format: str, most: int, copy: str) -> None: ...
def decompress_top(file: IO[bytes], format: str, most: int) -> bytes: ...

_Span: TypeAlias = tuple[int, int]
# A piece's offset, size and chunks.
_Piece: TypeAlias = tuple[int, int, bytes]

def read_span(file: IO[bytes], span: _Piece) -> bytes: ...
def feed_span(file: IO[bytes], span: _Piece, start: int, pipe: IO[bytes]) -> int | None:
    """Write the span's bytes from the file's offset `start` on, and give the last of them."""

def collect(pipe: IO[bytes], file: IO[bytes]) -> bytes:
    """Write all that comes through `pipe` to `file`, and give its digest."""

def copy(source: IO[bytes], target: IO[bytes]) -> int:
    """The rest of `source`, within the kernel where it can. Gives the number of bytes."""

def new_stretches(earlier: bytes, chunks: bytes) -> list[_Span]:
    """The start and end of each run of `chunks` that `earlier` lacks."""

def stretches_out_of_place(old: bytes, new: bytes) -> list[_Span]:
    """Those of `new` whose bytes may not be what `old` had at the same offsets."""

def exec_runtime() -> bytes:
    """The library that `refold exec` preloads. Empty where it does not run."""

def file_for_runtime() -> int:
    """The descriptor of an empty file in memory, which programs inherit."""

def fix_addresses(are_fixed: bool) -> bool:
    """Turn address randomisation off for what this thread starts, or on. Gives what held."""

@final
class Tree:
    @staticmethod
    def of_lines(chunks: bytes, complete_lines: bool) -> Tree: ...
    @staticmethod
    def of_leaves(leaves: Sequence[tuple[bytes, int, int]]) -> Tree:
        """Each leaf is a digest, a mark and a size."""
    @property
    def root(self) -> int: ...
    def node(self, index: int) -> tuple[bytes, int, _Span, _Span, _Span]:
        """Its digest, its mark, and the spans of its bytes, its chunks or leaves, its children."""

# Parquet. A column goes by its position. A row group that is not there raises `ChangedError`.

# A name, an id and the fields within. A list has one, and a map has its key and its value.
_Field: TypeAlias = tuple[str, int | None, Sequence[_Field]]
_Bound: TypeAlias = int | float | bytes | None

@final
class ParquetFooter:
    def __new__(cls, encoded: bytes, offset: int) -> ParquetFooter:
        """`encoded` lacks the file's last eight bytes, and lies at `offset`."""
    def schema_digest(self) -> bytes: ...
    def fields(self) -> Sequence[_Field]: ...
    def rows(self) -> list[int]:
        """Those of each row group."""
    def bounds(self, column: int) -> list[tuple[_Bound, _Bound, int | None]]:
        """For each row group, what no value but NaN is below or above, and the NULLs.

        A date is in days, a timestamp in microseconds, and a decimal has no point.
        """
    def ranges(self, group: int, columns: Sequence[int]) -> list[_Span]: ...
    def digests(
        self, file: IO[bytes], groups: Sequence[int], columns: Sequence[int]
    ) -> list[bytes]:
        """`file` needs to hold only their `ranges`."""
    def write_excerpt(self, file: IO[bytes], group: int, columns: Sequence[int], path: str) -> None:
        """A Parquet file with just that. Without `columns` it has one of NULLs."""

def file_outlines(
    files: Sequence[tuple[bytes, Sequence[bytes], int]],
) -> list[tuple[bytes, int, int]]:
    """From each file's context, its leaves' digests and its size, to its name, mark and size."""

# Sorted runs. What writes one returns its totals: distinct keys, and bytes before compression.

_Totals: TypeAlias = tuple[int, int]

def merge_runs(runs: Sequence[str], scratch: str, out: str) -> _Totals: ...
def sift_runs(
    runs: Sequence[str],
    earlier: tuple[int, int, Sequence[str], str] | None,
    settled: str,
    contested: str,
) -> tuple[_Totals, _Totals] | None:
    """Part the keys that need the combiner from the rest; None if one has too many values.

    `earlier` is (start, end, removed, merged): a merge that had `removed` in the place of
    `runs[start:end]` gave `merged`.
    """

# Hadoop Streaming

_Layout: TypeAlias = tuple[bytes, int]
_Fields: TypeAlias = tuple[bytes, Sequence[tuple[int, int, int, int, bool, bool]]]

def feed_input(file: IO[bytes], offset: int, size: int, chunks: bytes, pipe: IO[bytes]) -> None: ...
def collect_lines(pipe: IO[bytes], fields: _Layout, separator: bytes, out: str) -> _Totals: ...
def write_lines(runs: Sequence[str], file: IO[bytes]) -> None: ...

@final
class Records:
    """Operations on runs whose keys are stored in one order."""

    def __new__(cls, comparator: _Fields | None, scratch: str) -> Records: ...
    def collect(self, pipe: IO[bytes], fields: _Layout, out: str) -> _Totals: ...
    def feed(self, runs: Sequence[str], separator: bytes, pipe: IO[bytes]) -> None: ...
    def first_foreign_key(self, run: str, known: str) -> bytes | None: ...
    def partition(
        self, runs: Sequence[str], partitioner: _Fields | None, outs: Sequence[str]
    ) -> list[_Totals]: ...
    def aggregate(self, runs: Sequence[str], out: str) -> _Totals: ...
    def report_aggregates(self, runs: Sequence[str], separator: bytes, out: str) -> _Totals: ...

# Tables. Layouts, options, surveys and columns are the core's types of those names, as JSON.

class RecordError(Exception):
    """Its argument is a `Problem`."""

def sniff(top: bytes, is_all: bool, options: bytes) -> bytes:
    """A `Sniffed`, or null if it takes more of the file."""

def mark_records(
    open: Callable[[int, int], IO[bytes]], chunks: bytes, layout: bytes, earlier: bytes
) -> tuple[bytes, bytes]:
    """The chunks with the ends of CSV records for line ends, and a memo to pass as `earlier`.

    `open` gives a file that holds the chunks from one place in the list up to another.
    """

def table_head(top: bytes, layout: bytes) -> bytes | None:
    """A whole file with just the records that are whole in this `top` of one, if there are any."""

# What opens some of its chunks, its file's path, its span and its layout.
_TablePiece: TypeAlias = tuple[Callable[[int, int], IO[bytes]], str, _Piece, bytes]
# Its column's key, its path, its digest if it is new, whether it was used, and whether it is lost.
_PackNews: TypeAlias = tuple[str, str, bytes | None, bool, bool]

@final
class ColumnStore:
    """One table's parsed columns. It writes at most `room` bytes, in files named after `stem`."""

    def __init__(self, stem: str, room: int) -> None: ...
    def allow(self, room: int) -> None: ...
    def patch_from(self, version: RowVersion | None) -> None:
        """Its recipes are to give the segments of the leaves that were never parsed."""

    def add_pack(self, key: str, path: str) -> None: ...
    def follower(self, layout: bytes, keys: Sequence[str]) -> Follower | None: ...
    def lacking(self, piece: _TablePiece, keys: Sequence[str]) -> int:
        """The bytes that would have to be parsed for these columns."""

    def gather(self, keys: Sequence[str], pieces: Sequence[_TablePiece]) -> list[object]:
        """Copy each column of the `pieces` to its new pack, but for one whose path it gives."""

    def settle(self) -> tuple[list[_PackNews], int]:
        """End the new packs. Gives what has become of each pack, and the bytes that were parsed."""

@final
class RowVersion:
    """One version of a table's rows. One that only has a sketch of them has no `id`."""

    def __init__(self, path: str) -> None: ...
    @property
    def id(self) -> int | None: ...
    @property
    def base_id(self) -> int | None: ...
    @property
    def keys(self) -> list[str]: ...
    @property
    def rows(self) -> int: ...
    def live(self) -> RowSelection: ...
    def earlier(self, id: int) -> RowSelection | None:
        """All rows of the version with that id, if its history has it."""
    def delta(self, since: int, until: int) -> tuple[RowSelection, RowSelection] | None:
        """The rows added and those removed between two versions in its history."""

    def in_order(self, results: Sequence[str], path: str) -> int:
        """Write the rows whose last column has a live place, in the files' order. Count them."""

@final
class RowSelection:
    @property
    def rows(self) -> int: ...
    @property
    def parts(self) -> int: ...
    def matching(self, condition: bytes, store: ColumnStore, threads: int) -> RowSelection:
        """For all rows of a version."""
    def pieces(self, most_parts: int) -> list[SelectedRows]: ...

@final
class SelectedRows:
    @property
    def rows(self) -> int: ...
    @property
    def parts(self) -> int: ...
    @property
    def size(self) -> int: ...
    @property
    def partition(self) -> str: ...
    def texts(self, keys: Sequence[str], store: ColumnStore) -> list[list[str]]:
        """For each column, its values as the files spelt them."""

_TableInput: TypeAlias = _TablePiece | SelectedRows
# A whole file, whose opener gives a context manager, and its partition.
_TableFile: TypeAlias = tuple[
    tuple[Callable[[int, int], AbstractContextManager[IO[bytes]]], str, _Piece, bytes], str
]

@final
class RowTracker:
    """The maker of a table's next version. The core's `Tracker` documents each method.

    `advance` and `base` raise `ChangedError` with the number of a file that has changed.
    """

    def __init__(
        self,
        store: ColumnStore,
        last: RowVersion | None,
        seed: int,
        effort: bytes,
        folder: str,
        threads: int,
    ) -> None: ...
    def compares(self, keys: Sequence[str]) -> bool: ...
    def follower(
        self, store: ColumnStore, layout: bytes, keys: Sequence[str], partition: str
    ) -> Follower | None: ...
    def must_read(self, file: _TableFile, keys: Sequence[str]) -> bool: ...
    def is_mostly_new(self, size: int) -> bool: ...
    def advance(
        self, files: Sequence[_TableFile], keys: Sequence[str], id: int, path: str
    ) -> RowVersion | None: ...
    def base(
        self, files: Sequence[_TableFile], keys: Sequence[str], id: int, path: str
    ) -> RowVersion: ...
    def sketch(self, path: str) -> RowVersion: ...

def survey(
    input: _TableInput,
    keys: Sequence[str],
    options: bytes,
    store: ColumnStore | None,
    has_values: bool,
) -> bytes: ...
def patch_survey(head: bytes, records: bytes, delta: tuple[bytes, bytes, bytes]) -> bytes | None:
    """`delta` has those of an earlier version, and of the rows added and removed since."""

def widen_survey(survey: bytes, other: bytes, keys: Sequence[str]) -> bytes:
    """With what `other` has found in the columns with these `keys` of the same records."""

def unseen_survey(starts_file: bool) -> bytes: ...
def merge_surveys(surveys: Sequence[bytes]) -> bytes: ...
def infer(survey: bytes, options: bytes) -> bytes: ...

class TableBatches:
    def __init__(self, columns: bytes, condition: bytes, store: ColumnStore | None) -> None: ...
    @property
    def evaluated(self) -> int:
        """The rows so far of the blocks that were not skipped."""

    def begin(
        self, input: _TableInput, constants: Sequence[str | None], first_line: int
    ) -> None: ...
    def add(self, most: int) -> bool:
        """Add records until the batch stands for `most` bytes. Gives whether there are more."""

    def finish(self) -> Batch: ...

class Batch:
    def stream(self, rest: Iterator[Batch]) -> object:
        """A capsule of Arrow's C stream interface, with this batch and then the `rest`."""

    def __len__(self) -> int: ...

def write_arrow(stream: object, path: str) -> int:
    """Consume a capsule of Arrow's C stream interface, and give the number of rows."""

def read_arrow(paths: Sequence[str], rows: int, columns: int) -> object: ...

# Answers for each line. The core's `answers` module documents each method.

LONGEST_LINE: int

# Whole records, the offset to start at, and the number of their first line.
_Block: TypeAlias = tuple[bytes, int, int]

def encode_answer(question: bytes, answer: bytes) -> bytes: ...

@final
class Shape:
    @staticmethod
    def lines(layout: bytes | None) -> Shape: ...
    @staticmethod
    def csv_field(layout: bytes, width: int, field: int, into: int, json: bool) -> Shape: ...
    @staticmethod
    def json_field(field: str, into: str, json: bool) -> Shape: ...
    def whole(self, bytes: bytes, most: int) -> tuple[int, int]:
        """The size and the number of the whole records that `bytes` start with."""
    def refusal(self, answers: Sequence[bytes]) -> tuple[int, str] | None:
        """The first answer that no record can take, and why."""

@final
class AnswerIndex:
    def attach(self, file: IO[bytes]) -> int: ...
    def detach(self, log: int) -> None: ...
    def entries(self, log: int, start: int, visit: Callable[[bytes, bytes], object]) -> None: ...
    def count(self) -> int: ...
    def used(self) -> tuple[int, int]:
        """The number and the size of the distinct entries that were given out."""
    def load(
        self, log: int, start: int, is_stale: Callable[[bytes], object] | None
    ) -> tuple[int, bool]:
        """Where the last intact entry ends, and whether the log is damaged."""
    def append(self, log: int, questions: Sequence[bytes], answers: Sequence[bytes]) -> None: ...
    def current(
        self, log: int, start: int, only_used: bool, visit: Callable[[bytes, bytes], object]
    ) -> None: ...
    def get(self, question: bytes) -> bytes | None: ...
    def missing(
        self, shape: Shape, given: _Block, most: int
    ) -> tuple[list[tuple[bytes, _Span, int]], int]:
        """Questions with their records' spans and lines, and where it stopped."""
    def forget_asked(self) -> None: ...
    def render(
        self, shape: Shape, given: _Block, threads: int
    ) -> tuple[bytes, int, int, list[int], bool]:
        """The output, where it stopped, the records passed, the offsets of those that lack the
        field, and whether it stopped for want of an answer."""

# Snapshots. None, or False, stands for what is damaged or missing in the repository.

@final
class Work:
    def __new__(cls, threads: int, device: Device | None) -> Work: ...
    def progress(self) -> tuple[int, int]:
        """The bytes done, and the bytes to do."""
    def stop(self) -> None: ...

@final
class Entry:
    @staticmethod
    def root(bytes: bytes) -> Entry | None: ...
    name: bytes
    mode: int
    size: int
    # A file's first four bytes.
    head: bytes
    # Of its content.
    digest: bytes
    def has_xattrs_of(self, other: Entry) -> bool: ...

@final
class StoredFile:
    def chunks(self) -> bytes: ...
    def copy(self, start: int, end: int, file: IO[bytes]) -> bool:
        """Write at least these bytes to their own offsets in `file`."""

@final
class Reader:
    """`store` is a `snapshots.store.Store`."""

    def __new__(cls, store: object) -> Reader: ...
    def listing(self, folder: Entry) -> list[Entry] | None: ...
    def content(self, entry: Entry) -> bytes | None: ...
    def open(self, file: Entry) -> StoredFile | None: ...
    def create(
        self,
        top: str,
        earlier: tuple[Entry, bool] | None,
        exclude: Callable[[str, bool], bool] | None,
        work: Work,
    ) -> tuple[bytes, int, int, int, int, int, list[Path], bool]:
        """The root, the format that it needs, the files, their size, the bytes read and stored,
        the special files, and whether it met damage.

        `earlier` is a root that may be alike, and whether to trust its stamps.
        """
    def restore(
        self, root: Entry, only: Sequence[bytes], target: str, overwrite: bool, work: Work
    ) -> tuple[int, int, list[Path], list[Path], list[Path], list[Path]]:
        """The files and their size. Then the paths that are lost, that are in the way, that lack
        an extended attribute, and that are copies in place of hard links.
        """
    def verify(
        self, roots: Sequence[Entry], repair: bool, work: Work
    ) -> tuple[list[str], list[str], list[list[str]]]:
        """The repository's damaged files, its missing ones, and each root's lost paths."""
    def has_all(self, root: Entry, work: Work) -> bool:
        """Whether the repository still lists all that this root needs."""
    def sweep(self, roots: Sequence[Entry], work: Work) -> int:
        """Gives the bytes freed."""

@final
class MountedFolders:
    """What a mount shows. `warn` is told why a request has failed."""

    @staticmethod
    def read_only(
        reader: Reader,
        roots: Callable[[], Sequence[tuple[str, int, Entry, bool]]],
        warn: Callable[[str], None],
    ) -> MountedFolders:
        """`roots` gives each snapshot's ID, time and root, and whether it is the latest."""
    @staticmethod
    def writable(
        reader: Reader, root: Entry, seconds: int, staging: str, warn: Callable[[str], None]
    ) -> MountedFolders:
        """A snapshot that was taken at `seconds`, with the changes that lie in `staging`."""
    def has_changes(self) -> bool: ...
    def tidy(self) -> bool:
        """Free room in the staging folder. Says whether `save_ahead` is worth a call."""
    def save_ahead(self, work: Work) -> int:
        """Store the files that were closed, or have grown much. Gives the bytes stored."""
    def freeze(self) -> list[str]:
        """Refuse all further changes. Gives the paths that are still open for writing."""
    def forget_saves(self) -> None:
        """Rely on nothing that was stored so far."""
    def save(self, work: Work) -> tuple[bytes, int, int, int, int]:
        """The new root, its format, the files and bytes that it gains, and the bytes stored."""

@final
class Mount:
    def __new__(cls, folders: MountedFolders, at: str) -> Mount: ...
    def serve(self) -> None: ...
    def unmount(self) -> None: ...

def sync_file_system(folder: str) -> None: ...

# Tracing. The constants are the bits of an access's uses.

EXAMINED: int
READ: int
EXECUTED: int
LISTED: int
SEARCHED: int
WRITTEN: int
CREATED: int
CONNECTED: int
EMPTIED: int
ALTERED: int
SPARED: int

@final
class Tracer:
    @staticmethod
    def confining(clock_ahead: int, is_in_process: bool) -> Tracer:
        """One whose commands reach no socket and change no file that they did not make.

        Their clock is so many seconds ahead. If it `is_in_process`, the thread that attaches it
        is confined too.
        """
    def made(self) -> list[str]:
        """The paths at which the commands put something where nothing was."""
    def attach(self) -> None:
        """Trace every process that the calling thread starts. This cannot be undone."""
    def accesses(
        self, only_recent: bool
    ) -> list[tuple[str, int, tuple[int, int, int, int, int] | None]] | None:
        """Each path with its uses and its stamp before the first; None if some went unseen.

        `only_recent` leaves out those that were not used since the last call with it.
        """
