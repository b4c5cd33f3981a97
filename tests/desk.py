"""A user's folder for `refold sql`, and DuckDB's own answers to hold against refold's."""

import functools
import math
import re
import warnings
from types import SimpleNamespace

import duckdb
import pytest

import command
import refold
from internals import chunks_of
from project import Project, with_report

TINY = {"chunk_size": 1024, "split_size": 4096}

_EVERY_ROW = {"csv": "files_to_sniff", "json": "maximum_sample_files"}
_OWN_FUNCTIONS = "(?i)read_lines|read_access_log|within_distance|within_polygon|hilbert_key"
_PATH = r"(?i)\b(from|join) ('[^']*\.(?:[ct]sv|(json)l?)[^']*')"


def connect():
    config = {"autoinstall_known_extensions": False, "disabled_optimizers": "type_pushdown"}
    connection = duckdb.connect(config=config)
    connection.execute("SET enable_progress_bar = false")
    return connection


@functools.cache
def macros():
    """The definitions that give plain DuckDB refold's own functions."""
    done = command.run(["sql", "--macros"], "/", command.user_environment())
    done.check_returncode()
    return done.stdout.decode()


def from_every_row(script):
    """`script`, with DuckDB told to detect types from every row of every file."""
    script = re.sub(_PATH, lambda m: f"{m[1]} read_{m[3] or 'csv'}({m[2]})", script)
    return re.sub(
        r"read_(csv|json)\(('[^']*'|\[[^]]*\])",
        lambda m: f"{m[0]}, sample_size=-1, {_EVERY_ROW[m[1]]}=-1",
        script,
    )


def answer(relation):
    columns = list(zip(relation.columns, map(str, relation.types), strict=True))
    return SimpleNamespace(columns=columns, rows=relation.fetchall())


def from_scratch(script, params=None, connection=None):
    connection = connection or connect()
    defined = macros() if re.search(_OWN_FUNCTIONS, script) else ""
    *before, last = connection.extract_statements(defined + from_every_row(script))
    for statement in before:
        connection.execute(statement.query)
    return answer(connection.sql(last.query, params=params))


def assert_same(ours, theirs, ordered=False):
    assert ours.columns == theirs.columns
    mine, fresh = (a.rows if ordered else sorted(a.rows, key=_rounded) for a in (ours, theirs))
    assert len(mine) == len(fresh)
    for row, other in zip(mine, fresh, strict=True):
        assert row == other or all(map(_is_close, row, other)), f"{row} is not {other}"


def _rounded(row):
    exact = [repr(value) for value in row if not isinstance(value, float)]
    return exact, [f"{value + 0.0:.6g}" for value in row if isinstance(value, float)]


def _is_close(ours, theirs):
    if isinstance(ours, float) and isinstance(theirs, float):
        return repr(ours) == repr(theirs) or math.isclose(ours, theirs, abs_tol=1e-7)
    return ours == theirs


class Desk(Project):
    """A project that is the working folder of this process, for SQL."""

    def sql(self, script, params=None, sample=None, seed=None, chunk_size=None, **options):
        """Run `refold.sql`. Its warnings are in the report."""
        options |= {"params": params, "sample": sample, "seed": seed, "cache_dir": self.cache}
        with chunks_of(chunk_size), warnings.catch_warnings(action="ignore", category=UserWarning):
            outcome = refold.sql(script, **options)
        run = answer(outcome.value) if outcome.value is not None else SimpleNamespace()
        run.report, run.reasons = outcome.report, " ".join(outcome.report.reasons)
        return run

    def agrees(self, script, params=None, ordered=False, incremental=True, **options):
        """Run, and compare with DuckDB. Falling back on DuckDB would pass that, so it is told."""
        run = self.sql(script, params, **options)
        assert_same(run, from_scratch(script, params), ordered)
        assert incremental is None or run.report.incremental == incremental, run.reasons
        return run

    def error(self, script, **options):
        with pytest.raises(refold.RefoldError) as caught:
            self.sql(script, **options)
        return str(caught.value)

    def command(self, *arguments, status=0, stdin="", **variables):
        """Run `refold sql`."""
        report = self.cache.with_name("report.json")
        own = "--cache-dir", self.cache, "--report", report
        done = self.run("sql", *own, *arguments, stdin=stdin.encode(), **variables)
        done.stdout, done.stderr = done.stdout.decode(), done.stderr.decode()
        assert done.returncode == status, done.stderr
        assert "Traceback" not in done.stderr
        return with_report(done, report) if status == 0 else done
