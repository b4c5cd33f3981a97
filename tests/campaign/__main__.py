import argparse
import contextlib
import os
import shutil
import subprocess
import sys
import tempfile
import time
import traceback
from collections import Counter
from pathlib import Path

from campaign import child
from campaign.steps import NEEDS, WEIGHTS, Campaign, FailureError, WrongAnswerError
from fork_server import preload

_INSIDE = "--in-namespace"


def _arguments():
    parser = argparse.ArgumentParser(prog="campaign", description=sys.modules["campaign"].__doc__)
    parser.add_argument("--steps", type=int, default=10_000)
    parser.add_argument("--seed", type=int, default=1, help="it fixes the steps, not their timing")
    parser.add_argument("--job", action="append", choices=WEIGHTS, help="only these")
    parser.add_argument("--fault", help="only this one, for the jobs that have it")
    parser.add_argument("--break", dest="broken", choices=child.BREAKS, help="it must then fail")
    parser.add_argument(_INSIDE, action="store_true", help=argparse.SUPPRESS)
    return parser.parse_args()


def _possible():
    """The jobs whose tools are there. In CI that must be all."""
    missing = {name for name, is_there in NEEDS.items() if not is_there()}
    if missing:
        print(f"Left out, for lack of their tools: {', '.join(sorted(missing))}")
        if os.environ.get("CI"):
            sys.exit(1)
    return [name for name in WEIGHTS if name not in missing]


def main():
    if not (arguments := _arguments()).in_namespace:
        # Otherwise `refold spark` would start its process anew.
        os.environ["PYTHONHASHSEED"] = "0"
        # There it may mount a file system, to fill it up.
        os.execvp("unshare", ["unshare", "--map-root-user", "--mount", *sys.orig_argv, _INSIDE])
    folder = Path(tempfile.mkdtemp(prefix="refold-campaign-"))
    for disk in (disks := [folder / "disk", folder / "staging"]):
        disk.mkdir()
        subprocess.run(["mount", "-t", "tmpfs", "-o", "size=48m", "none", disk], check=True)
    # Python itself would run the old helper.py, after an edit within a second that keeps its size.
    sys.dont_write_bytecode = True
    preload()
    if arguments.broken:
        child.BREAKS[arguments.broken]()
    campaign = Campaign(folder, *disks, arguments.seed, arguments.job or _possible())
    with contextlib.closing(campaign):
        done = _run(campaign, arguments, folder)
    subprocess.run(["umount", "--lazy", *disks], check=True)
    shutil.rmtree(folder, ignore_errors=True)
    print(f"No wrong answer and no hang in {arguments.steps:,} steps:", dict(done))


def _run(campaign, arguments, folder):
    """Gives how often each job and each fault came."""
    done, start = Counter(), time.monotonic()
    for step in range(1, arguments.steps + 1):
        name, fault = campaign.draw(arguments.fault)
        try:
            campaign.edit(name)
            fault(name)
        except (FailureError, AssertionError) as failure:
            if arguments.broken and not isinstance(failure, WrongAnswerError):
                # Another safeguard has stopped the run.
                continue
            traceback.print_exc()
            shutil.copytree(folder / "disk", folder / "disk-as-left")
            sys.exit(f"step {step}, {fault.__name__}: {failure}\nIts files are in {folder}.")
        done.update([name, fault.__name__])
        if step % 500 == 0:
            print(f"{step:,} steps, {time.monotonic() - start:.0f} s", flush=True)
    return done


main()
