"""From the keyword arguments of the Python functions to the options that they mirror."""

import os
from collections.abc import Iterable
from typing import TypeAlias

from refold import text
from refold.device import chosen
from refold.errors import UsageError
from refold.options import Options, Tracing

Path: TypeAlias = str | os.PathLike[str]
Paths: TypeAlias = Path | Iterable[Path]


def options(
    cache_dir: Path | None,
    jobs: int | None,
    flags: tuple[bool, bool, bool, bool, bool],
    split_size: int | None,
    repo: Path | None = None,
    snapshot: str | None = None,
    cluster: object = None,
    deadline: float | str | None = None,
    device: str | None = None,
) -> Options:
    require_at_least(1, jobs=jobs, split_size=split_size)
    folder, url = (None if path is None else os.fspath(path) for path in (cache_dir, repo))
    given = Options(folder, jobs, *flags, split_size=split_size, repo=url, snapshot=snapshot)
    if deadline is not None:
        spelt = deadline if isinstance(deadline, str) else f"{deadline}s"
        given = given._replace(deadline=text.parse_duration(spelt, "deadline"))
    return given._replace(cluster=cluster, device=chosen(device))


def tracing(
    no_trace: bool,
    depends: Paths,
    ignore_path: Paths,
    ignore_env: Paths,
    only_env: Paths,
    ignore_network: bool = False,
    ignore_splits: bool = False,
) -> Tracing:
    paths, names = (
        (strings(depends), strings(ignore_path)),
        (strings(ignore_env), strings(only_env)),
    )
    return Tracing(not no_trace, *paths, *names, ignore_network, ignore_splits)


def strings(given: Paths) -> tuple[str, ...]:
    several = [given] if isinstance(given, str | bytes | os.PathLike) else given
    return tuple(os.path.expanduser(os.fsdecode(one)) for one in several)


def require_at_least(least: int, **numbers: int | None) -> None:
    for name, number in numbers.items():
        if number is not None and not (hasattr(number, "__index__") and number >= least):
            raise UsageError(f"{name} must be at least {least}, not {number!r}")
