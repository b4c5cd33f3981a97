import argparse
import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

from campaign import child
from campaign.jobs import JOBS
from campaign.steps import Campaign, FailureError, WrongAnswerError
from fork_server import preload

_INSIDE = "--in-namespace"


def _arguments():
    parser = argparse.ArgumentParser(prog="campaign", description=sys.modules["campaign"].__doc__)
    parser.add_argument("--steps", type=int, default=10_000)
    parser.add_argument("--seed", type=int, default=1, help="it fixes the steps, not their timing")
    parser.add_argument("--job", action="append", choices=JOBS, help="only these")
    parser.add_argument("--break", dest="broken", choices=child.BREAKS, help="it must then fail")
    parser.add_argument(_INSIDE, action="store_true", help=argparse.SUPPRESS)
    return parser.parse_args()


def main():
    if not (arguments := _arguments()).in_namespace:
        # Otherwise `refold spark` would start its process anew.
        os.environ["PYTHONHASHSEED"] = "0"
        # There it may mount a file system, to fill it up.
        os.execvp("unshare", ["unshare", "--map-root-user", "--mount", *sys.orig_argv, _INSIDE])
    folder = Path(tempfile.mkdtemp(prefix="refold-campaign-"))
    (disk := folder / "disk").mkdir()
    subprocess.run(["mount", "-t", "tmpfs", "-o", "size=48m", "none", disk], check=True)
    # Python itself would run the old helper.py, after an edit within a second that keeps its size.
    sys.dont_write_bytecode = True
    preload()
    if arguments.broken:
        child.BREAKS[arguments.broken]()
    campaign = Campaign(folder, disk, arguments.seed, arguments.job or [*JOBS])
    done, start = Counter(), time.monotonic()
    for step in range(1, arguments.steps + 1):
        name, fault = campaign.draw()
        try:
            campaign.edit(name)
            fault(name)
        except FailureError as failure:
            if arguments.broken and not isinstance(failure, WrongAnswerError):
                # Another safeguard has stopped the run.
                continue
            shutil.copytree(disk, folder / "disk-as-left")
            sys.exit(f"step {step}, {fault.__name__}: {failure}\nIts files are in {folder}.")
        done.update([name, fault.__name__])
        if step % 500 == 0:
            print(f"{step:,} steps, {time.monotonic() - start:.0f} s")
    subprocess.run(["umount", "--lazy", disk], check=True)
    shutil.rmtree(folder, ignore_errors=True)
    print(f"No wrong answer and no hang in {arguments.steps:,} steps:", dict(done))


main()
