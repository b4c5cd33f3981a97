"""`--device gpu`, on whatever adapter there is. `tests/gpu.rs` in the core compares the chunks."""

import sys

import pytest

import refold
from edits import prose
from internals import _core, main

TEXT = prose(3_000_000)
COUNT = "SELECT count(*) FROM read_lines('in/text')"


@pytest.fixture
def on_gpu(gpu, monkeypatch, shell):
    """Gives the bytes that the GPU has cut since the last call, for commands in this process."""
    monkeypatch.chdir(shell.folder)
    monkeypatch.setenv("REFOLD_CACHE_DIR", str(shell.cache))
    counts = [gpu.scanned]
    return lambda: counts.append(gpu.scanned) or counts[-1] - counts[-2]


@pytest.mark.filterwarnings("ignore:.*software driver")
@pytest.mark.parametrize("devices", [("cpu", "gpu"), ("gpu", "cpu")])
def test_results_of_one_device_are_reused_on_the_other(shell, on_gpu, devices):
    for name, computed in zip(devices, (len(TEXT), 0), strict=True):
        shell.write("in/text", TEXT)

        run = refold.sql(COUNT, device=name)

        assert run.value.fetchall() == [(len(TEXT.splitlines()),)]
        assert (run.report.scanned_bytes, run.report.computed_bytes) == (len(TEXT), computed)
        assert on_gpu() == len(TEXT) * (name == "gpu")


@pytest.mark.parametrize("devices", [("cpu", "gpu"), ("gpu", "cpu")])
def test_a_snapshot_of_one_device_is_reused_on_the_other(shell, on_gpu, monkeypatch, devices):
    shell.write("in/text", TEXT)
    shell.write("in/small", "a\n")
    packs = []
    for name in devices:
        monkeypatch.setenv("REFOLD_DEVICE", name.upper())
        assert main(["snapshot", "create", "in", "--repo=repo", "--refresh"]) == 0
        assert on_gpu() == len(TEXT) * (name == "gpu")
        packs.append({path: path.stat().st_size for path in (shell / "repo/packs").rglob("*")})

    # Only the folder's listing may be new, since it has the files' times.
    assert sum(packs[1].values()) - sum(packs[0].values()) < 5000 < sum(packs[0].values())
    shell.refold("snapshot", "verify", "--repo=repo")
    shell.refold("snapshot", "restore", "latest", "back", "--repo=repo")
    assert (shell / "back/text").read_bytes() == TEXT


def test_a_software_driver_is_called_one(shell, on_gpu):
    shell.write("in/text", TEXT)

    run = shell.map("in/text", "--device=gpu", "--", "cat")

    assert run.output == TEXT
    assert ("software driver" in run.errors) == _core.Device.gpu().is_software
    assert "error" not in run.errors


@pytest.mark.skipif(sys.platform != "linux", reason="it hides Vulkan's drivers")
@pytest.mark.parametrize(
    "command",
    [("sql", COUNT), ("snapshot", "create", "in", "--repo=repo")],
    ids=["job", "snapshot"],
)
def test_without_an_adapter_the_error_is_clear(shell, command):
    shell.write("in/text", "a\n")
    hidden = dict.fromkeys(("VK_DRIVER_FILES", "VK_ICD_FILENAMES"), str(shell / "none.json"))

    absent = shell.refold(*command, "--device=gpu", status=1, **hidden)
    misspelt = shell.refold(*command, status=2, REFOLD_DEVICE="cuda")

    assert absent.errors.startswith("refold: cannot scan on a GPU: ")
    assert "REFOLD_DEVICE is cpu or gpu, not 'cuda'" in misspelt.errors
    assert not (shell / "repo").exists()
