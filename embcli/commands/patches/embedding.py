"""Why an image has no lookup table, and what stands in its place.

A text has a few thousand possible tokens, so each can own a row. A 16 x 16 patch of colour has
256^768 possible values, so its vector is computed instead:

    image                 [channels, H, W]
    cut and flatten       [patches, channels x h x w]
    linear layer          [patches, dim]
    class token           [1 + patches, dim]      one learned vector, put first
    + positions           [1 + patches, dim]      a learned vector for each place

A lookup is that same linear layer with a one-hot input. Models write the first two steps as one
convolution whose stride is its kernel's size, so that each patch meets the kernel exactly once.
"""

from typing import NamedTuple

import torch
from torch import nn
from torch.nn import functional

from embcli.core.dtypes import Values
from embcli.nn.devices import seeded, to_numpy
from embcli.sources.vision.model import PatchWeights, Positions

_TOKEN_STD = 0.02  # as in ViT


class Embedded(NamedTuple):
    final: Values
    max_abs_diff: float  # between the linear layer and the convolution
    tolerance: float
    wrong_order_diff: float  # the same, with each patch flattened as h x w x channels


def seeded_weights(seed: int, dim: int, patch_size: int, grid: tuple[int, int]) -> PatchWeights:
    with seeded(seed):
        layer = nn.Conv2d(3, dim, patch_size, stride=patch_size)
        class_token = to_numpy(_TOKEN_STD * torch.randn(1, dim))
        rows = to_numpy(_TOKEN_STD * torch.randn(1 + grid[0] * grid[1], dim))
    bias = None if layer.bias is None else to_numpy(layer.bias)
    positions = Positions(rows[:1], rows[1:].reshape(*grid, dim))
    return PatchWeights(to_numpy(layer.weight), bias, class_token, class_token[:0], positions)


def synthetic_features(seed: int, channels: int, grid: tuple[int, int]) -> Values:
    """A stand-in for a backbone's output, which is never negative."""
    with seeded(seed):
        return to_numpy(torch.randn(channels, *grid).relu())


def cut(image: torch.Tensor, height: int, width: int) -> torch.Tensor:
    """Patches in reading order: patches x channels x height x width. A ragged edge is dropped."""
    tiles = image.unfold(1, height, height).unfold(2, width, width)
    return tiles.permute(1, 2, 0, 3, 4).flatten(0, 1)


def embed(pixels: Values, weights: PatchWeights, dtype: str, device: torch.device) -> Embedded:
    def tensor(values: Values) -> torch.Tensor:
        return torch.from_numpy(values).to(device, getattr(torch, dtype))

    image, kernel = tensor(pixels), tensor(weights.kernel)
    bias = None if weights.bias is None else tensor(weights.bias)
    height, width = kernel.shape[2:]
    patches, matrix = cut(image, height, width), kernel.flatten(1)

    projected = functional.linear(patches.flatten(1), matrix, bias)
    # cuDNN may otherwise round a float32 convolution's inputs to ten bits.
    with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
        convolved = functional.conv2d(image[None], kernel, bias, stride=(height, width))[0]
    rows, columns = convolved.shape[1:]
    convolved = convolved.flatten(1).T
    misordered = functional.linear(patches.permute(0, 2, 3, 1).flatten(1), matrix, bias)

    leading, placed = tensor(weights.leading), projected
    if (positions := weights.positions) is not None:
        placed = projected + _resized_positions(
            tensor(positions.grid), rows, columns, positions.antialias
        )
        if len(positions.leading):
            leading = leading + tensor(positions.leading)
    return Embedded(
        to_numpy(torch.cat([leading, tensor(weights.registers), placed])),
        _largest_gap(projected, convolved),
        _tolerance(patches.flatten(1), matrix, bias),
        _largest_gap(misordered, convolved),
    )


def _resized_positions(
    grid: torch.Tensor, rows: int, columns: int, antialias: bool
) -> torch.Tensor:
    """Resize the positions to this image's grid, as if they were a picture with dim channels."""
    if grid.shape[:2] != (rows, columns):
        picture = grid.permute(2, 0, 1)[None].to(_at_least_float32(grid))
        resized = functional.interpolate(
            picture, (rows, columns), mode="bicubic", antialias=antialias
        )
        grid = resized[0].permute(1, 2, 0).to(grid.dtype)
    return grid.flatten(0, 1)


def _tolerance(inputs: torch.Tensor, matrix: torch.Tensor, bias: torch.Tensor | None) -> float:
    """The largest difference that rounding can cause between two sums of the same n terms.

    Let S be the sum of the terms' absolute values. Each addition is off by at most epsilon x S / 2,
    so two sums differ by at most n x epsilon x S. torch adds 16-bit terms in float32 and then
    rounds to 16 bits once or twice, so two of that type's epsilons are added.
    """
    wide = _at_least_float32(inputs)
    sizes = inputs.to(wide).abs() @ matrix.to(wide).abs().T
    if bias is not None:
        sizes += bias.abs()
    share = (inputs.shape[1] + 1) * torch.finfo(wide).eps
    if inputs.dtype != wide:
        share += 2 * torch.finfo(inputs.dtype).eps
    return float(share * sizes.max().item())


def _largest_gap(first: torch.Tensor, second: torch.Tensor) -> float:
    return float((first.to(_at_least_float32(first)) - second).abs().max())


def _at_least_float32(tensor: torch.Tensor) -> torch.dtype:
    return torch.promote_types(tensor.dtype, torch.float32)
