"""How a worker imports, so that the tracer sees just what an import depends on.

Python lists each folder on its path, which would make every new file beside the script a change to
the job. So those listings do not count, and each name is looked for by itself.
"""

import os
import sys
from collections.abc import Sequence
from importlib.machinery import EXTENSION_SUFFIXES, ModuleSpec, PathFinder, SourceFileLoader
from types import CodeType, ModuleType

from refold.functions import origin

_ENDINGS = ("", ".py", EXTENSION_SUFFIXES[0])


class ImportFinder:
    """A finder of modules that notes where it has looked."""

    def __init__(self) -> None:
        # The files of the user's own modules that were imported.
        self.sources: list[str] = []

    def install(self) -> None:
        sys.meta_path.insert(sys.meta_path.index(PathFinder), self)

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        for folder in sys.path if path is None else ():
            if not (name in sys.stdlib_module_names and origin.is_installed(folder)):
                for ending in _ENDINGS:
                    os.path.exists(os.path.join(folder, name + ending))
                if os.path.isfile(os.path.join(folder, f"{name}.py")):
                    break
        spec = PathFinder.find_spec(name, path, target)
        is_source = spec and isinstance(spec.loader, SourceFileLoader)
        if spec and spec.origin and is_source and not origin.is_installed(spec.origin):
            spec.loader = _FromSource(name, spec.origin)
            self.sources.append(os.path.abspath(spec.origin))
        return spec


class _FromSource(SourceFileLoader):
    """A loader that ignores bytecode.

    Python trusts a .pyc while its source has the same size and the same second of mtime.
    """

    def get_code(self, fullname: str) -> CodeType:
        return self.source_to_code(self.get_data(self.path), self.path)
