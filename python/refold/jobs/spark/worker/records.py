"""The kinds of record that PySpark gives a script."""

import copy
import math
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, Generic, Self, TypeVar

T = TypeVar("T")


class ResultIterable(Generic[T]):
    """The values of one key. They may be on disk."""

    def __init__(self, data: Any) -> None:
        self.data = data

    def __iter__(self) -> Iterator[T]:
        values: Iterator[T] = iter(self.data)
        return values

    def __len__(self) -> int:
        return len(self.data)


class Row(tuple[Any, ...]):
    """A tuple with names. `Row(a=1)` is a row, and `Row("a")` makes such rows when it is called."""

    __fields__: Sequence[str] = ()

    def __new__(cls, *values: object, **named: object) -> Self:
        if values and named:
            raise ValueError("a Row takes its values by position or by name, but not both")
        row = super().__new__(cls, values or named.values())
        row.__fields__ = list(named)
        return row

    def __call__(self, *values: object) -> "Row":
        if len(values) > len(self):
            raise ValueError(f"{len(values)} values are too many for the fields {list(self)}")
        return Row(**dict(zip(self, values, strict=False)))

    def __getnewargs__(self) -> tuple[Any, ...]:
        return tuple(self)

    def __getattr__(self, name: str) -> Any:
        if name not in self.__fields__:
            raise AttributeError(f"the row has no field {name}")
        return self[name]

    def __getitem__(self, at: Any) -> Any:
        return super().__getitem__(self.__fields__.index(at) if isinstance(at, str) else at)

    def __contains__(self, item: object) -> bool:
        return item in (self.__fields__ or tuple(self))

    def asDict(self, recursive: bool = False) -> dict[str, Any]:
        values = map(_without_rows, self) if recursive else self
        return dict(zip(self.__fields__, values, strict=True))

    def __repr__(self) -> str:
        if not self.__fields__:
            return f"<Row({', '.join(map(repr, self))})>"
        return f"Row({', '.join(f'{name}={value!r}' for name, value in self.asDict().items())})"


def _without_rows(value: object) -> object:
    if isinstance(value, dict):
        return {key: _without_rows(one) for key, one in value.items()}
    if isinstance(value, list):
        return list(map(_without_rows, value))
    return value.asDict(recursive=True) if isinstance(value, Row) else value


class StatCounter:
    """A summary of numbers.

    Welford's running mean and squared deviations. Values may be NumPy arrays.
    """

    def __init__(self, values: Iterable[Any] | None = None) -> None:
        self.n = 0
        self.mu: Any = 0.0
        self.m2: Any = 0.0
        self.maxValue: Any = -math.inf
        self.minValue: Any = math.inf
        for value in values or ():
            self.merge(value)

    def merge(self, value: Any) -> Self:
        step = value - self.mu
        self.n += 1
        self.mu = self.mu + step / self.n
        self.m2 = self.m2 + step * (value - self.mu)
        self._widen(value, value)
        return self

    def mergeStats(self, other: "StatCounter") -> Self:
        if other.n:
            step, count = other.mu - self.mu, self.n + other.n
            self.m2 = self.m2 + other.m2 + step * step * self.n * other.n / count
            self.mu = self.mu + step * other.n / count if self.n else other.mu
            self.n = count
            self._widen(other.minValue, other.maxValue)
        return self

    def _widen(self, least: Any, most: Any) -> None:
        if getattr(least, "ndim", 0):
            self.minValue, self.maxValue = least.clip(max=self.minValue), most.clip(self.maxValue)
        elif self.minValue == self.minValue:
            # NaN comes first, so that it stays.
            self.minValue, self.maxValue = (
                min(least * 1.0, self.minValue),
                max(most * 1.0, self.maxValue),
            )

    def copy(self) -> Self:
        return copy.deepcopy(self)

    def count(self) -> int:
        return self.n

    def mean(self) -> Any:
        return self.mu

    def sum(self) -> Any:
        return self.n * self.mu

    def min(self) -> Any:
        return self.minValue

    def max(self) -> Any:
        return self.maxValue

    def variance(self) -> Any:
        return self.m2 / self.n if self.n else math.nan

    def sampleVariance(self) -> Any:
        return self.m2 / (self.n - 1) if self.n > 1 else math.nan

    def stdev(self) -> Any:
        return self.variance() ** 0.5

    def sampleStdev(self) -> Any:
        return self.sampleVariance() ** 0.5

    def asDict(self, sample: bool = False) -> dict[str, Any]:
        # PySpark gives the population's figures when `sample` is set, and scripts rely on it.
        variance = self.variance() if sample else self.sampleVariance()
        figures = {"count": self.n, "mean": self.mu, "sum": self.sum()}
        figures |= {"min": self.minValue, "max": self.maxValue}
        return figures | {"stdev": variance**0.5, "variance": variance}

    def __repr__(self) -> str:
        spread = f"stdev: {self.stdev()}, max: {self.maxValue}, min: {self.minValue}"
        return f"(count: {self.n}, mean: {self.mu}, {spread})"
