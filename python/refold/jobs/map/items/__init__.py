"""`refold.map`: a Python function over items."""
