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
from dataclasses import dataclass, field
from math import prod
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import nn

from embcli.core import dtypes
from embcli.core.dtypes import Ids, Values
from embcli.core.notices import progress
from embcli.core.table import Table
from embcli.nn.devices import to_numpy, wait_for

BLOCK_BYTES = 1 << 29


class EmbeddingOptions(NamedTuple):
    """Options of `nn.Embedding` for which a linear layer has no counterpart."""

    padding_idx: int | None
    max_norm: float | None
    norm_type: float
    scale_grad_by_freq: bool


@dataclass
class Way:
    """The results of one method, lookup or one-hot, accumulated over the blocks."""

    output: Values
    # The loss is the sum of all outputs, so every column of a row should have the same gradient.
    # Only each row's smallest and largest are kept.
    gradient_range: Values
    seconds: float = 0.0
    input_bytes: int = 0


@dataclass
class OnehotComparison:
    lookup: Way
    linear: Way
    dtype: str
    device: str
    output_bytes: int
    blocks: int = 0
    rewritten_rows: list[int] = field(default_factory=list)  # by max_norm
    non_finite_rows: list[int] = field(default_factory=list)


class Pass(NamedTuple):
    output: torch.Tensor
    gradient: torch.Tensor  # rows x width
    weight_after: torch.Tensor
    seconds: float
    input_bytes: int


def by_lookup(weight: torch.Tensor, ids: torch.Tensor, options: EmbeddingOptions) -> Pass:
    # A copy, because max_norm rewrites the rows that it looks up.
    layer = nn.Embedding.from_pretrained(weight.clone(), freeze=False, **options._asdict())
    with _Stopwatch(weight.device) as watch:
        output = layer(ids)
    (gradient,) = torch.autograd.grad(output.sum(), layer.weight)
    return Pass(output.detach(), gradient, layer.weight.detach(), watch.seconds, ids.nbytes)


def by_one_hot(weight: torch.Tensor, ids: torch.Tensor) -> Pass:
    """An ID of `len(weight)` stands for a row in another block, and gets all zeros."""
    (rows, width), dtype = weight.shape, weight.dtype
    if weight.device.type == "cpu":
        # Most processors multiply 16-bit matrices very slowly. torch adds up their products in
        # float32 anyway, so rounding at the end gives the same numbers.
        weight = weight.to(torch.promote_types(dtype, torch.float32))
    layer = nn.Linear(rows, width, bias=False, device="meta")
    layer.weight = nn.Parameter(weight.T)  # nn.Linear keeps its matrix as width x rows
    with _Stopwatch(weight.device) as watch:
        one_hot = nn.functional.one_hot(ids, rows + 1)[:, :rows].to(weight.dtype)
        output = layer(one_hot)
    (gradient,) = torch.autograd.grad(output.sum(), layer.weight)
    input_bytes = one_hot.numel() * dtype.itemsize
    return Pass(output.detach().to(dtype), gradient.T.to(dtype), weight, watch.seconds, input_bytes)


def compare(
    table: Table, ids: Ids, options: EmbeddingOptions, device: torch.device
) -> OnehotComparison:
    dtype_name, values = dtypes.computing_dtype(table.dtype), dtypes.value_type(table.dtype)
    dtype, shape = getattr(torch, dtype_name), (len(ids), table.dim)
    # The sums start from -0.0, because starting from +0.0 would turn a stored -0.0 into +0.0.
    lookup, linear = (
        Way(np.full(shape, -0.0, values), np.zeros((table.rows, 2), values)) for _ in range(2)
    )
    result = OnehotComparison(lookup, linear, dtype_name, str(device), prod(shape) * dtype.itemsize)
    matrix = table.stored.for_scanning()
    _warm_up(dtype, device, options)
    # Each row of a block costs its column of the one-hot matrix, and six copies of itself.
    step = max(
        1, BLOCK_BYTES // ((8 + values.itemsize) * len(ids) + 6 * values.itemsize * table.dim)
    )
    with progress("comparing", table.rows) as advance:
        for start in range(0, table.rows, step):
            block = matrix.read(start, min(start + step, table.rows))
            non_finite = np.flatnonzero(~np.isfinite(block).all(axis=1))
            result.non_finite_rows += (start + non_finite).tolist()
            _compare_block(result, torch.from_numpy(block).to(device, dtype), start, ids, options)
            advance(len(block))
    return result


