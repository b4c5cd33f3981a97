"""Where the logs of Delta and Iceberg tables lie, and the guard against a glob that ignores one."""

import glob
import os
import re
from collections.abc import Iterable

from refold.cache.stamp import Stamp
from refold.errors import RefoldError
from refold.inputs.places import Places
from refold.jobs.sql.duck import syntax
from refold.jobs.sql.formats import listing
from refold.jobs.sql.formats.overlap import local_path
from refold.s3.url import is_s3

DELTA_LOG = "_delta_log"
ICEBERG_HINT = "version-hint.text"
ICEBERG_METADATA = re.compile(r"\.metadata\.json(\.gz)?$")


def root_of(function: str, given: list[str]) -> str:
    """The path of the table that a call of `function` names."""
    if len(given) > 1:
        raise RefoldError(f"{function} takes one table, and no list")
    return located(given[0], given[0]).rstrip("/")


def located(address: str, table: str) -> str:
    """The path for an address that the user or a log gives."""
    if path := address if is_s3(address) else local_path(address):
        return path
    scheme = address.partition("://")[0]
    raise RefoldError(f"{table} has files at {scheme}://, and refold reads only disks and s3://")


def patterns_of(function: str, root: str) -> list[str]:
    if function == "delta_scan":
        return [f"{glob.escape(root)}/{DELTA_LOG}/*"]
    if ICEBERG_METADATA.search(root):
        return [glob.escape(root)]
    return [f"{glob.escape(root)}/metadata/{name}" for name in ("*.metadata.json*", ICEBERG_HINT)]


def require_no_table(pattern: str, paths: Iterable[str], places: Places) -> None:
    """Raises if a glob has matched data files of a table that has a log."""
    folders = {path.rpartition("/")[0] for path in paths if f"{DELTA_LOG}/" not in path}
    if places.is_local(pattern):
        top = os.path.abspath(os.curdir)
        folders = {one if one.startswith("/") else f"{top}/{one}" for one in folders}
    above: set[str] = set()
    for folder in folders:
        while folder not in above and not folder.endswith(":/"):
            above.add(folder)
            folder = folder.rpartition("/")[0]
    # No table lies in a partition's folder, of which there may be very many.
    roots = sorted(one for one in above if one and "=" not in one.rpartition("/")[2])
    roots += [os.curdir] * places.is_in_snapshot(pattern)
    logs = {("delta_scan", root): f"{root}/{DELTA_LOG}" for root in roots}
    for root in (one[:-5] or os.curdir for one in roots if f"/{one}".endswith("/data")):
        logs["iceberg_scan", root] = f"{root}/metadata"
    is_local = places.is_local(pattern)
    may_be_there = Stamp.each([*logs.values()]) if is_local else [True] * len(logs)
    for (function, root), is_there in zip(logs, may_be_there, strict=True):
        if is_there and listing.has_any(patterns_of(function, root), places):
            shown = os.path.relpath(root) if is_local and not os.path.isabs(pattern) else root
            kind = "a Delta" if function == "delta_scan" else "an Iceberg"
            raise RefoldError(
                f"the input {pattern} reaches into {kind} table, and would count files and rows "
                "that have been removed from it.\n"
                f"Read it with {function}({syntax.literal(shown)})."
            )
