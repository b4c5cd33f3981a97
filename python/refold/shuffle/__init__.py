"""Sorted runs as results."""
