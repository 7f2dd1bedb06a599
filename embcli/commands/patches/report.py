"""The report of `embcli patches`."""

from __future__ import annotations

from dataclasses import replace
from math import isfinite
from typing import TYPE_CHECKING

from embcli.core.messages import option
from embcli.core.wording import counted, shape_text
from embcli.output.report import Facts, Grid, Heading, Report, Section

if TYPE_CHECKING:
    from embcli.commands.patches.command import PatchesResult

_SHOWN_ROWS = 5


def report(result: PatchesResult) -> Report:
    explanations, rows = _explanations(result), _rows(result)
    steps = {
        "step": [stage.name for stage in result.stages],
        "shape": [shape_text(stage.shape) for stage in result.stages],
        "": [explanations[stage.name] for stage in result.stages],
    }
    caption = f"The first {_SHOWN_ROWS} of {len(rows):,} vectors:"
    sections: list[Section] = [
        Facts(_inputs(result)),
        Grid(steps),
        Heading("The linear layer against the convolution"),
        Facts(_comparison(result)),
        replace(rows[:_SHOWN_ROWS], caption=caption if len(rows) > _SHOWN_ROWS else "The result:"),
    ]
    return Report(sections, _verdict(result), rows)


def _inputs(result: PatchesResult) -> dict[str, str]:
    facts = {
        "image": f"{result._image}, {_wide_by_high(result.image_size)}",
        "weights": f"untrained, seed {result.seed}",
    }
    if result.prepared_size != result.image_size:
        facts["image"] += f", prepared as {_wide_by_high(result.prepared_size)}"
    if result.model:
        facts["weights"] = f"{result.tensor} in {result.model}"
    below, right = (result.prepared_size[axis] % result.patch_size[axis] for axis in (0, 1))
    if below or right:
        facts["left out"] = (
            f"{counted(right, 'column')} and {counted(below, 'row')} that fill no patch"
        )
    return facts


def _explanations(result: PatchesResult) -> dict[str, str]:
    weights, grid, (height, width) = result._weights, _wide_by_high(result.grid), result.patch_size
    positions = "added, one for each place"
    if result.positions_interpolated and weights.stored_grid:
        positions = f"added, interpolated from {_wide_by_high(weights.stored_grid)} to {grid}"
    return {
        "features": f"synthetic, from seed {result.seed}",
        "pixels": "channels, height, width",
        "patches": f"a grid of {grid}, each {result.channels} x {height} x {width} flattened",
        "linear": "the same weights for every patch",
        "class_token": f"{counted(len(weights.leading), 'vector')} put first",
        "positions": positions,
        "registers": f"{len(weights.registers)} more, with no position",
    }


def _comparison(result: PatchesResult) -> dict[str, str]:
    terms = counted(result._weights.kernel[0].size, f"{result.dtype} term")
    facts = {
        "largest difference": f"{result.max_abs_diff:.2g}",
        "tolerance": f"{result.tolerance:.2g}, the worst rounding of {terms}",
    }
    if (result.wrong_order_diff or 0) > result.tolerance:
        facts["if flattened wrongly"] = f"{result.wrong_order_diff:.2g}, with the channels last"
    return facts


def _rows(result: PatchesResult) -> Grid:
    weights, columns = result._weights, result.grid[1]
    names = ["class"] * len(weights.leading) + ["register"] * len(weights.registers)
    names += [f"patch {n // columns},{n % columns}" for n in range(result.patches)]
    return Grid({"pos": range(len(names)), "item": names}, result.embeddings)


def _verdict(result: PatchesResult) -> str:
    if not isfinite(result.max_abs_diff):
        return f"Not equal: the result holds NaN or infinity in {result.dtype}."
    if not result.equal:
        return "Not equal: the two differ by more than rounding can explain."
    if result.synthetic_features:
        return (
            "Equal: a 1 x 1 convolution is a linear layer at each place. This model projects a "
            "backbone's features, not pixels. The backbone was not run: the features are "
            "synthetic, and only their grid comes from the image. For the object queries, "
            f"run show-table {option('tensor', 'query')}."
        )
    return (
        "Equal: the convolution is a linear layer on each patch. Patches are too varied to "
        "have IDs, so their vectors are computed, where a word's is looked up."
    )


def _wide_by_high(size: tuple[int, ...]) -> str:
    return f"{size[1]:,} x {size[0]:,}"
