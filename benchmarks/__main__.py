"""Runs the benchmarks named, or all, and rewrites their tables in `docs/benchmarks.md`."""

import platform
import re
import shutil
import sys
from collections.abc import Callable
from pathlib import Path

from benchmarks import (
    cluster,
    connections,
    corpus,
    exploring,
    file_windows,
    fold,
    geometry,
    gpu,
    hadoop_jars,
    harness,
    lakes,
    large,
    mapping,
    planning,
    probe,
    reruns,
    rows,
    sample,
    scan,
    scattered,
    scripts,
    share,
    sizes,
    snapshots,
    spark,
    sql_formats,
    sql_no_gain,
    sql_windows,
    threads,
    tpch,
    watch,
)
from benchmarks.harness import ROOT, WORK, Row
from refold import machine


def on_text(measure: Callable[[bytes, bytes], list[Row]], *tools: str) -> Callable[[], list[Row]]:
    def run() -> list[Row]:
        if missing := [tool for tool in tools if not shutil.which(tool)]:
            sys.exit(f"This benchmark needs {', '.join(missing)} on PATH.")
        return measure(*corpus.load(WORK))

    return run


BENCHMARKS: dict[str, Callable[[], list[Row]]] = {
    "q1": tpch.measure_q1,
    "rows": rows.measure,
    "rows-large": rows.measure_large,
    "shop": scripts.measure_shop,
    "shop-month": scripts.measure_month,
    "tpch-nights": scripts.measure_tpch,
    "tpch": tpch.measure_all,
    "exploring": exploring.measure,
    "formats": sql_formats.measure,
    "parquet": lakes.measure_file,
    "lakes": lakes.measure_days,
    "shop-lake": scripts.measure_lake,
    "lake-s3": lakes.measure_s3,
    "lake-files": lakes.measure_files,
    "programs": connections.measure_programs,
    "dbt": connections.measure_dbt,
    "no-gain": sql_no_gain.measure,
    "watch": watch.measure,
    "map": mapping.measure,
    "scattered": scattered.measure,
    "probe": probe.measure,
    "fold": on_text(fold.measure),
    "nearest": fold.measure_nearest,
    "spark": on_text(spark.measure, "java"),
    "spilling": spark.measure_spilling,
    "exec": threads.measure,
    "sql-windows": sql_windows.measure,
    "geometry": geometry.measure,
    "file-windows": on_text(file_windows.measure),
    "preparing": on_text(file_windows.measure_preparing),
    "in-memory": file_windows.measure_in_memory,
    "sample": sample.measure,
    "coverage": sample.measure_coverage,
    "snapshot-tree": snapshots.measure_tree,
    "snapshot-csv": snapshots.measure_csv,
    "snapshot-write": snapshots.measure_write,
    "revisions": snapshots.measure_revisions,
    "million": snapshots.measure_many,
    "snapshot-query": snapshots.measure_query,
    "cluster": on_text(cluster.measure_first_run),
    "placement": on_text(cluster.measure_placement),
    "resizing": on_text(cluster.measure_resizing),
    "scaling": on_text(cluster.measure_scaling),
    "planning": planning.measure,
    "task-costs": on_text(cluster.measure_costs),
    "reruns": on_text(reruns.measure, "parallel", "java"),
    "hadoop": on_text(hadoop_jars.measure_word_count, "java"),
    "hadoop-pairs": on_text(hadoop_jars.measure_pairs, "javac"),
    "pig": on_text(hadoop_jars.measure_pig, "java"),
    "scan": on_text(scan.measure, "b3sum"),
    "gpu": gpu.measure,
    "share": on_text(share.measure, "parallel"),
    "large": on_text(large.measure),
    "many-files": sizes.measure_files,
    "large-file": sizes.measure_bytes,
    "many-keys": sizes.measure_keys,
    "long-line": sizes.measure_line,
}
# Those whose figures the README repeats.
GROUPS = {"headline": ["q1", "shop", "lakes"]}
PAGE = ROOT / "docs" / "benchmarks.md"


def hardware() -> str:
    about = dict(re.findall(r"(model name|cpu MHz)\s*: (.*)", Path("/proc/cpuinfo").read_text()))
    model = re.sub(r"\(R\)| Processor", "", about.get("model name", platform.machine()))
    speed = f" at {float(about['cpu MHz']) / 1000:.1f} GHz" if "cpu MHz" in about else ""
    return f"{machine.available_cores()} cores, {model}{speed}"


def table(figures: list[Row]) -> str:
    lines = [f"| {row.case} | {row.measured} |" for row in figures]
    return "\n".join([f"| case | on {hardware()} |", "| --- | --- |", *lines])


def main() -> None:
    names = [one for given in sys.argv[1:] for one in GROUPS.get(given, [given])]
    if unknown := set(names) - set(BENCHMARKS):
        sys.exit(f"No benchmark is called {unknown.pop()}. There are {', '.join(BENCHMARKS)}.")
    WORK.mkdir(parents=True, exist_ok=True)
    for name in names or BENCHMARKS:
        print(f"\n{name}", flush=True)
        # These are files in some benchmarks, and folders in others.
        for output in ("ours", "theirs"):
            harness.remove(WORK / output)
        if not (measured := BENCHMARKS[name]()):
            continue
        print(figures := table(measured), flush=True)
        # Only once: an empty block would match a second time, up to the next end.
        block = rf"(?s)(?<=<!-- {name} -->\n).*?(?=<!-- end -->)"
        PAGE.write_text(re.sub(block, figures + "\n", PAGE.read_text(), count=1))


main()
