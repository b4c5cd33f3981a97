"""A call on a thread of its own, which ends with it."""

import threading
from collections.abc import Callable
from typing import Generic, TypeVar

T = TypeVar("T")


class BackgroundCall(Generic[T]):
    """A call that is under way on its own thread."""

    def __init__(self, call: Callable[[], T]) -> None:
        self._values: list[T] = []
        self._errors: list[Exception] = []
        self._thread = threading.Thread(target=self._run, args=(call,), daemon=True)
        self._thread.start()

    def _run(self, call: Callable[[], T]) -> None:
        try:
            self._values.append(call())
        except Exception as error:
            self._errors.append(error)

    def value(self) -> T:
        self._thread.join()
        if self._errors:
            raise self._errors[0]
        return self._values[0]
