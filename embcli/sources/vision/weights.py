"""The weights that turn an image into a sequence of vectors."""

from typing import NamedTuple

from embcli.core.dtypes import Values


class Positions(NamedTuple):
    leading: Values  # for the leading tokens: no rows, or one for each
    grid: Values  # rows x columns x dim
    antialias: bool = False  # whether to smooth the grid when it is resized


class PatchWeights(NamedTuple):
    kernel: Values  # dim x channels x patch height x patch width
    bias: Values | None
    leading: Values  # the class token, and any others that go before the patches
    registers: Values  # tokens that join after the positions are added
    positions: Positions | None

    @property
    def stored_grid(self) -> tuple[int, ...] | None:
        """The rows and columns of patches that the positions were learned for."""
        return self.positions.grid.shape[:2] if self.positions else None
