"""`make test` takes a few rounds and seeds of each test, and `make test LONG=1` takes them all."""

import os

IS_LONG = bool(os.environ.get("REFOLD_TEST_LONG"))


def rounds(quick, long):
    return long if IS_LONG else quick


def some(cases, quick):
    return [*cases][: rounds(quick, None)]
