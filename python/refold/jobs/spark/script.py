"""One run of `refold spark`: the script runs in this process, as its driver."""

import os
from collections.abc import Sequence

from refold.cache.keys import key_of
from refold.jobs.spark import pyspark
from refold.jobs.spark.action import Application
from refold.jobs.spark.context import SparkContext
from refold.jobs.spark.session import WouldCompute
from refold.run.driver import Driver
from refold.run.program import run_program


def run_script(argv: Sequence[str], driver: Driver) -> None:
    pyspark.stand_in()
    name = key_of("spark", os.getcwd(), argv)
    SparkContext._given = application = Application(name, driver)
    is_finished = False
    try:
        run_program(argv, driver.watched)
        is_finished = True
    except WouldCompute:
        driver.report.note("the script stops at its first stage with work to do; more may follow")
    finally:
        SparkContext._given = SparkContext._active_spark_context = None
        application.close(is_finished)
