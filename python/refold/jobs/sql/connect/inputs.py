"""Gives refold's session the host's tables that a query reads.

One that this connection has made comes with its stage or its files, and so with its deltas. A small
table or DataFrame is copied, and counts by its content. Any other must stay with the host.
"""

from collections.abc import Iterable, Mapping, Sequence

from refold.cache.keys import key_of
from refold.jobs.sql.bind import names
from refold.jobs.sql.bind.expand import Held
from refold.jobs.sql.bind.names import FullName
from refold.jobs.sql.connect.catalog import SOURCE, HostCatalog
from refold.jobs.sql.connect.checksums import checksum_of
from refold.jobs.sql.connect.host import Host
from refold.jobs.sql.connect.made import Load, MadeTables
from refold.jobs.sql.duck import results, statements, syntax
from refold.jobs.sql.duck.connection import Columns
from refold.jobs.sql.duck.syntax import Tree, UnsupportedError
from refold.jobs.sql.execute.stages import costs
from refold.jobs.sql.formats.opening import AnyTable
from refold.jobs.sql.formats.table import Table
from refold.jobs.sql.plan import demand
from refold.jobs.sql.plan.demand import Demand
from refold.jobs.sql.queries import SessionParts
from refold.run.inputs import InputScanner

_SCHEMA = "given"


def marks_of(tables: Iterable[AnyTable]) -> dict[bytes, str]:
    """By its reference, a name for each file table's content. Only DuckDB knows some."""
    return {
        key_of("table", one.reference): one.mark() if isinstance(one, Table) else ""
        for one in tables
    }


class HostInputs:
    """The inputs that one session has been given."""

    def __init__(
        self,
        host: Host,
        catalog: HostCatalog,
        made: MadeTables,
        parts: SessionParts,
        scanner: InputScanner,
    ) -> None:
        self._host, self._catalog, self._made = host, catalog, made
        self._parts, self._scanner = parts, scanner
        self._database = parts.steps.identities.database
        self._names: set[str] = set()
        # By the host's names, those that are read from their files.
        self.loads: dict[FullName, Load] = {}

    def put_in(self, query: Tree, uses: Sequence[Tree]) -> None:
        """Make the `uses` of the host's tables in `query` into uses of the session's.

        Raises `UnsupportedError` if one cannot be had there, or if nothing comes from files.
        """
        has_files = bool(syntax.table_stubs(query))
        paths = [(*syntax.table_path(use),) for use in uses]
        wanted = _demands(query, uses, paths)
        given = {path: name for path in wanted if (name := self._adopt(path))}
        others = [path for path in wanted if path not in given]
        columns = {path: self._to_copy(path, wanted[path]) for path in others}
        if not (
            has_files or given or any(map(self._made.at, map(self._catalog.full_name, others)))
        ):
            raise UnsupportedError("it reads no file")
        given |= {path: self._copy(path, own) for path, own in columns.items()}
        for use, path in zip(uses, paths, strict=True):
            syntax.rename(use, given[path][-1])
            use["qualified_name"]["path"] = [*given[path][1:]]

    def confirm(self, tables: Iterable[AnyTable]) -> None:
        """Raises `UnsupportedError` unless the loads among these were read as they once were."""
        now = marks_of(tables)
        for table, load in self.loads.items():
            if any(now.get(key, mark) != mark for key, mark in load.marks.items()):
                self._made.forget(table)
                raise UnsupportedError(f"the files of {table[-1]} have changed since it was made")

    def _adopt(self, path: FullName) -> FullName | None:
        """None unless this connection has made it, and it is as it was."""
        parts, full = self._parts, self._catalog.full_name(path)
        if not (full and (made := self._made.at(full)) and (source := made.source)):
            return None
        is_current = not isinstance(source, Load) or self._is_current(source)
        if (
            not is_current
            or checksum_of(self._host, full, made.checksum.has_order) != made.checksum
        ):
            self._made.forget(full)
            return None
        if isinstance(source, Load):
            sql, self.loads[full] = parts.catalog.settled(parts.catalog.expand(source.sql)), source
        else:
            sql = parts.stages.add(source.opened(parts.stages.services.store))
            parts.doubt_checker.inherit(syntax.stage_in(sql), made.doubts)
            self._scanner.count([*made.sizes.items()])
        text = f"CREATE TABLE {names.spelt(name := self._new_name(path))} AS {sql}"
        parts.catalog.hold(Held(name, statements.split(self._host.parser, text)[0], [sql]))
        return name

    def _is_current(self, load: Load) -> bool:
        state = self._parts.tables.lister.state
        is_listed_alike = all(state(reference) == files for reference, files in load.listings)
        return is_listed_alike and load.settings == self._database.settings()

    def _to_copy(self, path: FullName, wanted: Demand) -> Columns:
        host, spelt = self._host, names.spelt(path)
        it_reads = f"it reads {'a Python object' if SOURCE in spelt else '.'.join(path)}"
        if (columns := host.plain_columns(spelt)) is None or (rows := host.rows_of(spelt)) is None:
            raise UnsupportedError(f"{it_reads}, which only DuckDB can look into")
        if rows > costs.MOST_COMPARED:
            raise UnsupportedError(f"{it_reads}, a large table that DuckDB holds")
        used = demand.chosen([name for name, _ in columns], wanted)
        columns = [one for one in columns if one[0] in used] or columns[:1]
        if kind := results.unstorable(columns):
            raise UnsupportedError(f"{it_reads}, which has the type {kind}")
        return columns

    def _copy(self, path: FullName, columns: Columns) -> FullName:
        main, name = self._database.main, self._new_name(path)
        sql = f"SELECT {results.listed(columns)} FROM {names.spelt(path)}"
        copy = results.write(self._host, sql, columns, self._parts.steps.cache.scratch.new_path())
        rows = results.attach(main, name[-1], [copy], columns)
        self._parts.catalog.names.create("TABLE", name, f"FROM {rows}")
        return name

    def _new_name(self, path: FullName) -> FullName:
        """It is the same from run to run."""
        self._database.main.rows(f"CREATE SCHEMA IF NOT EXISTS {_SCHEMA}")
        name = "frame" if path[-1].startswith(SOURCE) else path[-1]
        while name.lower() in self._names:
            name += "_"
        self._names.add(name.lower())
        return "memory", _SCHEMA, name


def _demands(
    query: Tree, uses: Sequence[Tree], paths: Sequence[FullName]
) -> Mapping[FullName, Demand]:
    """What `query` may need of each of these tables. Their uses get stubs for names."""
    stubs = {path: f"{syntax.RESERVED}table{paths.index(path)}" for path in paths}
    for use, path in zip(uses, paths, strict=True):
        use["alias"] = use["alias"] or ("" if path[-1].startswith(SOURCE) else path[-1])
        syntax.rename(use, stubs[path])
    found = demand.of_stubs(query)
    return {path: found[stub] for path, stub in stubs.items()}
