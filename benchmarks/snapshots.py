"""Snapshots beside restic and borg, each with its defaults and a repository on the local disk."""

import contextlib
import os
import shutil
import subprocess
import sys
import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from statistics import median
from typing import NamedTuple

from benchmarks import harness, s3_server, tpch
from benchmarks import sql_harness as sql
from benchmarks.harness import ENVIRONMENT, WORK, Row
from benchmarks.sql_harness import Pair
from refold import text

_REFOLD = str(Path(sys.executable).with_name("refold"))
_HERE = WORK / "snapshots"
_DATA, _COPY = _HERE / "data", _HERE / "copy"
_ROUNDS = 3
_PEERS = {
    "RESTIC_PASSWORD": "none",
    "RESTIC_CACHE_DIR": str(_HERE / "restic cache"),
    "BORG_BASE_DIR": str(_HERE / "borg cache"),
}


class Tool(NamedTuple):
    """Shell commands, in which `$0` is the repository, `$1` a version's name and `$2` refold."""

    name: str
    make: str
    create: str
    restore: str

    def run(self, command: str, version: int = 0) -> harness.Timed:
        line = ["sh", "-c", f"cd {_HERE.name}; {command}", self.name, str(version), _REFOLD]
        return harness.timed(line, watch_memory=True)

    def size(self) -> int:
        return sum(path.stat().st_size for path in (_HERE / self.name).rglob("*") if path.is_file())


_TOOLS = [
    Tool(
        "refold",
        "true",
        'exec "$2" snapshot create -q data --repo $0',
        'exec "$2" snapshot restore -q latest copy/data --repo $0',
    ),
    Tool(
        "restic",
        "restic -q -r $0 init",
        "exec restic -q -r $0 backup data",
        "exec restic -q -r $0 restore latest --target copy",
    ),
    Tool(
        "borg",
        "borg init --encryption none $0 2>/dev/null",
        "exec borg create $0::$1 data",
        "mkdir copy; cd copy; exec borg extract ../$0::$1",
    ),
]

# By tool, a figure from each round.
_Figures = dict[str, list[float]]


def _start() -> None:
    if missing := [tool for tool in ("restic", "borg", "rsync") if not shutil.which(tool)]:
        sys.exit(f"This benchmark needs {', '.join(missing)} on PATH.")
    ENVIRONMENT.update(_PEERS)
    harness.remove(_HERE)
    _DATA.mkdir(parents=True)
    for tool in _TOOLS:
        tool.run(tool.make)


def _compare(case: str, become: Callable[[int], None]) -> list[Row]:
    """`become` gives the folder its first or its second version."""
    found: dict[str, _Figures] = defaultdict(lambda: defaultdict(list))
    for _ in range(_ROUNDS):
        _start()
        for version, step in enumerate(("first", "next")):
            become(version)
            for tool in _TOOLS:
                before = tool.size()
                _warm()
                found[step][tool.name].append(tool.run(tool.create, version).seconds)
                found[f"{step} size"][tool.name].append(tool.size() - before)
        for tool in _TOOLS:
            _warm(_HERE / tool.name)
            found["restore"][tool.name].append(tool.run(tool.restore, 1).seconds)
            subprocess.run(["diff", "-rq", "--no-dereference", _DATA, _COPY / "data"], check=True)
            # ext4 is slow to reuse inodes that were freed a moment ago.
            _COPY.rename(_HERE / f"copy of {tool.name}")
    return [
        _faster(f"{case}: first snapshot", found["first"]),
        _faster(f"{case}: next version", found["next"]),
        _faster(f"{case}: restore", found["restore"]),
        _smaller(f"{case}: size of the first", found["first size"]),
        _smaller(f"{case}: growth by the next", found["next size"]),
    ]


def _warm(folder: Path = _DATA) -> None:
    """borg drops what it has read from the page cache."""
    command = ["find", str(folder), "-type", "f", "-exec", "cat", "{}", "+"]
    subprocess.run(command, stdout=subprocess.DEVNULL, check=True)


def _faster(case: str, seconds: _Figures) -> Row:
    gains = [min(peers) / ours for ours, *peers in zip(*seconds.values(), strict=True)]
    each = ", ".join(f"{name} {median(times):.1f} s" for name, times in seconds.items())
    measured = f"{each}: {harness.verdict(gains)}"
    return Row(case, measured)


