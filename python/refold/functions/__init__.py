"""Python functions as jobs: their identity, and the worker processes that run them."""
