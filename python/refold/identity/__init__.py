"""What a job's results depend on, and the traced processes that reveal it."""
