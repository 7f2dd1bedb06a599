"""Follow a batch through a small model, for `trace`. `stages` does not import torch."""
