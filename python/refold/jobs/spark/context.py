"""PySpark's SparkContext."""

import atexit
import os
import re
import sys
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, ClassVar, NoReturn, Self, TypeVar, Unpack

from refold.cache.keys import key_of
from refold.errors import RefoldError
from refold.identity.environment import always_send
from refold.jobs.spark import datasets, files, pyspark
from refold.jobs.spark.action import Application
from refold.jobs.spark.added import search_entry
from refold.jobs.spark.base import partition_count
from refold.jobs.spark.conf import EXECUTOR_VARIABLE, SparkConf
from refold.jobs.spark.parts import shipped
from refold.jobs.spark.rdd import RDD, union_of
from refold.jobs.spark.unsupported import Jvm, no_method
from refold.jobs.spark.worker import shared
from refold.jobs.spark.worker.shared import Accumulator, AccumulatorParam, Broadcast
from refold.keywords import FileCodeKeywords, keyword_options
from refold.machine import available_cores
from refold.options import Path
from refold.report.figures import Figures
from refold.report.progress import PythonWarnings
from refold.report.report import Report
from refold.run.driver import Driver

T = TypeVar("T")

_LOCAL = re.compile(r"local(?:\[(\d+)(?:,\d+)?\])?")


class SparkContext:
    """PySpark's entry point. Its keywords are the options of `refold spark`."""

    version = pyspark.VERSION
    applicationId, uiWebUrl, _jvm = "local-refold", None, Jvm()
    _active_spark_context: ClassVar["SparkContext | None"] = None
    # Under `refold spark` it serves all the script's contexts, with the command's options.
    _given: ClassVar[Application | None] = None

    def __init__(
        self,
        master: str | None = None,
        appName: str | None = None,
        sparkHome: str | None = None,
        pyFiles: Iterable[str] | None = None,
        environment: Mapping[str, str] | None = None,
        batchSize: int = 0,
        serializer: object = None,
        conf: SparkConf | None = None,
        **keywords: Unpack[FileCodeKeywords],
    ) -> None:
        options = keyword_options("SparkContext", FileCodeKeywords, keywords, dry_run=False)
        self._conf = SparkConf().setAll(conf.getAll() if conf else ())
        self.master = master or self._conf.get("spark.master") or "local[*]"
        self.appName = appName or self._conf.get("spark.app.name") or os.path.basename(sys.argv[0])
        self._conf.setMaster(self.master).setAppName(self.appName)
        self._conf.setExecutorEnv(pairs=(environment or {}).items())
        local = _LOCAL.fullmatch(self.master.replace(" ", ""))
        threads = int(local[1] or 1) if local else available_cores()
        self.defaultParallelism = self._partitions_wanted() or threads
        self.defaultMinPartitions = min(self.defaultParallelism, 2)
        for key, value in self._conf.getAll():
            if key.startswith(EXECUTOR_VARIABLE):
                os.environ[variable := key.removeprefix(EXECUTOR_VARIABLE)] = value
                always_send(variable)
        for path in pyFiles or ():
            self.addPyFile(path)

        self._own: Application | None = None
        self._is_stopped = False
        if not SparkContext._given:
            name = key_of("spark", os.getcwd(), sys.argv, self.appName)
            report = Report(PythonWarnings(), f"SparkContext(appName={self.appName!r})")
            self._own = Application(name, Driver(options, report))
            atexit.register(self.stop)
        self._serving = self._own or SparkContext._given
        SparkContext._active_spark_context = self

    @classmethod
    def getOrCreate(cls, conf: SparkConf | None = None) -> "SparkContext":
        return SparkContext._active_spark_context or cls(conf=conf)

    @property
    def report(self) -> Figures:
        """What all its actions have done so far."""
        assert self._serving
        return self._serving.driver.report.frozen_figures()

    def _application(self) -> Application:
        if self._is_stopped or not self._serving:
            raise RefoldError("this SparkContext has been stopped")
        return self._serving

    def _partitions_wanted(self) -> int | None:
        return (
            partition_count(int(given))
            if (given := self._conf.get("spark.default.parallelism"))
            else None
        )

    def stop(self) -> None:
        self._close(is_finished=True)

    def _close(self, is_finished: bool) -> None:
        if SparkContext._active_spark_context is self:
            SparkContext._active_spark_context = None
        own, self._own, self._is_stopped = self._own, None, True
        if own:
            atexit.unregister(self.stop)
            own.close(is_finished)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        self._close(is_finished=kind is None)

    def textFile(
        self, name: Path, minPartitions: int | None = None, use_unicode: bool = True
    ) -> RDD[Any]:
        return RDD(self, files.TextFiles(files.patterns_in(name), minPartitions, use_unicode))

    def wholeTextFiles(
        self, path: Path, minPartitions: int | None = None, use_unicode: bool = True
    ) -> RDD[Any]:
        return RDD(self, files.WholeFiles(files.patterns_in(path), use_unicode))

    def binaryFiles(self, path: Path, minPartitions: int | None = None) -> RDD[tuple[str, bytes]]:
        return RDD(self, files.WholeFiles(files.patterns_in(path), False, is_binary=True))

    def parallelize(self, c: Iterable[T], numSlices: int | None = None) -> RDD[T]:
        count = partition_count(numSlices) or self.defaultParallelism
        return RDD(self, datasets.Parallelized(c, count))

    def range(
        self, start: int, end: int | None = None, step: int = 1, numSlices: int | None = None
    ) -> RDD[int]:
        bounds = (0, start) if end is None else (start, end)
        return self.parallelize(range(*bounds, step), numSlices)

    def emptyRDD(self) -> RDD[Any]:
        return RDD(self, datasets.Union())

    def union(self, rdds: Sequence[RDD[T]]) -> RDD[T]:
        return union_of(rdds)

    def broadcast(self, value: T) -> Broadcast[T]:
        made = Broadcast[T](shipped(value, "a broadcast"))
        made.value = value
        return made

    def accumulator(
        self, value: T, accum_param: AccumulatorParam[T] | None = None
    ) -> Accumulator[T]:
        if accum_param is None and not isinstance(value, int | float | complex):
            raise TypeError(f"an accumulator of {type(value).__name__} needs an AccumulatorParam")
        return self._application().accumulator(value, accum_param or shared.Adding())

    def addFile(self, path: Path, recursive: bool = False) -> None:
        if not os.path.exists(local := files.local_path(path)):
            raise RefoldError(f"cannot add {local}: it does not exist")
        shared.add_file(local)

    def addPyFile(self, path: Path) -> None:
        self.addFile(path)
        if (entry := search_entry(os.path.abspath(files.local_path(path)))) not in sys.path:
            sys.path.insert(1, entry)

    def getConf(self) -> SparkConf:
        return SparkConf().setAll(self._conf.getAll())

    @staticmethod
    def _ignore(*_: object, **__: object) -> None:
        """It has no meaning without a cluster."""

    setLogLevel = setCheckpointDir = setJobGroup = setJobDescription = setLocalProperty = _ignore
    setSystemProperty = _ignore

    def __reduce__(self) -> NoReturn:
        raise RefoldError("it is a SparkContext, which only the driver can use")

    if not TYPE_CHECKING:

        def __getattr__(self, name: str) -> NoReturn:
            raise no_method("SparkContext", name)
