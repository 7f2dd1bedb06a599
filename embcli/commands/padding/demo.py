"""What `padding_idx` does, found out by running torch.

Sentences differ in length and a tensor is rectangular, so short ones are filled up with one ID:

    the cat sat      [[1, 2, 3],      mask  [[1, 1, 1],
    the               [1, 0, 0]]             [1, 0, 0]]

`padding_idx=0` changes nothing in the forward pass: ID 0 gets whatever row 0 holds. It does two
things only. A new layer starts with that row at zero, and the backward pass gives it no gradient.
Keeping padding out of a mean, an attention or a loss is the job of the mask.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import nn
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence, pad_sequence
from torch.optim.sgd import sgd

from embcli.core.dtypes import Ids, Values
from embcli.core.layer import LayerOptions
from embcli.core.table import Table
from embcli.nn.devices import seeded, to_numpy


class SgdStep(NamedTuple):
    optimizer: Literal["sgd", "adam", "adamw"]
    learning_rate: float
    weight_decay: float


class Trained(NamedTuple):
    gradient: Values
    after: Values


@dataclass(frozen=True)
class PaddingDemo:
    row_ids: Ids  # the rows that the four arrays below describe, the padding row first
    lookups: Ids
    before: Values
    with_idx: Trained
    without_idx: Trained
    vectors: Values  # sequences x length x width
    masked_mean: Values
    plain_mean: Values
    sparse_ids: Ids  # the row of each entry of a sparse gradient
    sparse_values: Values  # the value that fills each entry


def demonstrate(
    table: Table, ids: Ids, mask: NDArray[np.bool_], padding_idx: int, step: SgdStep
) -> PaddingDemo:
    # Each row is trained on its own, so a layer that holds just the rows in use behaves as the
    # whole table would, and a 100 GB model need not be loaded. The padding row becomes row 0.
    row_ids = np.array(list(dict.fromkeys([padding_idx, *np.unique(ids).tolist()])), dtype=np.int64)
    place_of = {row: place for place, row in enumerate(row_ids.tolist())}
    places = torch.tensor([[place_of[row] for row in sequence] for sequence in ids.tolist()])
    weight = torch.from_numpy(table.stored.rows(row_ids))

    vectors = _layer(weight, 0, table.layer)(places).detach()
    sparse = sparse_gradient(weight[:, :1], places)
    return PaddingDemo(
        row_ids=row_ids,
        lookups=torch.bincount(places.flatten(), minlength=len(row_ids)).numpy(),
        before=to_numpy(weight),
        with_idx=train_one_step(weight, places, step, 0, table.layer),
        without_idx=train_one_step(weight, places, step, None, table.layer),
        vectors=to_numpy(vectors),
        masked_mean=to_numpy(masked_mean(vectors, torch.from_numpy(mask.copy()))),
        plain_mean=to_numpy(vectors.mean(dim=1)),
        sparse_ids=row_ids[sparse._indices()[0].numpy()],
        sparse_values=to_numpy(sparse._values()[:, 0]),
    )


def _layer(weight: torch.Tensor, padding_idx: int | None, options: LayerOptions) -> nn.Embedding:
    # A copy, because a training step rewrites the rows, and so does max_norm.
    return nn.Embedding(len(weight), weight.shape[1], padding_idx, *options, _weight=weight.clone())


def train_one_step(
    weight: torch.Tensor,
    ids: torch.Tensor,
    step: SgdStep,
    padding_idx: int | None,
    options: LayerOptions,
) -> Trained:
    layer = _layer(weight, padding_idx, options)
    # With the sum of all outputs as the loss, a row's gradient counts how often it was looked up.
    layer(ids).sum().backward()
    assert layer.weight.grad is not None
    gradient = to_numpy(layer.weight.grad)
    # The optimiser applies weight decay by itself, so padding_idx does not protect the row.
    _take_step(layer.weight, step)
    return Trained(gradient, to_numpy(layer.weight))


def _take_step(weight: torch.Tensor, step: SgdStep) -> None:
    lr, decay = step.learning_rate, step.weight_decay
    if step.optimizer != "sgd":
        kind = torch.optim.Adam if step.optimizer == "adam" else torch.optim.AdamW
        kind([weight], lr=lr, weight_decay=decay).step()
        return
    # This is the function that SGD.step() calls. Making the optimiser itself imports torch's
    # compiler, which doubles the time of the whole command.
    assert weight.grad is not None
    with torch.no_grad():
        sgd(
            [weight],
            [weight.grad],
            [None],
            lr=lr,
            weight_decay=decay,
            momentum=0,
            dampening=0,
            nesterov=False,
            maximize=False,
        )


def sparse_gradient(weight: torch.Tensor, ids: torch.Tensor) -> torch.Tensor:
    """With `sparse=True`, the gradient has one entry for each lookup, and none for padding."""
    layer = nn.Embedding.from_pretrained(weight.clone(), freeze=False, padding_idx=0, sparse=True)
    gradient: torch.Tensor = torch.autograd.grad(layer(ids).sum(), layer.weight)[0]
    return gradient


def masked_mean(vectors: torch.Tensor, mask: torch.Tensor) -> torch.Tensor:
    """The mean of the real items. A zero padding row fixes the sum, but never the divisor."""
    total = vectors.masked_fill(~mask.unsqueeze(-1), 0).sum(dim=1)
    return total / mask.sum(dim=1, keepdim=True).clamp(min=1)


class Run(NamedTuple):
    """The outputs at the real items of one way of feeding the batch."""

    first_outputs: Values  # of each sequence's first real item
    max_diff: float  # from running each sequence alone


class Runs(NamedTuple):
    alone: Run
    padded: Run
    packed: Run


@torch.no_grad()
def run_lstm(vectors: Values, mask: NDArray[np.bool_], hidden: int, seed: int) -> Runs:
    """`vectors` is a padded batch, in which every sequence has a real item."""
    batch, real = torch.from_numpy(vectors), torch.from_numpy(mask.copy())
    with seeded(seed):
        lstm = nn.LSTM(batch.shape[2], hidden, batch_first=True, bidirectional=True).to(batch.dtype)

    sequences = [padded[keep] for padded, keep in zip(batch, real, strict=True)]
    alone = [lstm(sequence)[0] for sequence in sequences]
    padded = [output[keep] for output, keep in zip(lstm(batch)[0], real, strict=True)]

    # Packing keeps the first `length` steps of each sequence, so left padding has to move right.
    lengths = real.sum(dim=1)
    on_the_right = pad_sequence(sequences, batch_first=True)
    packed_batch = pack_padded_sequence(on_the_right, lengths, True, enforce_sorted=False)
    outputs, _ = pad_packed_sequence(lstm(packed_batch)[0], batch_first=True)
    packed = [output[:length] for output, length in zip(outputs, lengths, strict=True)]

    return Runs(*(_compared(way, alone) for way in (alone, padded, packed)))


def _compared(outputs: Sequence[torch.Tensor], alone: Sequence[torch.Tensor]) -> Run:
    max_diff = (torch.cat([*outputs]) - torch.cat([*alone])).abs().max()
    return Run(to_numpy(torch.stack([output[0] for output in outputs])), float(max_diff))
