import gc
import os
import shutil
import signal
import subprocess
import tempfile
import time

import pytest
from hypothesis import settings

from benchmarks import s3_server
from bucket import Bucket
from desk import Desk
from effort import IS_LONG, rounds
from fork_server import work_out_constants
from internals import _core, device
from jars import EXAMPLES, JavaShell
from keeper import Keeper
from probing import TABLE, Server
from project import Project
from refold import RefoldError
from shell import Shell
from threads import Threads

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, max_examples=rounds(30, 100)
)
settings.load_profile("seeded")
# A background job ignores SIGINT, and so would the commands that tests interrupt.
signal.signal(signal.SIGINT, signal.default_int_handler)
# /tmp may lie in memory, where refold reads every file in every run.
if os.access("/var/tmp", os.W_OK):
    os.environ.setdefault("PYTEST_DEBUG_TEMPROOT", "/var/tmp")
# The user's own settings must lead no test to a real bucket.
for name in [name for name in os.environ if name.startswith("AWS_")]:
    del os.environ[name]
# The threads that NumPy starts as it loads would spin for longer than the import takes.
os.environ["OPENBLAS_NUM_THREADS"] = "1"
# An idle Dask process would wake up 150 times a second to watch itself.
os.environ["DASK_DISTRIBUTED__WORKER__PROFILE__ENABLED"] = "False"
os.environ["DASK_DISTRIBUTED__ADMIN__TICK__INTERVAL"] = "500ms"

# The order of the tests, by whether they use the shared cluster and the S3 server.
_TURNS = [(True, False), (True, True), (False, True), (False, False)]


def pytest_configure():
    # A file in memory is read in every run, and tests count the bytes that are read.
    with tempfile.TemporaryFile() as file:
        if not _core.observe(file, time.time_ns() + 10**10)[2]:
            tempfile.tempdir = "/var/tmp"


def pytest_collection_modifyitems(config, items):
    if not IS_LONG:
        config.hook.pytest_deselected(items=[i for i in items if i.get_closest_marker("long")])
        items[:] = [item for item in items if not item.get_closest_marker("long")]
    # Each of pytest's processes takes a stretch of the tests, and starts the servers that it needs.
    items.sort(key=lambda item: _TURNS.index((_uses(item, "cluster"), _uses(item, "s3"))))


def _uses(item, server):
    place = item.callspec.params.get("place") if hasattr(item, "callspec") else None
    return server == place or server in item.fixturenames


def pytest_collection_finish():
    if not IS_LONG:
        work_out_constants()
    # Collections would walk all that the tests import, again and again.
    gc.freeze()
    gc.set_threshold(50_000)


@pytest.fixture(autouse=True, scope="session")
def _own_data_folder(tmp_path_factory):
    os.environ["XDG_DATA_HOME"] = str(tmp_path_factory.mktemp("data"))


@pytest.fixture
def project(tmp_path):
    return Project(tmp_path / "project", tmp_path / "cache")


@pytest.fixture
def desk(tmp_path, monkeypatch):
    desk = Desk(tmp_path / "project", tmp_path / "cache")
    monkeypatch.chdir(desk.folder)
    return desk


@pytest.fixture
def java(shell, require):
    require("javac")
    require("Hadoop and Pig (make hadoop)", os.path.exists(EXAMPLES))
    return JavaShell(shell)


@pytest.fixture
def shell(tmp_path):
    shell = Shell(tmp_path)
    yield shell
    shell.close()


@pytest.fixture
def threads(tmp_path, tmp_path_factory):
    if not _core.exec_runtime():
        pytest.skip("refold exec needs Linux on x86-64")
    threads = Threads(tmp_path, built=tmp_path_factory.getbasetemp())
    yield threads
    threads.close()


@pytest.fixture
def keeper(tmp_path):
    keeper = Keeper(tmp_path)
    yield keeper
    keeper.close()


@pytest.fixture(scope="session")
def s3(require, tmp_path_factory):
    require("SeaweedFS (make s3)", bool(s3_server.WEED))
    server = s3_server.Server(tmp_path_factory.mktemp("s3"))
    yield server
    server.stop()


@pytest.fixture
def bucket(s3, monkeypatch):
    bucket = Bucket(s3)
    for name, value in bucket.variables.items():
        monkeypatch.setenv(name, value)
    yield bucket
    bucket.relay.close()


@pytest.fixture
def gpu(require):
    try:
        gpu = device.opened("gpu", lambda _: None)
    except RefoldError:
        gpu = None
    require("a build with the GPU, and an adapter", bool(gpu))
    return gpu


@pytest.fixture(scope="session")
def cluster(request, tmp_path_factory):
    """Three workers, for the tests that leave them running."""
    from benchmarks.dask_cluster import Cluster

    # The S3 server holds writes back for its first 15 s, which can pass during the cluster's tests.
    if s3_server.WEED and any(_uses(item, "s3") for item in request.session.items):
        request.getfixturevalue("s3")
    cluster = Cluster(tmp_path_factory.mktemp("cluster"), 3)
    yield cluster
    cluster.stop()


@pytest.fixture(scope="session")
def require():
    """Skips a test whose tool is missing, except in CI, where that is a failure."""

    def require(tool, present=None):
        if not (shutil.which(tool) if present is None else present):
            (pytest.fail if os.environ.get("CI") else pytest.skip)(f"this test needs {tool}")

    return require


@pytest.fixture
def without_privilege(require):
    """A prefix under which file permissions bind, even for root."""
    if os.geteuid():
        return ()
    require("setpriv")
    return ("setpriv", "--bounding-set=-dac_override,-dac_read_search")


@pytest.fixture
def small_disk(require):
    """A prefix under which a folder is a file system of a given size."""
    unshare = ("unshare", "--map-root-user", "--mount")
    require("unshare")
    require("user namespaces", subprocess.run([*unshare, "true"]).returncode == 0)

    def under(folder, size):
        folder.mkdir(exist_ok=True)
        mount = f'mount -t tmpfs -o size={size} none "$0" && exec "$@"'
        return (*unshare, "sh", "-c", mount, folder)

    return under


@pytest.fixture
def table(shell):
    """A shell whose folder has the probe's table."""
    shell.write("d.csv", TABLE)
    return shell


@pytest.fixture
def here(table, monkeypatch):
    """The same, as the working folder of this process."""
    monkeypatch.chdir(table.folder)
    monkeypatch.setenv("REFOLD_CACHE_DIR", str(table.cache))
    return table


@pytest.fixture
def server():
    yield (server := Server())
    server.close()
