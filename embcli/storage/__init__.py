"""Bytes on disk: positioned reads, the cache, and outputs that appear whole or not at all."""
