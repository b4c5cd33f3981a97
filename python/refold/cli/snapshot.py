"""`refold snapshot`."""

import argparse
import contextlib
import functools
import os
import signal
import sys
import time
from collections.abc import Callable
from typing import TYPE_CHECKING

from refold import device, text
from refold.cli import job, tables
from refold.cli.terminal import Terminal
from refold.errors import RefoldError, UsageError

if TYPE_CHECKING:
    from refold.snapshots.repository import Repository, Snapshot

_ACTIONS = {
    "create": (
        "store a folder, and print the new ID",
        "refold snapshot create data --repo backups",
    ),
    "list": ("show the snapshots, the latest last", "refold snapshot list --repo backups"),
    "diff": ("show the paths that differ", "refold snapshot diff 3f9c latest --repo backups"),
    "restore": ("write a snapshot's files", "refold snapshot restore latest copy --repo backups"),
    "mount": (
        "show snapshots as folders, or edit one",
        "refold snapshot mount past --repo backups",
    ),
    "forget": ("drop snapshots and free space", "refold snapshot forget 3f9c --repo backups"),
    "verify": ("check every stored byte", "refold snapshot verify --repo backups"),
}
_ID = "an ID or its start, a tag, or latest; the last two may end in @FOLDER"


def register(add_parser: Callable[..., argparse.ArgumentParser]) -> None:
    description = "Keep versions of a folder, which jobs can read. They are not encrypted."
    parser = add_parser("snapshot", help="keep versions of a folder", description=description)
    actions = job.add_actions(parser, _ACTIONS)
    runs = _create, _list, _diff, _restore, _mount, _forget, _verify
    for (name, action), run in zip(actions.items(), runs, strict=True):
        action.set_defaults(run=run)
        job.add_option(add := action.add_argument, "repo")
        if name in ("list", "diff", "verify"):
            add("--json", action="store_true", help="print JSON")
        if name not in ("list", "diff"):
            add("-q", "--quiet", action="store_true", help="no progress and no summary")

    add = actions["create"].add_argument
    add("folder", metavar="DIR", help="the folder to store")
    add("--tag", metavar="NAME", action="append", default=[], help="another name for it")
    add("--exclude", metavar="PATTERN", action="append", default=[], help="as in .gitignore")
    add("--refresh", action="store_true", help="read the files that seem unchanged too")
    job.add_option(add, "device")
    add = actions["diff"].add_argument
    add("old", metavar="ID", help=_ID)
    add("new", metavar="ID", help="the same, for the later one")
    add = actions["restore"].add_argument
    add("id", metavar="ID", help=_ID)
    add("folder", metavar="DIR", help="it gets what the stored folder held")
    add("--path", metavar="PATH", default=".", help="only this file or folder of the snapshot")
    add("--overwrite", action="store_true", help="replace the files that are there")
    add = actions["mount"].add_argument
    add("folder", metavar="DIR", help="a new or an empty folder")
    add("--write", metavar="ID", help="show only this one, writable; unmounting makes a new one")
    add("--tag", metavar="NAME", action="append", default=[], help="a name for that new one")
    add = actions["forget"].add_argument
    add("ids", metavar="ID", nargs="*", help=_ID)
    add("--keep-last", metavar="N", type=int, help="forget all but each folder's latest N")
    add("--together", action="store_true", help="--keep-last counts all folders and hosts as one")
    add("--tag", metavar="NAME", help="--keep-last looks only at the snapshots with this tag")
    add("--unused", action="store_true", help="forget nothing, and only free unused space")
    add("--abandoned", action="store_true", help="free that, and what killed mounts still need")
    add("--dry-run", action="store_true", help="say which would be forgotten")
    add = actions["verify"].add_argument
    add("--repair", action="store_true", help="drop what is damaged, so that create stores it anew")


def _repository(arguments: argparse.Namespace) -> "Repository":
    from refold.snapshots.repository import Repository

    return Repository(arguments.repo)


def _terminal(arguments: argparse.Namespace, stage: str) -> "contextlib.closing[Terminal]":
    return contextlib.closing(Terminal(not arguments.quiet, stage))


