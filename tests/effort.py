"""`make test` runs a few cases, seeds and rounds of each kind of check. `LONG=1` runs them all."""

import os

import pytest

IS_LONG = bool(os.environ.get("REFOLD_TEST_LONG"))

# Marks a test that is slow and seldom breaks. A quick test must cover the same kind of check.
long = pytest.mark.long


def rounds(quick, long):
    return long if IS_LONG else quick


def some(cases, quick):
    """The cases of a parametrized test, of which all but the first `quick` are long."""
    return [case if at < quick else long_case(case) for at, case in enumerate(cases)]


def every(nth, cases):
    """The cases of a parametrized test, of which all but every `nth` are long."""
    return [long_case(case) if at % nth else case for at, case in enumerate(cases)]


def only(cases, *quick):
    """The cases of a parametrized test, of which all but those in `quick` are long."""
    assert all(case in cases for case in quick)
    return [case if case in quick else long_case(case) for case in cases]


def long_case(case):
    """A tuple stands for the values of several parameters."""
    return pytest.param(*(case if isinstance(case, tuple) else [case]), marks=long)
