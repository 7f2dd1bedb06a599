"""Keras models: `.keras`, `.weights.h5` and the older `.h5`."""
