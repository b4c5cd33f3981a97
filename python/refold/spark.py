"""PySpark's RDD interface, with no JVM. `docs/spark.md` says what it has."""

from refold.jobs.spark.conf import SparkConf, StorageLevel
from refold.jobs.spark.context import SparkContext
from refold.jobs.spark.rdd import RDD
from refold.jobs.spark.sql import SparkSession
from refold.jobs.spark.worker.records import ResultIterable, Row, StatCounter
from refold.jobs.spark.worker.shared import Accumulator, AccumulatorParam, Broadcast, SparkFiles

__all__ = [
    "RDD",
    "Accumulator",
    "AccumulatorParam",
    "Broadcast",
    "ResultIterable",
    "Row",
    "SparkConf",
    "SparkContext",
    "SparkFiles",
    "SparkSession",
    "StatCounter",
    "StorageLevel",
]
