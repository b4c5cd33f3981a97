"""The options that every job takes, as one table. `docs/options.md` describes them.

Each field's annotation says how it is given. The command line's flags are made from those, and
`options_from` reads flags and Python keywords alike.
"""

import os
from collections.abc import Callable, Iterable, Mapping
from typing import Annotated, Any, NamedTuple, TypeAlias

from refold import _core, machine, text
from refold.device import DEVICES, chosen_device
from refold.errors import UsageError, empty_argument

Path: TypeAlias = str | os.PathLike[str]
Paths: TypeAlias = Path | Iterable[Path]


class Flag(NamedTuple):
    """How the user gives one option. Without a `metavar` it is a switch."""

    meaning: str
    metavar: str | None = None
    # It gets what was given and the option's name as the user spelt it, and gives the value.
    read: Callable[[Any, str], object] = lambda given, _: given
    short: str | None = None
    choices: tuple[str, ...] | None = None


def at_least(least: int, given: Any, name: str) -> int:
    if not (hasattr(given, "__index__") and given >= least):
        raise UsageError(f"{name} must be a whole number of at least {least}, not {given!r}")
    return int(given)


def strings(given: Paths, _name: str = "") -> tuple[str, ...]:
    several = [given] if isinstance(given, str | bytes | os.PathLike) else given
    return tuple(os.path.expanduser(os.fsdecode(one)) for one in several)


def ignored_paths(given: Paths, name: str) -> tuple[str, ...]:
    """An empty one would stand for the working folder, and so hide every edit to the job."""
    if not all(paths := strings(given)):
        raise empty_argument(name)
    return paths


def _path(given: Path, _name: str) -> str:
    return os.fspath(given)


def _count(given: Any, name: str) -> int:
    is_spelt = isinstance(given, str) and given.removeprefix("-").isdecimal()
    return at_least(1, int(given) if is_spelt else given, name)


def _size(given: Any, name: str) -> int:
    return max(1, text.parse_size(given, name)) if isinstance(given, str) else _count(given, name)


def _seconds(given: float | str, name: str) -> float:
    return text.parse_duration(given if isinstance(given, str) else f"{given}s", name)


_Names: TypeAlias = tuple[str, ...]


class Tracing(NamedTuple):
    """The options that say what the user's code depends on."""

    depends: Annotated[
        _Names, Flag("compute again when this file or folder changes", "PATH", strings)
    ] = ()
    ignore_path: Annotated[
        _Names, Flag("a file or folder that does not affect the answer", "PATH", ignored_paths)
    ] = ()
    ignore_env: Annotated[
        _Names, Flag("environment variables that do not affect the answer", "PATTERN", strings)
    ] = ()
    only_env: Annotated[
        _Names, Flag("no other environment variable affects the answer", "NAME", strings)
    ] = ()
    ignore_network: Annotated[bool, Flag("you vouch that connections do not matter")] = False
    ignore_splits: Annotated[bool, Flag("you accept an answer that varies with splits")] = False
    no_trace: Annotated[bool, Flag("count only files in the arguments or --depends")] = False


class Options(NamedTuple):
    """The options of one run."""

    cache_dir: Annotated[
        str | None, Flag("default: REFOLD_CACHE_DIR, else the user's cache folder", "DIR", _path)
    ] = None
    jobs: Annotated[
        int | None, Flag("parallel tasks (default: the cores available)", "N", _count, short="-j")
    ] = None
    append_only: Annotated[
        bool, Flag("you vouch that inputs only grow or are replaced; read only their ends")
    ] = False
    complete_lines: Annotated[
        bool, Flag("leave a last line that has no line end for the next run")
    ] = False
    watch: Annotated[
        bool, Flag("stay running, and run again when an input or the job's code changes")
    ] = False
    check: Annotated[bool, Flag("also run from scratch, and fail on a difference")] = False
    refresh: Annotated[bool, Flag("ignore cached results and replace them")] = False
    dry_run: Annotated[
        bool, Flag("say what would be computed, why, and about how long it would take")
    ] = False
    snapshot: Annotated[
        str | None, Flag("read relative input paths in this snapshot, or in latest", "ID")
    ] = None
    repo: Annotated[
        str | None, Flag("a folder or s3://bucket/prefix (default: REFOLD_REPO)", "URL", _path)
    ] = None
    # An address, or one of Dask's clients or clusters.
    cluster: Annotated[
        object, Flag("run on a Dask scheduler; local:N starts N workers here", "ADDRESS")
    ] = None
    # In seconds from the start of the run.
    deadline: Annotated[
        float | None,
        Flag("such as 10m: ask for the workers that it needs, or warn", "TIME", _seconds),
    ] = None
    device: Annotated[
        str,
        Flag(
            "what cuts and hashes files (default: REFOLD_DEVICE, else cpu)",
            "cpu|gpu",
            choices=DEVICES,
        ),
    ] = "cpu"
    split_size: Annotated[
        int | None, Flag("the most input for one task (default: measured)", "SIZE", _size)
    ] = None
    report: Annotated[str | None, Flag("write the run's figures as JSON", "FILE")] = None
    quiet: Annotated[bool, Flag("no progress and no summary", short="-q")] = False
    tracing: Tracing = Tracing()
    chunk_size: int = _core.CHUNK_SIZE

    @property
    def threads(self) -> int:
        return self.jobs or machine.available_cores()


def flags_of(table: type[Options] | type[Tracing]) -> dict[str, Flag]:
    """By the names of their fields."""
    hints = table.__annotations__.items()
    return {name: hint.__metadata__[0] for name, hint in hints if hasattr(hint, "__metadata__")}


def as_flag(name: str) -> str:
    return "--" + name.replace("_", "-")


def options_from(given: Mapping[str, Any], spell: Callable[[str], str] = str) -> Options:
    """The options among `given`. `spell` gives a field's name as an error should."""

    def fields(table: type[Options] | type[Tracing]) -> dict[str, Any]:
        flags = (item for item in flags_of(table).items() if given.get(item[0]) is not None)
        return {name: flag.read(given[name], spell(name)) for name, flag in flags}

    options = Options(**fields(Options), tracing=Tracing(**fields(Tracing)))
    return options._replace(device=chosen_device(given.get("device")))
