"""`refold sql`: DuckDB parses, computes and formats; refold cuts the query into steps."""