def _say(arguments: argparse.Namespace, message: str) -> None:
    if not arguments.quiet:
        print(message, file=sys.stderr)


def _files(count: int, size: int) -> str:
    return f"{text.counted(count, 'file')} of {text.size(size)}"


def _local_time(snapshot: "Snapshot") -> str:
    return f"{snapshot.time.astimezone():%Y-%m-%d %H:%M:%S}"


def _create(arguments: argparse.Namespace) -> None:
    from refold.snapshots.create import SnapshotRequest, create

    started = time.perf_counter()
    with _terminal(arguments, "storing") as terminal:
        opened = device.opened(device.chosen_device(arguments.device), terminal.warn)
        request = SnapshotRequest(
            arguments.folder, arguments.tag, arguments.exclude, arguments.refresh, opened
        )
        snapshot, read, stored = create(arguments.repo, request, terminal)
    print(snapshot.id)
    _say(
        arguments,
        f"{_files(snapshot.record.files, snapshot.record.size)}: read {text.size(read)}, "
        f"added {text.size(stored)}, {text.duration(time.perf_counter() - started)}",
    )


def _list(arguments: argparse.Namespace) -> None:
    from refold.snapshots.repository import DamagedRecordError

    snapshots, damaged = _repository(arguments).snapshots()
    for name in damaged:
        job.warn(str(DamagedRecordError(name)))
    if arguments.json:
        listed = [{"id": one.id, **one.record._asdict()} for one in snapshots]
        return tables.print_json([{k: v for k, v in one.items() if k != "root"} for one in listed])
    if not snapshots:
        return print("there are no snapshots")
    has_hosts = len({one.record.host for one in snapshots}) > 1
    rows = [
        (
            one.id,
            _local_time(one),
            f"{one.record.files:,}",
            text.size(one.record.size),
            ",".join(one.record.tags),
            str(one.origin) if has_hosts else one.record.folder,
        )
        for one in snapshots
    ]
    return tables.print_table(("id", "time", "files", "size", "tags", "folder"), rows, right=[2, 3])


def _diff(arguments: argparse.Namespace) -> None:
    from refold.snapshots.folders import Folders, differences

    repository = _repository(arguments)
    snapshots = repository.find(arguments.old), repository.find(arguments.new)
    found = differences(*map(functools.partial(Folders, repository.reader()), snapshots))
    if arguments.json:
        return tables.print_json([one._asdict() for one in found])
    for change, path in found:
        print(f"{change:8}{text.escaped(path)}")
    return None


def _restore(arguments: argparse.Namespace) -> None:
    from refold.snapshots.folders import Folders
    from refold.snapshots.restore import restore

    started, repository = time.perf_counter(), _repository(arguments)
    snapshot = repository.find(arguments.id)
    with _terminal(arguments, "restoring") as terminal:
        files, size = restore(
            Folders(repository.reader(), snapshot),
            arguments.path,
            arguments.folder or os.curdir,
            arguments.overwrite,
            terminal,
        )
    _say(
        arguments, f"restored {_files(files, size)}, {text.duration(time.perf_counter() - started)}"
    )


def _mount(arguments: argparse.Namespace) -> None:
    from refold.snapshots.mount import mount

    if signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:
        signal.signal(signal.SIGHUP, signal.default_int_handler)
    if arguments.write is not None:
        return _mount_for_writing(arguments)
    if arguments.tag:
        raise UsageError("--tag goes with --write")
    ready = f"the snapshots are in {text.escaped(arguments.folder)}; Ctrl-C unmounts"
    return mount(_repository(arguments), arguments.folder, job.warn, lambda: _say(arguments, ready))


