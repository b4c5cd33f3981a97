"""Real PySpark in local mode, to hold against `refold spark`."""

import importlib.util
import subprocess
import sys
from pathlib import Path

_SPEC = importlib.util.find_spec("pyspark")
HOME = Path(_SPEC.origin).parent if _SPEC else None

_VARIABLES = {
    "SPARK_LOCAL_IP": "127.0.0.1",
    "PYSPARK_PYTHON": sys.executable,
    "PYTHONHASHSEED": "0",
    # The JVM lives for seconds.
    "JAVA_TOOL_OPTIONS": "-XX:TieredStopAtLevel=1",
}


def run(shell, *argv, settings=()):
    """What the script prints."""
    flags = "".join(f" --conf {one}" for one in ("spark.ui.enabled=false", *settings))
    environment = shell.environment | _VARIABLES
    environment["PYSPARK_SUBMIT_ARGS"] = f"--master local[2]{flags} pyspark-shell"
    done = subprocess.run(
        [sys.executable, *argv],
        cwd=shell.folder,
        env=environment,
        capture_output=True,
        text=True,
        timeout=600,
    )
    assert done.returncode == 0, done.stderr[-4000:]
    return done.stdout