def _smaller(case: str, sizes: _Figures) -> Row:
    ours, *peers = map(median, sizes.values())
    each = ", ".join(f"{name} {text.size(median(size))}" for name, size in sizes.items())
    measured = f"{each}: {ours / min(peers):.3g}× the smaller"
    return Row(case, measured)


def measure_tree() -> list[Row]:
    trees = sorted((WORK / "kernels").glob("*/linux-source-*"))
    if len(trees) != 2:
        sys.exit("This benchmark needs two unpacked kernels. docs/benchmarks.md says how.")

    def become(version: int) -> None:
        # As unpacking would, it gives every file its new time.
        subprocess.run(["rsync", "-a", "--delete", f"{trees[version]}/", _DATA], check=True)

    return _compare("kernel tree", become)


def _lineitem(version: int) -> None:
    if version:
        tpch.edit(_DATA / "lineitem.csv", version / (version + 1))
    else:
        tpch.generate()
        shutil.copyfile(tpch.LINEITEM, _DATA / "lineitem.csv")


def measure_csv() -> list[Row]:
    rows = _compare("3.1 GB CSV", _lineitem)
    mounts = {
        "refold": ([_REFOLD, "snapshot", "mount", "-q", "past", "--repo", "refold"], "latest"),
        "restic": (["restic", "-q", "-r", "restic", "mount", "past"], "snapshots/latest/data"),
    }
    seconds: _Figures = defaultdict(list)
    for name, (command, folder) in [*mounts.items()] * _ROUNDS:
        _warm(_HERE / name)
        with _mounted(command) as past:
            path = past / folder / "lineitem.csv"
            seconds[name].append(harness.timed(["cat", str(path)]).seconds)
            subprocess.run(["cmp", path, _DATA / "lineitem.csv"], check=True)
    return [*rows, _faster("3.1 GB CSV: `cat` through the mount", seconds)]


@contextlib.contextmanager
def _mounted(command: Sequence[str], peaks: list[int] | None = None) -> Iterator[Path]:
    (past := _HERE / "past").mkdir(exist_ok=True)
    with subprocess.Popen(command, cwd=_HERE, env=ENVIRONMENT, stdout=subprocess.DEVNULL) as server:
        while not past.is_mount() and server.poll() is None:
            time.sleep(0.05)
        try:
            yield past
        finally:
            subprocess.run(["fusermount3", "-u", past], check=True)
        _, status, usage = os.wait4(server.pid, 0)
        server.returncode = os.waitstatus_to_exitcode(status)
        if server.returncode:
            raise subprocess.CalledProcessError(server.returncode, command)
        if peaks is not None:
            peaks.append(usage.ru_maxrss << 10)


def measure_write() -> list[Row]:
    harness.remove(_HERE)
    _DATA.mkdir(parents=True)
    _lineitem(0)
    return [*_copy_in(), *_edit_in_s3()]


@contextlib.contextmanager
def _editing(repo: str) -> Iterator[tuple[Path, list[int]]]:
    """The latest snapshot, writable. At the end the list holds the mount's peak memory."""
    command = [_REFOLD, "snapshot", "mount", "-q", "past", "--write", "latest", "--repo", repo]
    peaks: list[int] = []
    with _mounted(command, peaks) as past:
        yield past, peaks


def _copy_in() -> list[Row]:
    """From the start of the mount until the new snapshot is there."""
    (_HERE / "nothing").mkdir()
    ours, ratios, times, peak = _TOOLS[0], [], [], 0
    for _ in range(_ROUNDS):
        harness.remove(_HERE / ours.name)
        _warm()
        created = ours.run(ours.create).seconds
        harness.remove(_HERE / ours.name)
        ours.run(ours.create.replace("data", "nothing"))
        started = time.perf_counter()
        with _editing(ours.name) as (past, peaks):
            subprocess.run(["cp", _DATA / "lineitem.csv", past], check=True)
        times.append(time.perf_counter() - started)
        ratios.append(created / times[-1])
        peak = max(peak, *peaks)
    _require_stored(str(_HERE / ours.name))
    speed = f"{median(times):.1f} s: {harness.spread(ratios, '.2f')} the speed of `create`"
    return [
        Row("3.1 GB CSV: `cp` into a writable mount", speed),
        Row("its memory", text.size(peak)),
    ]


