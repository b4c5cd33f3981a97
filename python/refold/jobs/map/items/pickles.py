"""Answers that are objects. The user's classes go by their names, so that the answers outlast an
edit to a class, or its move from a script to a module."""

import contextlib
import functools
import importlib
import io
import pickle
from typing import Any

import cloudpickle

from refold.errors import RefoldError
from refold.functions import origin

# Those that one run has found, by their module and qualified name.
Classes = dict[tuple[str, str], type]


class _AnswerPickler(cloudpickle.Pickler):  # type: ignore[misc]
    """A pickler that stores the user's classes by name."""

    def persistent_id(self, value: object) -> tuple[str, str] | None:
        if isinstance(value, type) and origin.is_own(value.__module__):
            return value.__module__, value.__qualname__
        return None


class _AnswerUnpickler(pickle.Unpickler):
    """An unpickler that looks those classes up."""

    classes: Classes

    def persistent_load(self, name: tuple[str, str]) -> type:
        if name not in self.classes:
            self.classes[name] = _find(*name)
        return self.classes[name]


def dumps(value: object) -> bytes:
    _AnswerPickler(file := io.BytesIO(), protocol=5).dump(value)
    return file.getvalue()


def loads(data: bytes, classes: Classes) -> Any:
    (unpickler := _AnswerUnpickler(io.BytesIO(data))).classes = classes
    return unpickler.load()


def _find(module: str, name: str) -> type:
    """Where it was, or else the last that the user's code has defined under that name."""
    with contextlib.suppress(ImportError, AttributeError):
        found: Any = functools.reduce(getattr, name.split("."), importlib.import_module(module))
        if isinstance(found, type):
            return found
    everything: dict[int, type] = {}
    pending: list[type] = [object]
    while pending:
        if id(cls := pending.pop()) not in everything:
            everything[id(cls)] = cls
            pending += type.__subclasses__(cls)[::-1]
    named = [
        c for c in everything.values() if c.__qualname__ == name and origin.is_own(c.__module__)
    ]
    if not (named := [cls for cls in named if cls.__module__ == module] or named):
        raise RefoldError(f"a stored answer is of the class {name}. Define or import it first.")
    return named[-1]
