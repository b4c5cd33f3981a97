"""Resolves a statement's names: views, macros, functions and file tables."""
