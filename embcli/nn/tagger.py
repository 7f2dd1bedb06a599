"""A part-of-speech tagger: the smallest model in which a table does real work.

    IDs               [batch, length]
    nn.Embedding      [batch, length, dim]      a word's row, the same wherever the word stands
    nn.LSTM           [batch, length, dim]      the word together with those before it
    nn.Linear         [batch, length, tags]     a score for each tag

A bidirectional LSTM also reads from the right, and joins its two vectors into one twice as wide.
"""

from collections.abc import Mapping

import torch
from torch import nn
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence

from embcli.analysis.rows_in_use import RowsInUse
from embcli.core.dtypes import Values
from embcli.nn.devices import to_numpy
from embcli.nn.tagger_shape import TaggerShape

Stages = dict[str, torch.Tensor]


def embedding_of(rows: RowsInUse, freeze: bool = True) -> nn.Embedding:
    layer: nn.Embedding = nn.Embedding.from_pretrained(
        torch.tensor(rows.weight), freeze, rows.padding_idx, *rows.layer
    )
    return layer


class Tagger(nn.Module):
    def __init__(self, embedding: nn.Embedding, shape: TaggerShape) -> None:
        super().__init__()
        self.embedding = embedding
        self.lstm = nn.LSTM(
            shape.dim, shape.dim, shape.layers, batch_first=True, bidirectional=shape.bidirectional
        )
        self.linear = nn.Linear(shape.output_width, shape.tags)

    def forward(self, ids: torch.Tensor, lengths: torch.Tensor) -> Stages:
        """Each layer's output, by the layer's name."""
        vectors = self.embedding(ids)
        states = self._read(vectors, lengths)
        return {"embedding": vectors, "lstm": states, "linear": self.linear(states)}

    def _read(self, vectors: torch.Tensor, lengths: torch.Tensor) -> torch.Tensor:
        if lengths.min() == vectors.shape[1]:
            states: torch.Tensor = self.lstm(vectors)[0]
            return states
        # An LSTM's state changes even on a row of zeros, and its backward direction would meet the
        # padding first. Packing hands it the real items only; the gaps come back as zeros.
        packed = pack_padded_sequence(vectors, lengths, batch_first=True, enforce_sorted=False)
        states, _ = pad_packed_sequence(self.lstm(packed)[0], batch_first=True)
        return states

    def upper_weights(self) -> dict[str, Values]:
        """Everything but the table."""
        weights = self.state_dict()
        return {name: to_numpy(weights[name]) for name in weights if name != "embedding.weight"}

    def load_upper_weights(self, weights: Mapping[str, Values]) -> None:
        tensors = {name: torch.from_numpy(values) for name, values in weights.items()}
        self.load_state_dict({**tensors, "embedding.weight": self.embedding.weight})
