"""A lookup equals a one-hot vector times a linear layer. This computes both, and compares.

    one_hot(2)          table             result
                      [[ 1,  2],
    [0, 0, 1]    x     [ 3,  4],    =     [5, 6]     which is row 2
                       [ 5,  6]]

`nn.Embedding` copies the row. `nn.Linear` multiplies every row of the table by 0 or 1 and adds
them all up, which costs far more and has side effects: 0 x infinity is NaN, and -0.0 + 0.0 is 0.0.

A large table is taken a block of rows at a time. The product is a sum over rows, and each block
without the wanted row adds only zeros, so the result is the same.
"""

import time
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import torch
from torch import nn

from embcli.core import dtypes
from embcli.core.dtypes import Ids, Values
from embcli.core.notices import progress
from embcli.core.table import Table
from embcli.nn.devices import to_numpy, wait_for

BLOCK_BYTES = 1 << 30


class LayerOptions(NamedTuple):
    """Options of `nn.Embedding` for which a linear layer has no counterpart."""

    padding_idx: int | None
    max_norm: float | None
    scale_grad_by_freq: bool


@dataclass
class Way:
    """One way of computing the vectors, summed up over the blocks."""

    output: Values
    # The loss is the sum of all outputs, so every column of a row has the same gradient, and the
    # smallest and the largest say all there is to say.
    gradient_range: Values
    seconds: float = 0.0
    input_bytes: int = 0


@dataclass
class Comparison:
    lookup: Way
    linear: Way
    blocks: int = 0
    rewritten_rows: list[int] = field(default_factory=list)  # by max_norm
    non_finite_rows: list[int] = field(default_factory=list)


class Pass(NamedTuple):
    output: torch.Tensor
    gradient: torch.Tensor  # rows x width
    weight_after: torch.Tensor
    seconds: float
    input_bytes: int


def by_lookup(weight: torch.Tensor, ids: torch.Tensor, options: LayerOptions) -> Pass:
    # A copy, because max_norm rewrites the rows that it looks up.
    layer = nn.Embedding.from_pretrained(weight.clone(), freeze=False, **options._asdict())
    output, seconds = _timed(lambda: layer(ids), weight.device)
    (gradient,) = torch.autograd.grad(output.sum(), layer.weight)
    return Pass(output.detach(), gradient, layer.weight.detach(), seconds, ids.nbytes)


def by_one_hot(weight: torch.Tensor, ids: torch.Tensor) -> Pass:
    """An ID of `len(weight)` stands for a row in another block, and gets all zeros."""
    rows, width = weight.shape
    layer = nn.Linear(rows, width, bias=False, device="meta")
    layer.weight = nn.Parameter(weight.T)  # nn.Linear keeps its matrix as width x rows

    def forward() -> torch.Tensor:
        product: torch.Tensor = layer(one_hot(ids, rows).to(weight.dtype))
        return product

    output, seconds = _timed(forward, weight.device)
    (gradient,) = torch.autograd.grad(output.sum(), layer.weight)
    input_bytes = one_hot(ids[:1], rows).to(weight.dtype).nbytes * len(ids)
    return Pass(output.detach(), gradient.T, weight, seconds, input_bytes)


def one_hot(ids: torch.Tensor, rows: int) -> torch.Tensor:
    return nn.functional.one_hot(ids, rows + 1)[:, :rows]


def compare(table: Table, ids: Ids, options: LayerOptions, device: torch.device) -> Comparison:
    dtype, values = (
        getattr(torch, dtypes.computing_dtype(table.dtype)),
        dtypes.value_type(table.dtype),
    )
    # -0.0 is the one number that changes nothing it is added to, not even the sign of a zero.
    result = Comparison(
        *(
            Way(np.full((len(ids), table.dim), -0.0, values), np.zeros((table.rows, 2), values))
            for _ in range(2)
        )
    )
    matrix = table.matrix.for_scanning()
    _warm_up(dtype, device, options)
    # For each row of a block: its column of the one-hot matrix, twice, and six copies of itself.
    step = max(1, BLOCK_BYTES // (12 * len(ids) + 6 * values.itemsize * table.dim))
    with progress("comparing", table.rows) as advance:
        for start in range(0, table.rows, step):
            block = matrix.read(start, min(start + step, table.rows))
            result.non_finite_rows += (
                start + np.flatnonzero(~np.isfinite(block).all(axis=1))
            ).tolist()
            _compare_block(result, torch.from_numpy(block).to(device, dtype), start, ids, options)
            advance(len(block))
    return result


def _compare_block(
    result: Comparison, weight: torch.Tensor, start: int, ids: Ids, options: LayerOptions
) -> None:
    stop = start + len(weight)
    inside = (start <= ids) & (ids < stop)
    local_ids = torch.from_numpy(np.where(inside, ids - start, len(weight))).to(weight.device)
    padding = options.padding_idx
    local = options._replace(
        padding_idx=padding - start if padding is not None and start <= padding < stop else None
    )

    lookup = by_lookup(weight, local_ids[local_ids < len(weight)], local)
    linear = by_one_hot(weight, local_ids)

    result.lookup.output[inside] = to_numpy(lookup.output)
    with np.errstate(invalid="ignore"):
        result.linear.output += to_numpy(linear.output)
    for way, done in ((result.lookup, lookup), (result.linear, linear)):
        way.gradient_range[start:stop] = to_numpy(torch.stack(done.gradient.aminmax(dim=1), dim=1))
        way.seconds += done.seconds
        way.input_bytes += done.input_bytes
    if options.max_norm is not None:
        unchanged = torch.isclose(lookup.weight_after, weight, rtol=0, atol=0, equal_nan=True)
        result.rewritten_rows += (start + (~unchanged).any(dim=1).nonzero().flatten()).tolist()
    result.blocks += 1


def differing_without_rounding(ids: Ids, options: LayerOptions) -> Ids:
    """The IDs whose two gradients differ in float64, where these sums are exact.

    In 16 bits a few hundred repeats already round so badly that no tolerance could tell.
    """
    rows, places = np.unique(ids, return_inverse=True)
    padding = np.flatnonzero(rows == options.padding_idx)
    local = LayerOptions(
        int(padding[0]) if len(padding) else None, None, options.scale_grad_by_freq
    )
    weight = torch.zeros(len(rows), 1, dtype=torch.float64)
    gradient = by_lookup(weight, torch.from_numpy(places), local).gradient[:, 0].numpy()
    # The linear layer's gradient is each column sum of the one-hot matrix: a count.
    return rows[~np.isclose(gradient, np.bincount(places), rtol=1e-9, atol=0)]


def _timed(forward: Callable[[], torch.Tensor], device: torch.device) -> tuple[torch.Tensor, float]:
    wait_for(device)
    started = time.perf_counter()
    output = forward()
    wait_for(device)
    return output, time.perf_counter() - started


def _warm_up(dtype: torch.dtype, device: torch.device, options: LayerOptions) -> None:
    """torch's first call of each kind sets things up, which must not count as either way's time."""
    weight, ids = torch.ones(64, 64, dtype=dtype, device=device), torch.arange(8, device=device)
    by_lookup(weight, ids, options._replace(padding_idx=None))
    by_one_hot(weight, ids)
