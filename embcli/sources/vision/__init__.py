"""The input layer of a vision model."""
