"""Run a batch through a model, and keep what each stage gives."""

from math import sqrt

import numpy as np
import torch
from numpy.typing import NDArray
from torch import nn

from embcli.analysis.rows_in_use import rows_in_use
from embcli.commands.trace.stages import Stage
from embcli.core import dtypes
from embcli.core.batch import Batch
from embcli.core.dtypes import Ids, Values
from embcli.core.table import Table
from embcli.nn.build import seeded_after
from embcli.nn.devices import seeded, to_numpy
from embcli.nn.tagger import Stages, Tagger, embedding_of
from embcli.nn.tagger_shape import TaggerShape, TrainedTagger

FEED_FORWARD_FACTOR = 4


def sinusoids(length: int, dim: int) -> torch.Tensor:
    """Columns 2i and 2i + 1 are the sine and the cosine of position / 10000^(2i / dim).

    Like the hands of a clock, each pair turns more slowly than the one before.
    """
    columns = torch.arange(dim, dtype=torch.float64)
    angles = torch.arange(length)[:, None] / 10_000 ** ((columns - columns % 2) / dim)
    return torch.where(columns % 2 == 0, angles.sin(), angles.cos())


class Encoder(nn.Module):
    """The input side of the original Transformer ("Attention Is All You Need", 3.4 and 3.5).

        nn.Embedding      a word's row, the same wherever the word stands
        x sqrt(dim)       brings rows with a spread of 1 / sqrt(dim) to the size of the positions
        + positions       attention has no sense of order, so each place adds a vector of its own
        encoder layers    each word takes in the others, except those that the mask hides

    Every stage has the shape [batch, length, dim].
    """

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


class Tracer:
    """Runs one padded batch. Its `nn.Embedding` holds only the rows that the batch uses."""

    def __init__(
        self, table: Table, batch: Batch, is_real: NDArray[np.bool_], device: torch.device
    ) -> None:
        rows = rows_in_use(table, batch)
        self._table, self._device = table, device
        self._embedding = embedding_of(rows)
        self._dtype = getattr(torch, dtypes.computing_dtype(table.dtype))
        self._ids = batch.ids.reshape(is_real.shape)
        self._places = torch.from_numpy(rows.places.reshape(is_real.shape)).to(device)
        self._is_real = torch.tensor(is_real)

    def new_tagger(self, shape: TaggerShape, seed: int) -> list[Stage]:
        with seeded_after(self._table, seed):
            model = Tagger(self._embedding, shape).to(self._dtype)
        return self._run(model, self._is_real.sum(dim=1))

    def trained_tagger(self, trained: TrainedTagger) -> list[Stage]:
        # As in training, a 16-bit table is cast to float32, and the layers are not rounded.
        with seeded(0):  # These random weights are replaced at once.
            model = Tagger(self._embedding, trained.shape).to(self._embedding.weight.dtype)
        model.load_upper_weights(trained.weights)
        return self._run(model, self._is_real.sum(dim=1))

    def transformer(self, layers: int, heads: int, seed: int) -> list[Stage]:
        with seeded_after(self._table, seed):
            model = Encoder(self._embedding, layers, heads).to(self._dtype)
        return self._run(model, self._is_real.to(self._device))

    @torch.no_grad()
    def _run(self, model: nn.Module, padding: torch.Tensor) -> list[Stage]:
        # eval() turns dropout off, which would otherwise change the numbers on every run.
        outputs = model.to(self._device).eval()(self._places, padding)
        return [
            _stage("input", self._places, self._ids),
            *(_stage(name, tensor, to_numpy(tensor)) for name, tensor in outputs.items()),
        ]


def _stage(name: str, tensor: torch.Tensor, values: Values | Ids) -> Stage:
    dtype = str(tensor.dtype).removeprefix("torch.")
    return Stage(name, values.shape, dtype, str(tensor.device), values)
