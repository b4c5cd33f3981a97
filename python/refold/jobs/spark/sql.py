"""As much of `pyspark.sql` as RDD scripts use: a way to the context, and to the lines of a file."""

import os
from collections.abc import Iterable, Mapping
from typing import Any, NoReturn, Self

from refold.jobs.spark import files
from refold.jobs.spark.conf import SparkConf
from refold.jobs.spark.context import SparkContext
from refold.jobs.spark.rdd import RDD
from refold.jobs.spark.unsupported import no_data_frames
from refold.jobs.spark.worker import steps
from refold.options import Path


class _TextFrame:
    """A file's lines as a DataFrame, which is only a way to their RDD."""

    def __init__(self, rdd: RDD[Any]) -> None:
        self.rdd = rdd

    def __getattr__(self, name: str) -> NoReturn:
        raise no_data_frames(f"DataFrame.{name}")


class _TextReader:
    """What `spark.read` gives."""

    def __init__(self, context: SparkContext) -> None:
        self._context = context

    def text(self, paths: Path | Iterable[Path], **options: object) -> _TextFrame:
        if given := [name for name, value in options.items() if value]:
            raise no_data_frames(f"spark.read.text with {given[0]}")
        several = [paths] if isinstance(paths, str | os.PathLike) else paths
        dataset = files.TextFiles([files.input_path(path) for path in several], None, True)
        return _TextFrame(RDD[Any](self._context, dataset)._then(steps.as_rows))

    def __getattr__(self, name: str) -> NoReturn:
        raise no_data_frames(f"spark.read.{name}")


class _Builder:
    """What `SparkSession.builder` gives."""

    def __init__(self) -> None:
        self._conf = SparkConf()

    def __get__(self, *_: object) -> "_Builder":
        return _Builder()

    def config(
        self,
        key: str | None = None,
        value: object = None,
        conf: SparkConf | None = None,
        *,
        map: Mapping[str, object] | None = None,
    ) -> Self:
        self._conf.setAll(conf.getAll() if conf else [(key, value)] if key else (map or {}).items())
        return self

    def appName(self, name: str) -> Self:
        return self.config("spark.app.name", name)

    def master(self, master: str) -> Self:
        return self.config("spark.master", master)

    def enableHiveSupport(self) -> Self:
        return self

    def getOrCreate(self) -> "SparkSession":
        return SparkSession(SparkContext.getOrCreate(self._conf))


class SparkSession:
    """A holder of a `SparkContext`."""

    builder = _Builder()

    def __init__(self, sparkContext: SparkContext) -> None:
        self.sparkContext = self._sc = sparkContext
        self.version, self.conf = sparkContext.version, sparkContext.getConf()
        self.read = _TextReader(sparkContext)

    def stop(self) -> None:
        self.sparkContext.stop()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        self.sparkContext.__exit__(kind)

    def __reduce__(self) -> NoReturn:
        self.sparkContext.__reduce__()

    def __getattr__(self, name: str) -> NoReturn:
        raise no_data_frames(f"spark.{name}")


class SQLContext(SparkSession):
    """The older name of a session. Older scripts make one, and many never use it."""
