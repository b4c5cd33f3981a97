"""Run the same job again, and pay only for what changed.

The public interface is the `refold` command, the names in `__all__`, and `refold.spark`. Other
submodules are private.
"""

from typing import TYPE_CHECKING

from refold._core import VERSION as __version__  # noqa: N811
from refold.errors import RefoldError

if TYPE_CHECKING:
    from refold.api import connect, fold, map, sql
    from refold.window import Window

__all__ = ["RefoldError", "Window", "__version__", "connect", "fold", "map", "sql"]


def __getattr__(name: str) -> object:
    """The command imports this package too, and has no use for its functions."""
    if name not in __all__:
        raise AttributeError(f"module 'refold' has no attribute {name!r}")
    from refold import api, window

    return getattr(window if name == "Window" else api, name)
