"""The one driver: attempts, dry runs, `--check`, the run record, outputs and the commit."""
