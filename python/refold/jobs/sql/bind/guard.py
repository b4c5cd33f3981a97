"""Keeps a script from replacing its inputs, and from counting its own earlier output.

refold leaves the file of `-o` out of the tables that it lists (`formats/files.py`). It cannot leave
a file out of what DuckDB lists, and the target of a COPY may be meant as an input. So there the
run stops.
"""

import contextlib
import os
from collections.abc import Callable, Iterable, Iterator, Sequence

from refold.cache.stamp import Stamp
from refold.errors import UsageError
from refold.inputs.place import Found
from refold.inputs.places import Places
from refold.jobs.sql.bind import paths
from refold.jobs.sql.bind.catalog import Catalog
from refold.jobs.sql.bind.functions import Functions
from refold.jobs.sql.bind.lookahead import SessionLookahead
from refold.jobs.sql.bind.paths import ReadPath
from refold.jobs.sql.duck.database import Database
from refold.jobs.sql.duck.statements import Statement, StatementKind
from refold.jobs.sql.formats import overlap
from refold.jobs.sql.formats.opening import AnyTable
from refold.jobs.sql.formats.reference import LOG_READERS
from refold.run.output import cannot_write, is_device, sync
from refold.run.overwrite import Target
from refold.s3.url import is_s3, is_same_object

IGNORES_COMPLETE_LINES = "DuckDB reads these files on its own, so --complete-lines has no effect"
_MATCHES = "{} is an output, but the input {} matches it too"
_MAY_BE_INPUT = (
    "COPY writes to {}, from which the script has read. "
    "What one run writes there may be an input of the next."
)


