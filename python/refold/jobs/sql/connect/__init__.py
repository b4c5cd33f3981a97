"""`refold.connect`: a connection of DuckDB's own, whose statements read files through refold."""
