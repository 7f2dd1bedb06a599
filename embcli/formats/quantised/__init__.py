"""Quantised weights in safetensors and torch files: MLX, FP8 with scales, and compressed-tensors.

A quantised weight is stored as several tensors: small codes, and scales that turn them back into
values. `tensors` shows each such group as one tensor. `mlx` and `scaled` work out its recipe from
the shapes and the configuration, and `matrix` follows the recipe for the rows that are read.
The libraries that write these files are not used: they need torch or MLX, and decode whole tensors.
"""
