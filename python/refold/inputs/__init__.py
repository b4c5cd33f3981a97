"""From paths to a tree."""
