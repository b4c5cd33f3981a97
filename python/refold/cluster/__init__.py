"""The executor whose tasks run on a Dask cluster. No other package knows of workers."""
