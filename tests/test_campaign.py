"""A short fault campaign passes, and fails when a safeguard is taken away."""

import os
import subprocess
import sys

import pytest

from effort import long, only, rounds


@pytest.fixture
def campaign(small_disk, tmp_path):
    def campaign(*flags):
        argv = [sys.executable, "-m", "campaign", *flags]
        environment = os.environ | {"TMPDIR": str(tmp_path)}
        folder = os.path.dirname(__file__)
        return subprocess.run(argv, cwd=folder, env=environment, capture_output=True, text=True)

    return campaign


@pytest.mark.timeout(rounds(120, 1200))
def test_it_finds_no_fault(campaign):
    run = campaign("--steps", str(rounds(10, 500)))
    assert run.returncode == 0, run.stderr


@pytest.mark.parametrize(
    "safeguard",
    only(["unchanged-file", "growing-file", "mapped-file", "identity", "checksum"], "identity"),
)
def test_it_notices_a_safeguard_that_is_broken(campaign, safeguard):
    run = campaign("--steps=500", "--job=map", "--break", safeguard)
    assert "gave a wrong answer" in run.stderr


@pytest.mark.timeout(rounds(120, 1200))
@pytest.mark.parametrize("job", only(["mount", "mount-s3"], "mount"))
def test_a_writable_mount_loses_nothing(campaign, require, job):
    require("fusermount3")
    run = campaign("--job", job, *rounds(["--steps=1", "--fault=staging_full"], ["--steps=60"]))
    assert run.returncode == 0, run.stderr
    assert "staging_full" in run.stdout


@long
@pytest.mark.timeout(600)
@pytest.mark.parametrize("job", ["sql-delta-script", "connect"])
def test_what_duckdb_writes_in_a_full_cache_goes_elsewhere(campaign, job):
    run = campaign("--job", job, "--fault=full_disk", "--steps=40")
    assert run.returncode == 0, run.stderr
