"""Inputs that are read as they are stored: Parquet, and Spark's `binaryFiles`."""

import gzip

import pytest

from desk import connect
from refold.spark import SparkContext


@pytest.mark.parametrize("name", ["t.parquet", "t.parquet.gz", "t.parquet.snappy"])
def test_parquet_is_neither_lines_nor_compressed(desk, name):
    for value in ("gone", "fine"):
        copy = f"COPY (SELECT '{value}' AS v) TO '{name}' (FORMAT parquet, COMPRESSION snappy)"
        connect().execute(copy)

        run = desk.sql(f"SELECT max(v) FROM read_parquet('{name}')", complete_lines=True)

        assert (run.rows, run.report.incremental) == ([(value,)], True)


def test_binary_files_are_as_stored_beside_their_text(desk):
    files = {"a.gz": gzip.compress(b"text\n"), "b.zip": b"PK\3\4\nno line end"}
    for name, content in files.items():
        desk.write(f"in/{name}", content)

    for _ in range(2):
        with SparkContext(cache_dir=str(desk.cache), complete_lines=True) as context:
            assert context.textFile("in/a.gz").collect() == ["text"]
            assert context.binaryFiles("in").values().collect() == [*files.values()]
