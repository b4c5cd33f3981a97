"""`refold map --each-line`."""
