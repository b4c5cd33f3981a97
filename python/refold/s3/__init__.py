"""Buckets in S3, and in the servers that speak its protocol."""