def _edit_in_s3() -> list[Row]:
    """All that passes, from the start of the mount until the new snapshot is there."""
    (_HERE / "server").mkdir()
    server = s3_server.Server(_HERE / "server")
    relay, repo = s3_server.Relay(server), f"s3://{s3_server.BUCKET}/repo"
    fetched, stored = [], []
    try:
        ENVIRONMENT.update(s3_server.variables(server.port))
        harness.timed([_REFOLD, "snapshot", "create", "-q", str(_DATA), "--repo", repo])
        ENVIRONMENT.update(s3_server.variables(relay.server_port))
        for share in (0.5, 0.13, 0.97, 0.71, 0.34):
            relay.sent = 0
            with _editing(repo) as (past, _):
                for folder in (past, _DATA):
                    _correct_a_row(folder / "lineitem.csv", share)
            fetched.append(relay.fetched())
            stored.append(relay.sent)
        ENVIRONMENT.update(s3_server.variables(server.port))
        _require_stored(repo)
    finally:
        relay.close()
        server.stop()
    measured = f"fetches up to {text.size(max(fetched))}, stores up to {text.size(max(stored))}"
    return [Row("3.1 GB CSV in S3: one row edited in a mount", measured)]


def _correct_a_row(path: Path, share: float) -> None:
    with open(path, "r+b") as file:
        file.seek(int(path.stat().st_size * share))
        file.readline()
        at, row = file.tell(), file.readline()
        file.seek(at)
        file.write(row.swapcase())


def _require_stored(repo: str) -> None:
    harness.timed([_REFOLD, "snapshot", "restore", "-q", "latest", str(_COPY), "--repo", repo])
    subprocess.run(["cmp", _COPY / "lineitem.csv", _DATA / "lineitem.csv"], check=True)
    harness.remove(_COPY)


def measure_revisions() -> list[Row]:
    if not (folder := os.environ.get("REFOLD_FOOTBALL")):
        sys.exit("This benchmark needs REFOLD_FOOTBALL, which tests/football.py describes.")
    _start()
    results = shutil.copyfile(Path(folder, "results.csv"), _DATA / "results.csv")
    for revision in range(41):
        if revision:
            diff = Path(folder, f"changes/{revision:02}.diff")
            subprocess.run(["patch", "-s", results, diff], check=True)
        for tool in _TOOLS:
            tool.run(tool.create, revision)
        if not revision:
            first = {tool.name: tool.size() for tool in _TOOLS}
    growth: _Figures = {tool.name: [tool.size() - first[tool.name]] for tool in _TOOLS}
    return [_smaller("growth over 40 revisions", growth)]


def measure_many() -> list[Row]:
    _start()
    for number in range(1_000_000):
        folder = _DATA / f"{number // 1000:03}"
        folder.mkdir(exist_ok=True)
        (folder / f"record {number}.json").write_text(f'{{"number": {number}}}\n')
    ours, rows = _TOOLS[0], []
    action = 'exec "$2" snapshot {} -q --repo $0'.format
    for case, command in {
        "first snapshot": ours.create,
        "the next, unchanged": ours.create,
        "restore": ours.restore,
        "verify": action("verify"),
        "forget": action("forget latest"),
    }.items():
        seconds, peak, _ = ours.run(command)
        measured = f"{text.size(peak)}, {seconds:.1f} s"
        rows.append(Row(f"a million files: {case}", measured))
    harness.remove(_HERE)
    return rows


def measure_query() -> list[Row]:
    _start()
    (_HERE / "server").mkdir()
    server = s3_server.Server(_HERE / "server")
    relay, repo = s3_server.Relay(server), f"s3://{s3_server.BUCKET}/repo"
    ours = tpch.query(1, "lineitem.csv"), "--repo", repo, "--snapshot", "latest"
    theirs = tpch.query(1, str(_DATA / "lineitem.csv"))

    def run(version: int, port: int) -> Pair:
        ENVIRONMENT.update(s3_server.variables(server.port))
        _lineitem(version)
        harness.timed([_REFOLD, "snapshot", "create", "-q", str(_DATA), "--repo", repo])
        ENVIRONMENT.update(s3_server.variables(port))
        pair = Pair(sql.refold(*ours, first=not version).seconds, sql.plain(theirs).seconds)
        sql.require_same_answer()
        return pair

    try:
        first, *edits = (run(version, server.port) for version in range(6))
        run(6, relay.server_port)
    finally:
        relay.close()
        server.stop()
    fetched = relay.fetched()
    share = fetched / (_DATA / "lineitem.csv").stat().st_size
    return [
        sql.compared("first run", [first]),
        sql.compared("one row edited", edits),
        Row("fetched for that", f"{text.size(fetched)}, {share:.2%}"),
    ]