def _compare_block(
    result: OnehotComparison, weight: torch.Tensor, start: int, ids: Ids, options: EmbeddingOptions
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


class _Stopwatch:
    def __init__(self, device: torch.device) -> None:
        self._device, self.seconds = device, 0.0

    def __enter__(self) -> "_Stopwatch":
        wait_for(self._device)
        self._started = time.perf_counter()
        return self

    def __exit__(self, *exception: object) -> None:
        wait_for(self._device)
        self.seconds = time.perf_counter() - self._started


def _warm_up(dtype: torch.dtype, device: torch.device, options: EmbeddingOptions) -> None:
    """torch's first call of each operation is slow, so make it before the timing starts."""
    weight, ids = torch.ones(64, 64, dtype=dtype, device=device), torch.arange(8, device=device)
    by_lookup(weight, ids, options._replace(padding_idx=None))
    by_one_hot(weight, ids)


@dataclass(frozen=True)
class Agreement:
    differs: NDArray[np.bool_]  # IDs x width. A NaN that both ways give is no difference.
    gaps: Values  # the largest difference for each ID
    zero_signs: int  # places where one way has -0.0 and the other +0.0
    lookups: Ids  # of each row of the table
    gradient_differs: Ids  # rows, by more than rounding
    gradient_rounded: Ids  # rows, by rounding alone

    @property
    def equal(self) -> bool:
        return not self.differs.any()

    @property
    def bitwise_equal(self) -> bool:
        return self.equal and not self.zero_signs


def judge(comparison: OnehotComparison, ids: Ids, options: EmbeddingOptions) -> Agreement:
    lookup, linear = comparison.lookup, comparison.linear
    same = lookup.output == linear.output
    differs = ~same & ~(np.isnan(lookup.output) & np.isnan(linear.output))
    signs_differ = np.signbit(lookup.output) != np.signbit(linear.output)
    with np.errstate(invalid="ignore", over="ignore"):
        gaps = np.where(differs, np.abs(lookup.output - linear.output), 0).max(axis=1)
        gradient_gaps = np.abs(lookup.gradient_range - linear.gradient_range).max(axis=1)
    lookups = np.bincount(ids, minlength=len(gradient_gaps))
    # Adding up n ones takes n roundings, each of a number no larger than n.
    tolerance = torch.finfo(getattr(torch, comparison.dtype)).eps * np.square(lookups, dtype=float)
    beyond = np.flatnonzero(np.isfinite(gradient_gaps) & (gradient_gaps > tolerance))
    real = np.union1d(beyond, _differing_in_float64(ids, options))
    rounded = np.setdiff1d(np.flatnonzero(gradient_gaps > 0), real)
    return Agreement(differs, gaps, int((same & signs_differ).sum()), lookups, real, rounded)


def _differing_in_float64(ids: Ids, options: EmbeddingOptions) -> Ids:
    """Check again in float64: in 16 bits, rounding errors can hide a real difference.

    The gradient does not depend on the table's values, so one column of zeros will do.
    """
    rows, places = np.unique(ids, return_inverse=True)
    padding = np.flatnonzero(rows == options.padding_idx)
    local = options._replace(padding_idx=int(padding[0]) if len(padding) else None, max_norm=None)
    weight = torch.zeros(len(rows), 1, dtype=torch.float64)
    gradient = by_lookup(weight, torch.from_numpy(places), local).gradient[:, 0].numpy()
    # The linear layer's gradient is each column sum of the one-hot matrix, which is a count.
    return np.compress(~np.isclose(gradient, np.bincount(places), rtol=1e-6, atol=0), rows)


def causes(
    comparison: OnehotComparison, agreement: Agreement, options: EmbeddingOptions
) -> dict[str, list[int] | int]:
    """Each reason for a difference, with the rows or the number of values that it affects."""
    differing = agreement.gradient_differs.tolist()
    others = [row for row in differing if row != options.padding_idx]
    spread_nan = (agreement.differs & np.isnan(comparison.linear.output)).any()
    found: dict[str, list[int] | int] = {
        "max-norm": comparison.rewritten_rows,
        "non-finite": comparison.non_finite_rows if spread_nan else [],
        "negative-zero": agreement.zero_signs,
        "padding-gradient": [row for row in differing if row == options.padding_idx],
        "scale-grad-by-freq": others if options.scale_grad_by_freq else [],
        "rounding": agreement.gradient_rounded.tolist(),
    }
    return {code: subject for code, subject in found.items() if subject}
