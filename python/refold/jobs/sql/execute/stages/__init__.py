"""Keeps stages up to date."""
