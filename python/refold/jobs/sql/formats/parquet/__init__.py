"""Tables whose rows lie in Parquet files. `README.md` says how they are read."""
