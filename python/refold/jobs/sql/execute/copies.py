"""`COPY … TO`, on a disk or in S3: what has not changed is not touched, and a failure leaves all.

DuckDB writes, with the user's own options, into a staging folder.
"""

import contextlib
import os
import shutil
from collections.abc import Callable, Iterator
from typing import NamedTuple

import duckdb

from refold import text
from refold.cache.keys import key_of
from refold.cache.scratch import Scratch
from refold.jobs.sql.duck import copy_options, statements, syntax
from refold.jobs.sql.duck.database import VERSION, Database
from refold.jobs.sql.duck.statements import Statement, StatementKind
from refold.jobs.sql.execute.partitioning import ResultPartitions
from refold.jobs.sql.execute.written import WrittenOutputs
from refold.jobs.sql.formats import overlap
from refold.report.report import Report
from refold.run.folders import files_below, folder_at
from refold.run.output import StagedFile, cannot_write, is_device
from refold.run.partitions import Others, PartitionedOutput
from refold.s3.url import is_s3

_RESULT = f"{syntax.RESERVED}copied"
_QUERY_WORDS = {"select", "from", "with", "values", "table", "pivot", "unpivot"}


class CopyServices(NamedTuple):
    """The services with which a session's COPYs are written."""

    database: Database
    written: WrittenOutputs
    report: Report
    # It raises if what DuckDB has just read has changed meanwhile.
    confirm: Callable[[], None]
    # The one folder that DuckDB may write in, if it is confined.
    only_folder: Scratch | None
    # The script's path, by which it stays the owner of its outputs when it is edited.
    script: str | None


class CopyWriter:
    """The writer of one session's COPYs."""

    def __init__(self, services: CopyServices) -> None:
        self._services, self._main = services, services.database.main
        self._folders: set[str] = set()

    def address_of(self, copy: Statement) -> str | None:
        """None if DuckDB is to write it on its own."""
        if copy.kind is not StatementKind.COPY or copy.copies_to_stdout or not copy.target:
            return None
        if is_s3(target := copy.target):
            is_duckdbs = "?s3_" in target or self._services.database.has_secret_for(target)
            return None if is_duckdbs else target
        if not (path := overlap.local_path(target)) or is_device(path):
            return None
        if copy.copies_to_one_file:
            return path if self._is_on(copy, "use_tmp_file", True) else None
        return path if copy.copies_to_partitions and not os.path.isfile(path) else None

    def is_there(self, copy: Statement, address: str, fingerprint: bytes | None) -> bool:
        """Whether an earlier run has written just this, and it is still so."""
        written = self._services.written
        if copy.copies_to_one_file or not fingerprint:
            return written.is_there(fingerprint, address)
        return written.is_there(fingerprint, address, self._output(copy, address).state())

    def write(self, given: Statement, sql: str, address: str, fingerprint: bytes | None) -> None:
        """`sql` is the statement in its final form."""
        [copy] = statements.split(self._main.raw, sql)
        if not copy.copies_to_one_file:
            self._write_folder(given, copy, address, fingerprint)
            return
        # DuckDB takes the format and the compression from the name's endings.
        endings = "".join(os.path.basename(address).partition(".")[1:])[-100:]
        with contextlib.closing(StagedFile(address, endings)) as staged:
            self._run(copy, staged.path)
            self._services.written.note(fingerprint, staged.publish())

    def _write_folder(
        self, given: Statement, copy: Statement, address: str, fingerprint: bytes | None
    ) -> None:
        output = self._output(given, address)
        with contextlib.closing(folder_at(address).staging()) as staging, self._kept(copy) as rows:
            way = self._way_of(given, self._main.describe(rows))
            keys = copy.options["partition_by"] if copy.copies_to_partitions else ()
            partitions = ResultPartitions.of(self._main, rows, keys, way, _is_ordered(copy))
            kept = output.unchanged(partitions.digests)
            while True:
                staged = staging.new_path()
                if not kept or kept != partitions.digests.keys():
                    self._run(_with_query(copy, partitions.without(kept), self._main.raw), staged)
                new = {name: partitions.of_file(name) for name in files_below(staged)}
                if not partitions.digests or {*new.values()} == partitions.digests.keys() - kept:
                    break
                # DuckDB has parted the rows in another way, so files are compared by their bytes.
                partitions, kept = partitions.unknown(), set()
            self._services.confirm()
            left = output.publish(staged, new, partitions.digests, kept)
        if left and copy.copies_to_partitions:
            self._services.report.note(
                f"{text.some(left, most=2)} in {address} would have no rows now, and stay as "
                "OVERWRITE_OR_IGNORE says"
            )
        self._folders.add(folder_at(address).address)
        self._services.written.note(fingerprint, address, output.state())

    def _output(self, copy: Statement, address: str) -> PartitionedOutput:
        folder, services = folder_at(address), self._services
        others = Others.OWN_ARE_REMOVED
        if self._is_on(copy, "overwrite"):
            others = Others.ARE_REMOVED
        elif self._is_on(copy, "overwrite_or_ignore") or self._is_on(copy, "append"):
            others = Others.STAY
        who = services.script or copy.text, services.database.parameters
        # A second COPY to one folder must not take the first one's place.
        owner = key_of("owner", os.getcwd(), who, folder.address in self._folders).hex()[:32]
        return PartitionedOutput(folder, others, owner, services.report.warn)

    def _way_of(self, copy: Statement, columns: object) -> str:
        """All that a partition's files depend on, beside its rows."""
        options = copy.text[copy.spans["target"][1] :]
        bound = self._main.bound(copy.text) if "$" in options else None
        zone = self._services.database.zone()
        return key_of("way", VERSION, options, bound, columns, zone).hex()[:16]

    @contextlib.contextmanager
    def _kept(self, copy: Statement) -> Iterator[str]:
        """A query for its rows, which gives the same ones each time."""
        yield self._main.materialise(copy.query, _RESULT)
        self._main.rows(f"DROP TABLE {_RESULT}")

    def _run(self, copy: Statement, path: str) -> None:
        only_folder = self._services.only_folder
        own = f"{only_folder.new_path()}-{os.path.basename(path)}" if only_folder else path
        try:
            self._main.execute(copy.with_part("target", syntax.literal(own)))
        except duckdb.Error as error:
            error.args = (str(error).replace(own, copy.target or ""),)
            raise
        self._services.confirm()
        if only_folder:
            with cannot_write(copy.target or ""):
                shutil.move(own, path)

    def _is_on(self, copy: Statement, name: str, default: bool = False) -> bool:
        if (value := copy.options.get(name)) is None:
            return default
        spelt = copy_options.spelt(value, copy.text)
        spelt = {"on": "true", "off": "false"}.get(spelt.strip("'").lower(), spelt)
        return bool(self._main.rows(f"SELECT CAST({spelt} AS BOOLEAN)")[0][0])


def _is_ordered(copy: Statement) -> bool:
    """Whether a query in it has ORDER BY. That of a window or an aggregate does not count."""
    tokens, openings = copy.tokens, list[int]()
    for at, token in enumerate(tokens):
        if token.text == "(":
            openings.append(at)
        elif token.text == ")":
            del openings[-1:]
        elif token.word == "order" and openings:
            first = tokens[openings[-1] + 1]
            if first.text == "(" or first.word in _QUERY_WORDS:
                return True
    return False


def _with_query(copy: Statement, query: str, connection: duckdb.DuckDBPyConnection) -> Statement:
    return statements.split(connection, copy.with_query(query))[0]
