"""A name for this refold's own code, which decides what every entry in the cache means."""

import functools
import os

from refold import _core

SIZE = 8


@functools.cache
def name() -> bytes:
    """It follows from the sources alone, so it is the same wherever they were built."""
    top = os.path.dirname(os.path.dirname(__file__))
    parts, pending = [_core.VERSION.encode(), _core.SOURCES.encode()], [top]
    while pending:
        for entry in sorted(os.scandir(pending.pop()), key=lambda entry: entry.name):
            if entry.name.endswith((".py", ".sql", ".java", ".properties")) and entry.is_file():
                with open(entry.path, "rb", buffering=0) as file:
                    parts += entry.name.encode(), file.read()
            elif entry.is_dir() and entry.name != "__pycache__":
                pending.append(entry.path)
    return _core.digest(*parts)[:SIZE]
