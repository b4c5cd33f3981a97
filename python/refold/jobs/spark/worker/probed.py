"""What a confined worker does for the probe. Each record goes to and fro as a pickle of its own."""

import itertools
import pickle
import time
from collections.abc import Iterable, Sequence
from typing import Any

from refold.functions import values
from refold.functions.shipment import Shipment
from refold.jobs.spark.worker import sinks
from refold.jobs.spark.worker.flows import Flow

_SECONDS, _BYTES = 0.05, 256 << 10


def first(flow: Flow, most: int, longest: int, as_pyspark: bool) -> list[bytes]:
    """As many of its first records as come quickly and are small, and at least one.

    Each trial copies a record several times, so one past `longest` is taken only if it is alone.
    """
    sinks.begin(as_pyspark)
    records: list[bytes] = []
    spare: list[bytes] = []
    size, deadline = 0, None
    for record in itertools.islice(flow.records(), most):
        if len(pickled := values.dumps(record)) > longest:
            spare = spare or [pickled]
        else:
            records.append(pickled)
            size += len(pickled)
        deadline = deadline or time.monotonic() + _SECONDS
        if size > _BYTES or time.monotonic() > deadline:
            break
    return records or spare


def through(program: Shipment, count: int, given: Sequence[bytes], as_pyspark: bool) -> bytes:
    """What the first `count` steps give, or with 0 all."""
    sinks.begin(as_pyspark)
    steps = program.load()
    records: Iterable[Any] = [pickle.loads(record) for record in given]
    for step in steps[: count or None]:
        records = step(0, iter(records))
    return pickle.dumps([values.dumps(record) for record in records])
