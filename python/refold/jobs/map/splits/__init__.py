"""`refold map` by splits."""
