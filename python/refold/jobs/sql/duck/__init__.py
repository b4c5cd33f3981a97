"""DuckDB: its connections, parse trees and SQL text."""
