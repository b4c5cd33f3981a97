import os
import shutil
import signal

import pytest
from hypothesis import settings

from desk import Desk
from project import Project

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")
# A background job ignores SIGINT, and so would the commands that tests interrupt.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture
def project(tmp_path):
    return Project(tmp_path / "project", tmp_path / "cache")


@pytest.fixture
def desk(tmp_path, monkeypatch):
    desk = Desk(tmp_path / "project", tmp_path / "cache")
    monkeypatch.chdir(desk.folder)
    return desk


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
