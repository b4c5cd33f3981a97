"""Runs tasks on a Dask cluster. `docs/design.md` shows how the parts fit."""
