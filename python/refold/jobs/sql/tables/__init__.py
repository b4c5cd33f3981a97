"""File tables: their files, their types, and how DuckDB gets to read one split."""
