"""What `dbt --version` shows."""

from refold import __version__ as version

__all__ = ["version"]
