"""What the demos share."""

import os
import subprocess
import sys
import time
from pathlib import Path

REFOLD = str(Path(sys.executable).with_name("refold"))


def timed(title: str, command: list[str], folder: Path) -> float:
    print(f"\n{title}", flush=True)
    # Writing out the file that was just made is no part of the job.
    os.sync()
    start = time.perf_counter()
    subprocess.run(command, cwd=folder, check=True)
    return time.perf_counter() - start
