"""Answers kept under a `--key`. They are the user's data, and never lost."""
