"""The private names that tests use, so that a move in the package changes only this file.

`test_plan.py`, `test_sql_session.py`, `test_driver.py`, `test_cluster_parts.py`,
`fork_server.py` and `campaign/child.py` test or break single modules, and import those themselves.
"""

# ruff: noqa: F401

import contextlib
from unittest import mock

import pytest

from refold import _core, device, keywords, text
from refold.cache.entry import EntryKind
from refold.cache.keys import key_of
from refold.cache.scratch import Scratch
from refold.cache.stamp import Observation, Stamp
from refold.cache.store import Cache
from refold.cli.main import main
from refold.cluster import secrets
from refold.errors import CacheError, InputChangedError
from refold.identity.environment import VOLATILE
from refold.inputs.in_bucket import InBucket
from refold.inputs.paths import Selection, SubfolderError
from refold.inputs.places import Places
from refold.inputs.scan import Scanner
from refold.jobs.map.lines.order import MOST_EXTRA, MOST_HELD, _examine
from refold.jobs.sql.connect.environment import Settings as HostSettings
from refold.jobs.sql.duck import grammar
from refold.jobs.sql.duck.connection import Connection
from refold.jobs.sql.duck.database import Database
from refold.jobs.sql.duck.syntax import UnsupportedError
from refold.jobs.sql.execute.estimator import Clusters, Measure, estimates
from refold.jobs.sql.execute.stages import costs
from refold.jobs.sql.formats import listing
from refold.jobs.sql.formats.listing import matches_elsewhere
from refold.jobs.sql.plan import payoff
from refold.jobs.sql.script import Script
from refold.options import Options, Tracing, flags_of
from refold.probe import recheck, trial
from refold.report import history
from refold.run.output import writing
from refold.run.part_files import OutputFolder
from refold.s3 import settings
from refold.s3.bucket import Bucket
from refold.snapshots import upkeep
from refold.snapshots.repository import DamagedRecordError, Repository


def chunks_of(size):
    """A context in which this process cuts chunks of that size, or the usual ones for None.

    Small chunks give small files deep trees. No public option sets their size.
    """
    if size is None:
        return contextlib.nullcontext()
    defaults = Options._field_defaults | {"chunk_size": size}
    return mock.patch.object(Options.__new__, "__defaults__", (*defaults.values(),))


def selection(pattern, options=None, **rules):
    """The files that a job with these options finds."""
    return Selection((pattern,), **rules).files(Places(Options(**options or {})))


def selected(pattern, **rules):
    return [found.path for found in selection(pattern, **rules)]


def listed_for_sql(pattern):
    return [found.path for found in listing.matches([pattern], (), Places(Options()))]


def scanned(project, path, sizes=None, **flags):
    """One job's look at a file: its source, and the bytes that were read."""
    options = Options(**{"chunk_size": 1024} | flags)
    cache, places = Cache(project.cache, pytest.fail), Places(options)
    scanner = Scanner(cache, options, places, set(), sizes or {})
    scanner.scan(Selection((str(path),)).files(places), 1)
    return scanner.source(str(path)), scanner.scanned_bytes
