"""File tables: their files, their schemas, and how a split of each is read."""