def _mount_for_writing(arguments: argparse.Namespace) -> None:
    from refold.snapshots.writable import MountRequest, WritableMount

    request = MountRequest(arguments.folder, arguments.write, arguments.tag)
    with contextlib.closing(WritableMount(_repository(arguments), request, job.warn)) as mounted:
        ready = f"{mounted.base.id} is in {text.escaped(arguments.folder)}"
        mounted.serve(lambda: _say(arguments, f"{ready}; Ctrl-C unmounts, and makes a snapshot"))
        with _terminal(arguments, "storing") as terminal:
            snapshot, stored = mounted.save(terminal)
        print(snapshot.id, flush=True)
        mounted.discard()
    files = _files(snapshot.record.files, snapshot.record.size)
    _say(arguments, f"{files}: added {text.size(stored)}")


def _forget(arguments: argparse.Namespace) -> None:
    from refold.snapshots.claims import BusyError
    from refold.snapshots.repository import id_of
    from refold.snapshots.upkeep import all_but_last, sweep

    frees_only = arguments.unused or arguments.abandoned
    if bool(arguments.ids) + (arguments.keep_last is not None) + frees_only != 1:
        raise UsageError("say what to forget with one of: IDs, --keep-last N, --unused")
    if (arguments.tag is not None or arguments.together) and arguments.keep_last is None:
        raise UsageError(f"{'--together' if arguments.together else '--tag'} goes with --keep-last")
    if arguments.keep_last is not None and arguments.keep_last < 1:
        raise UsageError("--keep-last must be at least 1. To forget every snapshot, give the IDs.")
    repository = _repository(arguments)
    names = sorted({*map(repository.name_of, arguments.ids)})
    snapshots, _ = repository.snapshots()
    if arguments.keep_last:
        tagged = [one for one in snapshots if arguments.tag in (None, *one.record.tags)]
        names = all_but_last(arguments.keep_last, tagged, arguments.together)
    about = {s.name: f" of {text.escaped(str(s.origin))}, {_local_time(s)}" for s in snapshots}
    named = {name: id_of(name) + about.get(name, "") for name in names}
    if arguments.dry_run:
        return print("\n".join(f"would forget {one}" for one in [*named.values()] or ["nothing"]))
    if arguments.keep_last and not repository.names():
        # Perhaps this is a copy whose records are yet to come.
        return _say(arguments, "there are no snapshots")
    for name in names:
        repository.remove(name)
        _say(arguments, f"forgot {named[name]}")
    done = f"forgot {text.counted(len(names), 'snapshot')}"
    try:
        with _terminal(arguments, "freeing") as terminal:
            freed = sweep(repository, arguments.abandoned, terminal)
    except BusyError as error:
        later = "`refold snapshot forget --unused` frees it later."
        return job.warn(f"{done}, but freed no space, since {error}. {later}")
    except RefoldError as error:
        raise RefoldError(f"{done}, but could not free space: {error}") from None
    return _say(arguments, f"{done}, freed {text.size(freed)}")


def _verify(arguments: argparse.Namespace) -> None:
    from refold.snapshots.upkeep import verify

    repository = _repository(arguments)
    with _terminal(arguments, "checking") as terminal:
        snapshots, damaged, missing, lost = verify(repository, arguments.repair, terminal)
    if arguments.json:
        tables.print_json({"damaged": damaged, "missing": missing, "lost": lost})
    else:
        lines = [*(f"damaged {path}" for path in damaged), *(f"missing {path}" for path in missing)]
        lines += (f"lost    {id} {text.escaped(path)}" for id in lost for path in lost[id])
        sys.stdout.writelines(f"{line}\n" for line in lines)
    count = text.counted(len(snapshots), "snapshot")
    intact = f"{count}, all intact" if snapshots else "there are no snapshots"
    if lost:
        first = "" if arguments.repair else "`refold snapshot verify --repair`, then "
        raise RefoldError(
            f"{text.counted(len(lost), 'snapshot')} cannot be restored whole.\nPut the files back "
            f"from a copy of the repository. If there is none, run {first}`create`,\nwhich mends "
            "every snapshot as far as the folder still holds the same bytes."
        )
    if (damaged or missing) and not arguments.repair:
        raise RefoldError(f"{intact}, but the repository has damage. --repair removes it.")
    _say(arguments, intact + "; the damage is removed" * bool(damaged or missing))
