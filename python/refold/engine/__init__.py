"""Evaluates a job over a tree, and computes only what the cache lacks."""
