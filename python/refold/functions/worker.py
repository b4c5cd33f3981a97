"""A worker process. It gets a task and its arguments on standard input, and replies on standard
output, both pickled. Meanwhile it may ask for parcels."""

import contextlib
import gc
import os
import pickle
import sys
import warnings
from typing import IO, Any

from refold import machine
from refold.functions import shipment, values  # noqa: F401 (it loads before tracing counts)
from refold.functions.failure import is_full_cache, outline_of
from refold.functions.imports import ImportFinder
from refold.functions.parcel import Parcel
from refold.serialize import PickledError

# What comes before it was printed as Python started.
READY = b"\nrefold's worker is ready\n"
FETCH, DONE, FAILED, FULL = range(4)


def send(message: object, file: IO[bytes]) -> None:
    pickle.dump(message, file, protocol=5)
    file.flush()


def serve() -> None:
    sys.stdout.flush()
    with open(os.dup(0), "rb") as requests, open(os.dup(1), "wb") as replies:

        def fetch(name: bytes) -> bytes:
            send((FETCH, name, None), replies)
            return bytes(pickle.load(requests))

        Parcel.fetch = fetch
        (finder := ImportFinder()).install()
        _settle_in()
        replies.write(READY)
        replies.flush()
        while requests.peek(1):
            outcome = _run(pickle.load(requests))
            sys.stdout.flush()
            send((*outcome, finder.sources), replies)


def _settle_in() -> None:
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    # A task makes millions of records, and few cycles.
    gc.freeze()
    gc.set_threshold(200_000, 20, 100)
    machine.allow_open_files()
    # Showing a warning's line would read the script, comments and all, as if it were data.
    warnings.formatwarning = lambda message, category, filename, lineno, line=None: (
        f"{filename}:{lineno}: {category.__name__}: {message}\n"
    )


def _run(request: bytes) -> tuple[int, Any]:
    try:
        task, arguments = pickle.loads(request)
        return DONE, task(*arguments)
    except BaseException as error:
        if is_full_cache(error):
            return FULL, error
        return FAILED, (_pickled(error), outline_of(error))


def _pickled(error: BaseException) -> bytes | None:
    for form in (error, PickledError(error)) if isinstance(error, Exception) else ():
        with contextlib.suppress(Exception):
            pickle.loads(data := values.dumps(form))
            return data
    return None
