"""Turn an image into vectors, for `patches`. `weights` does not import torch."""
