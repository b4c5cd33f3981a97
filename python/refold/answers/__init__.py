"""Answers to single records: their logs, and the keys under which they are the user's data."""
