"""The options that every job takes. `docs/options.md` describes them."""

from typing import NamedTuple

from refold import _core, machine
from refold.travel import Recipe


class Options(NamedTuple):
    cache_dir: str | None = None
    jobs: int | None = None
    append_only: bool = False
    complete_lines: bool = False
    check: bool = False
    refresh: bool = False
    dry_run: bool = False
    report: str | None = None
    split_size: int | None = None
    repo: str | None = None
    snapshot: str | None = None
    # An address, or one of Dask's clients or clusters.
    cluster: object = None
    # In seconds from the start of the run.
    deadline: float | None = None
    device: str = "cpu"
    chunk_size: int = _core.CHUNK_SIZE
    # Under `--watch`: whether runs use what was merged ahead, and whether this dry run merges it.
    looks_ahead: bool = False
    prepares: bool = False

    @property
    def threads(self) -> int:
        return self.jobs or machine.available_cores()

    def on_worker(self) -> Recipe:
        return Options, (*self._replace(cluster=None, jobs=None),)


class Tracing(NamedTuple):
    """The options of jobs that run commands."""

    enabled: bool = True
    depends: tuple[str, ...] = ()
    ignore_paths: tuple[str, ...] = ()
    ignore_env: tuple[str, ...] = ()
    only_env: tuple[str, ...] = ()
    ignores_network: bool = False
    ignores_splits: bool = False
