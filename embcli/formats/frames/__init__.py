"""Data frames: Parquet, Arrow and JSON Lines, whose columns hold vectors, tokens and metadata."""
