"""The report of `embcli patches`."""

from __future__ import annotations

from dataclasses import dataclass, replace
from math import isfinite, prod
from typing import TYPE_CHECKING, Any, NamedTuple

from embcli.core.messages import option
from embcli.core.patch_weights import PatchWeights
from embcli.core.wording import counted, shape_text
from embcli.formats.images.preprocessor import Size
from embcli.output.report import Facts, Grid, Heading, OldReport, Section
from embcli.sources.vision.model import VisionModel

if TYPE_CHECKING:
    from embcli.nn.patches import Embedded

_SHOWN_ROWS = 5


class Geometry(NamedTuple):
    original: Size
    prepared: Size
    grid: Size
    synthetic: bool  # the projection's input is a stand-in for a backbone's features


@dataclass(frozen=True)
class PatchReport:
    image: str
    model: VisionModel | None
    seed: int
    geometry: Geometry
    weights: PatchWeights
    embedded: Embedded
    dtype: str
    device: str

    @property
    def equal(self) -> bool:
        gap = self.embedded.max_abs_diff
        return isfinite(gap) and gap <= self.embedded.tolerance

    def report(self) -> OldReport:
        geometry, embedded, steps = self.geometry, self.embedded, self._steps()
        dim, channels, *patch = self.weights.kernel.shape
        stages = Grid({"name": [step[0] for step in steps], "shape": [step[1] for step in steps]})
        data: dict[str, Any] = {
            "patches": prod(geometry.grid),
            "dim": dim,
            "max_abs_diff": embedded.max_abs_diff,
            "equal": self.equal,
            "tolerance": embedded.tolerance,
            "wrong_order_diff": None if geometry.synthetic else embedded.wrong_order_diff,
            "dtype": self.dtype,
            "device": self.device,
            "model": self.model and self.model.source,
            "tensor": self.model and self.model.projection,
            "seed": self.seed if self.model is None or geometry.synthetic else None,
            "image_size": geometry.original,
            "prepared_size": geometry.prepared,
            "channels": channels,
            "patch_size": patch,
            "grid": geometry.grid,
            "synthetic_features": geometry.synthetic,
            "positions_interpolated": self._stored_grid not in (None, geometry.grid),
            "stages": stages,
            "embeddings": embedded.final,
        }
        shown = {
            "step": [name for name, _, _ in steps],
            "shape": [shape_text(shape) for _, shape, _ in steps],
            "": [what for _, _, what in steps],
        }
        sections: list[Section] = [
            Facts(self._inputs()),
            Grid(shown),
            Heading("The linear layer against the convolution"),
            Facts(self._comparison()),
            self._first_rows(),
        ]
        return OldReport(sections, self._verdict(), data, self._rows())

    @property
    def _stored_grid(self) -> tuple[int, ...] | None:
        return self.weights.positions and self.weights.positions.grid.shape[:2]

    def _inputs(self) -> dict[str, str]:
        original, prepared = (_wide_by_high(size) for size in self.geometry[:2])
        image = f"{self.image}, {original}" + (f", prepared as {prepared}" * (prepared != original))
        weights = f"untrained, seed {self.seed}"
        if self.model:
            weights = f"{self.model.projection} in {self.model.source}"
        facts = {"image": image, "weights": weights}
        patch = self.weights.kernel.shape[2:]
        below, right = (
            size % step for size, step in zip(self.geometry.prepared, patch, strict=True)
        )
        if below or right:
            facts["left out"] = (
                f"{counted(right, 'column')} and {counted(below, 'row')} that fill no patch"
            )
        return facts

    def _steps(self) -> list[tuple[str, list[int], str]]:
        geometry, weights = self.geometry, self.weights
        dim, channels, height, width = weights.kernel.shape
        count, values, grid = (
            prod(geometry.grid),
            channels * height * width,
            _wide_by_high(geometry.grid),
        )
        if geometry.synthetic:
            first = ("features", [channels, *geometry.grid], f"synthetic, from seed {self.seed}")
        else:
            first = ("pixels", [channels, *geometry.prepared], "channels, height, width")
        steps = [
            first,
            (
                "patches",
                [count, values],
                f"a grid of {grid}, each {channels} x {height} x {width} flattened",
            ),
            ("linear", [count, dim], "the same weights for every patch"),
        ]
        if leading := len(weights.leading):
            count += leading
            steps.append(("class_token", [count, dim], f"{counted(leading, 'vector')} put first"))
        if stored := self._stored_grid:
            how = "added, one for each place"
            if stored != geometry.grid:
                how = f"added, interpolated from {_wide_by_high(stored)} to {grid}"
            steps.append(("positions", [count, dim], how))
        if registers := len(weights.registers):
            steps.append(
                ("registers", [count + registers, dim], f"{registers} more, with no position")
            )
        return steps

    def _comparison(self) -> dict[str, str]:
        embedded, terms = self.embedded, self.weights.kernel[0].size
        facts = {
            "largest difference": f"{embedded.max_abs_diff:.2g}",
            "tolerance": f"{embedded.tolerance:.2g}, the worst rounding of "
            f"{counted(terms, f'{self.dtype} term')}",
        }
        if embedded.wrong_order_diff > embedded.tolerance:
            facts["if flattened wrongly"] = (
                f"{embedded.wrong_order_diff:.2g}, with the channels last"
            )
        return facts

    def _rows(self, most: int | None = None) -> Grid:
        vectors, columns = self.embedded.final[:most], self.geometry.grid[1]
        names = ["class"] * len(self.weights.leading) + ["register"] * len(self.weights.registers)
        names += [f"patch {n // columns},{n % columns}" for n in range(len(vectors) - len(names))]
        return Grid({"pos": range(len(vectors)), "item": names[: len(vectors)]}, vectors)

    def _first_rows(self) -> Grid:
        rows, total = self._rows(_SHOWN_ROWS), len(self.embedded.final)
        caption = (
            "The result" if len(rows) == total else f"The first {len(rows)} of {total:,} vectors"
        )
        return replace(rows, caption=f"{caption}:")

    def _verdict(self) -> str:
        if not isfinite(self.embedded.max_abs_diff):
            return f"Not equal: the result holds NaN or infinity in {self.dtype}."
        if not self.equal:
            return "Not equal: the two differ by more than rounding can explain."
        if self.geometry.synthetic:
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
