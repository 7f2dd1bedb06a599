"""fastText's .bin and .ftz models."""
