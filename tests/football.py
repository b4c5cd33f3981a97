"""Real revisions of a real file.

REFOLD_FOOTBALL names a folder with `results.csv` of martj42/international_results at commit
6b6f8e9, and its next revisions as `changes/01.diff` to `changes/40.diff`.
"""

import os
import shutil
import subprocess
from pathlib import Path

DATA = Path(os.environ.get("REFOLD_FOOTBALL", "football")).resolve()


def first_revision(folder, require):
    require("the football results in REFOLD_FOOTBALL", (DATA / "results.csv").exists())
    require("patch")
    return shutil.copyfile(DATA / "results.csv", folder / "results.csv")


def patch(results, revision):
    subprocess.run(["patch", "-s", results, DATA / f"changes/{revision:02}.diff"], check=True)
