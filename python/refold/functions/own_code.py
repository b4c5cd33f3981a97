"""A quick look at the user's code that some functions reach, in whichever of their modules."""

import dis
import functools
import io
import itertools
import time
from collections.abc import Iterable, Iterator
from types import BuiltinFunctionType, CodeType, FunctionType, MethodType
from typing import Any

from refold.functions import copying, reach

_ENTROPY = {"urandom", "uuid1", "uuid4", "secrets", "SystemRandom", "token_hex", "token_bytes"}
_CLOCKS = {"now", "utcnow", "today", "time_ns"}
_GENERATORS = {"Random", "RandomState", "default_rng"}


def reached(roots: Iterable[object]) -> Iterator[object]:
    """Their code, and the values that it names. It does not look into data."""
    rules, seen = copying.Copier(io.BytesIO(), True), set()
    pending: list[Any] = list(roots)
    while pending:
        yield (value := pending.pop())
        if not callable(value) or id(value) in seen:
            continue
        seen.add(id(value))
        if isinstance(value, FunctionType) and rules.is_copied(value):
            yield value.__code__
            pending += [*(value.__defaults__ or ()), *(one.value for one in rules.bindings(value))]
            pending += [one for cell in value.__closure__ or () for one in copying.contents(cell)]
        elif isinstance(value, type) and rules.is_copied(value):
            pending += vars(value).values()
        elif isinstance(value, functools.partial):
            pending += [value.func, *value.args, *value.keywords.values()]
        elif isinstance(value, MethodType | staticmethod):
            pending.append(value.__func__)


def seems_random(roots: Iterable[object]) -> bool:
    """Whether they draw random numbers without a seed."""
    draws = is_seeded = False
    for value in reached(roots):
        if isinstance(value, CodeType):
            names = reach.names_in(value)
            if names & _ENTROPY or _seeds_with_nothing(value):
                return True
            draws |= "random" in names and not names & _GENERATORS
            is_seeded |= "seed" in names
        elif isinstance(value, BuiltinFunctionType | MethodType):
            draws |= bool(copying.shared_generator(value.__self__))
    return draws and not is_seeded


def names_a_clock(roots: Iterable[object]) -> bool:
    return any(
        one is time.time or (isinstance(one, CodeType) and _names_a_clock(one))
        for one in reached(roots)
    )


@functools.lru_cache(maxsize=4096)
def _names_a_clock(code: CodeType) -> bool:
    names = reach.names_in(code)
    steps = (s.argval for one in reach.nested(code) for s in dis.get_instructions(one))
    is_spelt = "time" in names and ("time", "time") in itertools.pairwise(steps)
    return is_spelt or bool(names & _CLOCKS)


@functools.lru_cache(maxsize=4096)
def _seeds_with_nothing(code: CodeType) -> bool:
    seeding = {"seed", *_GENERATORS}
    for one in reach.nested(code) if reach.names_in(code) & seeding else ():
        steps = (step for step in dis.get_instructions(one) if step.opname != "PUSH_NULL")
        for load, call in itertools.pairwise(steps):
            is_bare = call.opname in ("PRECALL", "CALL") and call.arg == 0
            if is_bare and isinstance(load.argval, str) and load.argval in seeding:
                return True
    return False
