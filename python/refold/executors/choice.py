"""The executor that a run's options ask for."""

from refold.cache import store
from refold.executors.base import Executor
from refold.executors.local import LocalExecutor
from refold.options import Options


def executor_for(options: Options) -> Executor:
    if options.cluster is None:
        return LocalExecutor(options.jobs)
    from refold.executors.cluster.link import Link  # noqa: I001 (it says if Dask is missing)
    from refold.executors.cluster.executor import ClusterExecutor

    link = Link(options.cluster, options.cache_dir or store.default_folder())
    return ClusterExecutor(link, options.jobs)
