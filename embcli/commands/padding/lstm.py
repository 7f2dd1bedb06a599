"""What padding does to the layer after the lookup, shown with a bidirectional LSTM.

An LSTM updates its state at every step, even when the input is zero. So padding changes the output
of the real items that are read after it: those of the forward direction when the padding is on the
left, and those of the backward direction when it is on the right. Packing skips the padding.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import nn
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence, pad_sequence

from embcli.core.dtypes import Values
from embcli.nn.devices import seeded, to_numpy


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
