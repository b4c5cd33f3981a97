"""Runs a `QueryPlan` on the engine: steps, joins, windows and samples."""
