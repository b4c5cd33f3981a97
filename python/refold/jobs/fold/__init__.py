"""`refold.fold`: a map and a merge in Python, over files."""
