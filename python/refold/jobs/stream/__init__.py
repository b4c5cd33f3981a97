"""`refold stream`: Hadoop Streaming jobs."""
