"""The value of a fold: the results that no worker has merged, merged in this process."""

from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

from refold.cache.result import Result
from refold.functions.merging import Merging
from refold.inputs.tree import Node


class FinalMerge:
    """The last merge of a fold.

    It merges on a thread of its own, while the workers go on mapping.
    """

    def __init__(self, merge: Callable[[Any, Any], Any]) -> None:
        self._merging = Merging(merge)
        self._thread = ThreadPoolExecutor(1)
        self._added: list[Future[None]] = []

    def deliver(self, _: Node, results: Sequence[Result]) -> None:
        self._added += (self._thread.submit(self._merging.add, one.path) for one in results)

    def value(self) -> Any:
        for added in self._added:
            added.result()
        return self._merging.value()

    def close(self) -> None:
        self._thread.shutdown(cancel_futures=True)
