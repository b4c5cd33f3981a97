"""Tells the user's own modules, which count by their code, from installed ones."""

import functools
import os
import re
import sys
from types import ModuleType

_STANDARD = os.path.join(os.path.dirname(os.__file__), "")
_REFOLD = os.path.join(os.path.dirname(os.path.dirname(__file__)), "")
_PACKAGES = re.compile(r"/(site|dist)-packages/")


def is_refold(path: str) -> bool:
    return path.startswith(_REFOLD)


def is_installed(path: str) -> bool:
    path = os.path.join(path, "")
    return path.startswith((_STANDARD, _REFOLD)) or bool(_PACKAGES.search(path))


def is_own(name: str) -> bool:
    """Whether the module is the running script, or Python source that no installer put there."""
    top = name.partition(".")[0]
    if top == "__main__" or top not in sys.modules:
        return True
    path = _location(sys.modules[top])
    if path is None:
        # It is built in, or was made on the fly.
        return top not in sys.builtin_module_names and top not in sys.stdlib_module_names
    source = getattr(sys.modules.get(name), "__file__", None) or ".py"
    return source.endswith(".py") and not is_installed(path) and not _distributions(top, path)


def version(top: str) -> str | None:
    """That of an installed package. The standard library goes with Python's."""
    module = sys.modules.get(top)
    if not module or top in sys.stdlib_module_names or not (path := _location(module)):
        return None
    stated = vars(module).get("__version__")
    return " ".join([stated if isinstance(stated, str) else "", *_distributions(top, path)])


def _location(module: ModuleType) -> str | None:
    """The module's file, or the package's folder."""
    fields = getattr(module, "__dict__", {})
    return next(iter(fields.get("__path__", ())), None) or fields.get("__file__")


def _distributions(top: str, path: str) -> list[str]:
    folder = os.path.dirname(path)
    try:
        records = _records(folder, os.stat(folder).st_mtime_ns)
    except OSError:
        return []
    return [name for name in records if name.lower().startswith(f"{top.lower()}-")]


@functools.lru_cache(maxsize=64)
def _records(folder: str, _modified: int) -> list[str]:
    return sorted(name for name in os.listdir(folder) if name.endswith(".dist-info"))
