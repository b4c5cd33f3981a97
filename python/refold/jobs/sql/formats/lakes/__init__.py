"""Delta and Iceberg tables: Parquet files that a log lists."""
