"""The input side of the original Transformer ("Attention Is All You Need", sections 3.4 and 3.5).

    nn.Embedding      a word's row, the same wherever the word stands
    x sqrt(dim)       brings rows drawn with a spread of 1 / sqrt(dim) to the size of the positions
    + positions       attention has no sense of order, so each place adds a vector of its own
    encoder layers    each word takes in the others, except those that the mask hides

Every stage has the shape [batch, length, dim].
"""

from math import sqrt

import torch
from torch import nn

from embcli.nn.tagger import Stages

FEED_FORWARD_FACTOR = 4


def sinusoids(length: int, dim: int) -> torch.Tensor:
    """Columns 2i and 2i + 1 are the sine and the cosine of position / 10000^(2i / dim).

    Like the hands of a clock, each pair turns more slowly than the one before.
    """
    columns = torch.arange(dim, dtype=torch.float64)
    angles = torch.arange(length)[:, None] / 10_000 ** ((columns - columns % 2) / dim)
    return torch.where(columns % 2 == 0, angles.sin(), angles.cos())


class Encoder(nn.Module):
    def __init__(self, embedding: nn.Embedding, layers: int, heads: int) -> None:
        super().__init__()
        dim = embedding.embedding_dim
        self.embedding = embedding
        # Not nn.TransformerEncoder, whose layers would all start as copies of the first.
        self.layers = nn.ModuleList(
            nn.TransformerEncoderLayer(dim, heads, FEED_FORWARD_FACTOR * dim, batch_first=True)
            for _ in range(layers)
        )

    def forward(self, ids: torch.Tensor, is_real: torch.Tensor) -> Stages:
        """Each step's output, by name. `is_real` is False at padding."""
        vectors = self.embedding(ids)
        _, length, dim = vectors.shape
        scaled = vectors * sqrt(dim)
        states = scaled + sinusoids(length, dim).to(scaled.dtype).to(scaled.device)
        stages = {"embedding": vectors, "scaled": scaled, "positions": states}
        for number, layer in enumerate(self.layers, 1):
            # torch's mask is the other way round: True hides a place.
            states = stages[f"encoder_{number}"] = layer(states, src_key_padding_mask=~is_real)
        return stages