class Guard:
    """The checker of one session's outputs against its inputs. `target` is the file of `-o`."""

    def __init__(
        self,
        lookahead: SessionLookahead,
        catalog: Catalog,
        functions: Functions,
        database: Database,
        places: Places,
        target: Target | None,
        complete_lines: bool,
        warn: Callable[[str], None],
    ) -> None:
        self._catalog = catalog
        self._database = database
        self._places = places
        self._target = target
        self._complete_lines, self._warn = complete_lines, warn
        self._readers = {*LOG_READERS, *functions.readers}
        copies = lookahead.may_have(lambda statement: "copy" in statement.words())
        self._is_needed = bool(target or copies or complete_lines)
        # The patterns of each table that refold has listed, with their files.
        self._listed: list[tuple[Sequence[str], Sequence[Found]]] = []
        # Each pattern that DuckDB lists, with the same as a glob on the disk.
        self._unlisted: dict[str, str] = {}
        self._databases: list[str] = []
        # The real paths that the script's COPYs have written.
        self._written: set[str] = set()

    def note_callable(self, statement: Statement) -> None:
        """The arguments of a table macro or of a prepared statement may be paths."""
        if statement.tokens[0].word == "prepare":
            self._readers.add(statement.tokens[1].word)
        elif statement.kind is StatementKind.TABLE_MACRO:
            self._readers.add(statement.unqualified_name)

    def note_listed(self, tables: Iterable[AnyTable]) -> None:
        self._listed += [(table.reference.patterns, table.found) for table in tables]

    def note_unlisted(self, texts: Iterable[str]) -> None:
        """DuckDB finds the files that this SQL names. Raises if the output is among them."""
        target = self._target
        for source in dict.fromkeys(self._sources(texts) if self._is_needed else ()):
            pattern = overlap.local_glob(*source)
            if not pattern or not self._places.is_local(source.pattern):
                continue
            self._unlisted[source.pattern] = pattern
            if self._complete_lines and os.path.exists(overlap.matches(pattern)[0]):
                self._warn(IGNORES_COMPLETE_LINES)
            if target and overlap.takes_in(pattern, target.path):
                self._refuse(target.given, target.path, source.pattern)

    def _sources(self, texts: Iterable[str]) -> Iterator[ReadPath]:
        tables = self._catalog.named_like_files()
        for sql in texts:
            yield from paths.sources(sql, self._readers, tables, self._database)

    def note_databases(self) -> None:
        """Call this after an ATTACH."""
        rows = self._database.main.rows("SELECT path FROM duckdb_databases() WHERE path > ''")
        self._databases += [path for (path,) in rows]
        if target := self._target:
            self._require_no_database(target.given, target.path)

    @contextlib.contextmanager
    def running(self, statement: Statement) -> Iterator[None]:
        """Checks the targets of a statement's COPYs before the block, and syncs them after it."""
        before: dict[str, Stamp | None] = {}
        for copy in paths.copies(statement, self._database):
            if copy.target and is_s3(copy.target):
                self._require_no_object(copy.target, copy.copies_to_one_file)
            path = copy.target and overlap.local_path(copy.target)
            if not path or is_device(path):
                continue
            real = os.path.realpath(path)
            if not copy.copies_to_one_file:
                self._warn_of_folder(path, real)
            elif real not in self._written:
                self._require_no_input(path, real)
            before[real] = Stamp.if_any(real)
        yield
        for real in [real for real, stamp in before.items() if Stamp.if_any(real) != stamp]:
            self._written.add(real)
            with cannot_write(real):
                sync(real, os.path.dirname(real))

    def _require_no_input(self, given: str, real: str) -> None:
        """A script that spells out a file both as a table and as a target means to rewrite it."""
        self._require_no_database(given, real)
        inode = stamp.inode if (stamp := Stamp.if_any(real)) else None
        for patterns, files in self._listed:
            globs = {
                p: g for p in patterns if self._places.is_local(p) and (g := overlap.local_path(p))
            }
            if any(overlap.is_same(one, real) for one in globs.values()):
                continue
            is_read = any(f.stamp.inode == inode and overlap.is_same(f.path, real) for f in files)
            for pattern, glob in globs.items():
                if is_read or (not stamp and overlap.has_room_for(glob, real)):
                    self._refuse(given, real, pattern)
        for pattern, glob in self._unlisted.items():
            if not overlap.is_same(glob, real) and overlap.takes_in(glob, real):
                self._refuse(given, real, pattern)

    def _require_no_object(self, target: str, is_file: bool) -> None:
        """As `_require_no_input` and `_warn_of_folder`, in a bucket."""
        below = target.partition("://")[2].rstrip("/") + "/"
        for patterns, files in self._listed:
            paths = [found.path for found in files if is_s3(found.path)]
            if not is_file and any(path.partition("://")[2].startswith(below) for path in paths):
                self._warn(_MAY_BE_INPUT.format(target))
            is_meant = target in self._written or any(is_same_object(p, target) for p in patterns)
            if is_file and not is_meant and any(is_same_object(path, target) for path in paths):
                raise _cannot_leave_out(target, patterns[0])
        self._written.add(target)

    def _refuse(self, given: str, real: str, pattern: str) -> None:
        """Raises for an output that `pattern` matches, or only warns while that is empty."""
        if (stamp := Stamp.if_any(real)) and stamp.size:
            raise _cannot_leave_out(given, pattern)
        problem = _MATCHES.format(given, pattern)
        self._warn(f"{problem}, so the next run will stop unless it is removed")

    def _require_no_database(self, given: str, real: str) -> None:
        if any(overlap.is_same(path, real) for path in self._databases):
            raise UsageError(f"{given} is both a database and an output. Name another output.")

    def _warn_of_folder(self, given: str, real: str) -> None:
        """What becomes of a folder's files is for the COPY's own options to say."""
        read = [found.path for _, files in self._listed for found in files]
        read += [path for glob in self._unlisted.values() for path in overlap.matches(glob)]
        places = {os.path.dirname(path) for path in read} if os.path.isdir(real) else read
        if os.path.exists(real) and any(
            f"{os.path.realpath(place)}/".startswith(f"{real}/") for place in places
        ):
            self._warn(_MAY_BE_INPUT.format(given))


def _cannot_leave_out(output: str, pattern: str) -> UsageError:
    return UsageError(
        f"{_MATCHES.format(output, pattern)}, and refold cannot leave it out.\n"
        "Name another output, and remove that file if it is an old one."
    )
