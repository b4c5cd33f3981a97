"""Where a task's records go. Each sink writes the file `out`."""

import base64
import contextlib
import itertools
from collections import deque
from collections.abc import Callable, Iterable, Sequence
from typing import IO, Any

from refold.functions import values
from refold.functions.shipment import Shipment
from refold.jobs.spark.worker import buckets, shared
from refold.jobs.spark.worker.flows import Flow

_LINES_AT_A_TIME = 4096


def run(
    flow: Flow, sink: Callable[..., None], settings: Sequence[object], out: str, as_pyspark: bool
) -> dict[str, str]:
    """One task. It gives the notes of its result."""
    begin(as_pyspark)
    sink(flow.records(), *settings, out)
    added = shared.added_in_task()
    return {"added": base64.b64encode(values.dumps(added)).decode()} if added else {}


def begin(as_pyspark: bool) -> None:
    """Before any task."""
    if as_pyspark:
        from refold.jobs.spark import pyspark

        pyspark.stand_in()
    shared.begin_task()


def to_records(records: Iterable[Any], out: str) -> None:
    with open(out, "wb") as file:
        values.write_records(records, file)


def to_list(records: Iterable[Any], out: str) -> None:
    values.save(list(records), out)


def to_count(records: Iterable[Any], out: str) -> None:
    values.save(sum(1 for _ in records), out)


def to_nowhere(records: Iterable[Any], out: str) -> None:
    deque(records, maxlen=0)


def to_buckets(records: Iterable[Any], route: Shipment, count: int, out: str) -> None:
    buckets.write(records, route.load(), count, out)


def to_lines(records: Iterable[Any], ending: str, out: str) -> None:
    rest = iter(records)
    with open(out, "wb") as file, _compressing(file, ending) as lines:
        while batch := list(itertools.islice(rest, _LINES_AT_A_TIME)):
            encoded = [one if isinstance(one, bytes) else str(one).encode() for one in batch]
            lines.write(b"\n".join(encoded) + b"\n")


def _compressing(file: IO[bytes], ending: str) -> contextlib.AbstractContextManager[Any]:
    """Files in these formats can be joined end to end."""
    if ending == ".gz":
        import gzip

        return gzip.GzipFile("", "wb", compresslevel=6, fileobj=file, mtime=0)
    if ending == ".bz2":
        import bz2

        return bz2.BZ2File(file, "wb")
    return contextlib.nullcontext(file)
