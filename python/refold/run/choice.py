"""The executor that a run's options ask for."""

from typing import TYPE_CHECKING

from refold.cache import store
from refold.engine.executor import Executor
from refold.engine.local import LocalExecutor
from refold.options import Options

if TYPE_CHECKING:
    from refold.cluster.link import Link


def executor_for(options: Options) -> Executor:
    if options.cluster is None:
        return LocalExecutor(options.jobs)
    link = _link(options)  # It says if Dask is missing.
    from refold.cluster.executor import ClusterExecutor

    return ClusterExecutor(link, options.jobs)


def is_private(options: Options) -> bool:
    """Whether nobody else can read what its tasks are sent."""
    return options.cluster is None or _link(options).is_private


def _link(options: Options) -> "Link":
    from refold.cluster.link import Link

    return Link(options.cluster, options.cache_dir or store.default_folder())
