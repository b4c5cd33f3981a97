"""The options as keyword arguments: which of them each Python function takes, with their types."""

from collections.abc import Iterable, Mapping
from typing import Any, TypedDict

from refold.options import Options, Path, Paths, options_from


class RunKeywords(TypedDict, total=False):
    """The keywords of every Python function that runs a job."""

    cache_dir: Path | None
    jobs: int | None
    check: bool
    refresh: bool
    cluster: object


class FileKeywords(RunKeywords, total=False):
    """The keywords of a job over files."""

    append_only: bool
    complete_lines: bool
    snapshot: str | None
    repo: Path | None
    deadline: float | str | None
    device: str | None
    split_size: int | str | None


class CodeKeywords(RunKeywords, total=False):
    """The keywords of a job that runs the user's code."""

    depends: Paths
    ignore_path: Paths
    ignore_env: str | Iterable[str]
    only_env: str | Iterable[str]
    no_trace: bool


class FileCodeKeywords(FileKeywords, CodeKeywords, total=False):
    """The keywords of a job that runs the user's code over files."""

    ignore_network: bool
    ignore_splits: bool


def keyword_options(
    function: str, known: type[Mapping[str, object]], given: Mapping[str, Any], dry_run: bool
) -> Options:
    """`known` is the class of the keywords that `function` takes."""
    if unknown := given.keys() - known.__annotations__.keys():
        raise TypeError(f"{function}() got an unexpected keyword argument {min(unknown)!r}")
    return options_from({**given, "dry_run": dry_run})
