"""Run the same job again, and pay only for what changed.

The public interface is the `refold` command and the names in `__all__`. Submodules are private.
"""

from refold._core import VERSION as __version__  # noqa: N811

__all__ = ["__version__"]
