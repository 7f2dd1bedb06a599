"""Run a batch through a model, and keep what each stage gives."""

import numpy as np
import torch
from numpy.typing import NDArray
from torch import nn

from embcli.analysis.rows_in_use import rows_in_use
from embcli.commands.trace.stages import Stage
from embcli.commands.trace.transformer import Encoder
from embcli.core import dtypes
from embcli.core.batch import Batch
from embcli.core.dtypes import Ids, Values
from embcli.core.table import Table
from embcli.nn.build import seeded_after
from embcli.nn.devices import seeded, to_numpy
from embcli.nn.tagger import Tagger, embedding_of
from embcli.nn.tagger_shape import TaggerShape, TrainedTagger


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
