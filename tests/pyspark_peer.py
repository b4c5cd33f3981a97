"""Real PySpark in local mode, to hold against `refold spark`."""

import importlib.util
import json
import os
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
    "JAVA_TOOL_OPTIONS": "-XX:TieredStopAtLevel=1 -XX:+UseSerialGC",
}


# One JVM serves script after script, since it takes longer to start than they take to run.
_SERVER = """
import contextlib, io, json, runpy, sys
for line in sys.stdin:
    sys.argv = json.loads(line)
    with contextlib.redirect_stdout(io.StringIO()) as printed:
        runpy.run_path(sys.argv[0], run_name="__main__")
    print("printed", json.dumps(printed.getvalue()), flush=True)
"""


class Peer(subprocess.Popen):
    """A Python process with PySpark's JVM, which runs scripts."""

    def __init__(self, folder, *settings):
        flags = "".join(f" --conf {one}" for one in ("spark.ui.enabled=false", *settings))
        submit = {"PYSPARK_SUBMIT_ARGS": f"--master local[2]{flags} pyspark-shell"}
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        environment = os.environ | _VARIABLES | submit
        super().__init__([sys.executable, "-c", _SERVER], cwd=folder, env=environment, **pipes)

    def run(self, *argv):
        """What the script prints."""
        print(json.dumps([*map(str, argv)]), file=self.stdin, flush=True)
        answer = next((line for line in self.stdout if line.startswith("printed ")), None)
        assert answer, "the script failed on PySpark"
        return json.loads(answer.removeprefix("printed "))
