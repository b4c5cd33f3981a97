"""Answers `import pyspark` with refold's classes, whether or not PySpark is installed."""

import functools
import importlib
import sys
from collections.abc import Sequence
from importlib.abc import Loader
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import NoReturn

from refold.jobs.spark.unsupported import no_data_frames, no_method

# The release whose behaviour the tests compare with.
VERSION = "4.3.0"

# Every module of `pyspark` offers all of these, by the module here that has each.
_HOMES = {
    "conf": ("SparkConf", "StorageLevel"),
    "context": ("SparkContext",),
    "rdd": ("RDD",),
    "sql": ("SparkSession", "SQLContext"),
    "worker.keys": ("portable_hash",),
    "worker.records": ("ResultIterable", "Row", "StatCounter"),
    "worker.shared": ("Accumulator", "AccumulatorParam", "Broadcast", "SparkFiles"),
}
_NAMES = {name: home for home, names in _HOMES.items() for name in names}
# Enough of what `import *` gives for a script to get as far as the message.
_STARRED = {
    "pyspark.sql.types": ("StructType", "StructField", "StringType", "IntegerType", "DoubleType"),
    "pyspark.sql.functions": ("col", "lit", "udf"),
}
_SUBMODULES = ("sql", "rdd", "context", "conf", "resultiterable", "accumulators", "statcounter")


class _PySparkFinder(Loader):
    """The finder and loader of the modules that stand in for PySpark's."""

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        return ModuleSpec(name, self, is_package=True) if name.split(".")[0] == "pyspark" else None

    def exec_module(self, module: ModuleType) -> None:
        missing = functools.partial(_attribute, module.__name__)
        vars(module).update(__file__=__file__, __version__=VERSION, __getattr__=missing)
        vars(module)["__all__"] = [*_NAMES, *_STARRED.get(module.__name__, ())]


_FINDER = _PySparkFinder()


def stand_in() -> None:
    if not is_standing_in():
        sys.meta_path.insert(0, _FINDER)


def is_standing_in() -> bool:
    return _FINDER in sys.meta_path


def _attribute(module: str, name: str) -> object:
    if name in _NAMES:
        return getattr(importlib.import_module(f"{__package__}.{_NAMES[name]}"), name)
    if name.startswith("_"):
        raise AttributeError(name)
    if module == "pyspark" and name in _SUBMODULES:
        return importlib.import_module(f"{module}.{name}")
    return _Absent(f"{module}.{name}")


class _Absent:
    """A stand-in for a name that refold lacks.

    Scripts import much that they never use, so it fails only when it is called.
    """

    def __init__(self, name: str) -> None:
        self._name = name

    def __getattr__(self, name: str) -> "_Absent":
        if name.startswith("_"):
            raise AttributeError(name)
        return _Absent(f"{self._name}.{name}")

    def __call__(self, *_: object, **__: object) -> NoReturn:
        if self._name.startswith(("pyspark.sql.", "pyspark.pandas.")):
            raise no_data_frames(self._name)
        raise no_method("pyspark", self._name.removeprefix("pyspark."))
