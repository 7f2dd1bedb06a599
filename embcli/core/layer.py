"""The options of an `nn.Embedding` that change what it returns, or how it learns."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from embcli.core import dtypes
from embcli.core.dtypes import Ids, Values
from embcli.core.matrix import Matrix


class LayerOptions(NamedTuple):
    """Each field is the argument of `nn.Embedding` with that name, and has its default."""

    max_norm: float | None = None
    norm_type: float = 2.0
    scale_grad_by_freq: bool = False

    def shorten(self, vectors: Values, dtype: str) -> NDArray[np.bool_]:
        """Scale the rows that are longer than `max_norm` down to it, in place, and say which."""
        if self.max_norm is None:
            return np.zeros(len(vectors), bool)
        dtype = dtypes.computing_dtype(dtype)
        with np.errstate(all="ignore"):
            norms = np.linalg.norm(vectors.astype(np.float64), self.norm_type, axis=1)
            # torch's own formula, with its small constant and in the table's type.
            norms = dtypes.rounded(norms, dtype).astype(np.float64)
            too_long: NDArray[np.bool_] = norms > self.max_norm
            scales = dtypes.rounded(self.max_norm / (norms[too_long, None] + 1e-7), dtype)
            vectors[too_long] = dtypes.rounded(vectors[too_long] * scales, dtype)
        return too_long

    def keywords(self) -> dict[str, Any]:
        """The options that are not at their defaults."""
        defaults = self._field_defaults
        return {name: value for name, value in self._asdict().items() if value != defaults[name]}


PLAIN_LAYER = LayerOptions()


class ShortenedMatrix(Matrix):
    """The rows that a layer with `max_norm` returns."""

    def __init__(self, stored: Matrix, options: LayerOptions) -> None:
        self.stored, self._options = stored, options
        self.shape, self.dtype = stored.shape, stored.dtype

    def rows(self, ids: Ids) -> Values:
        return self._shortened(self.stored.rows(ids))

    def read(self, start: int, stop: int) -> Values:
        return self._shortened(self.stored.read(start, stop))

    def for_scanning(self) -> Matrix:
        return ShortenedMatrix(self.stored.for_scanning(), self._options)

    def _shortened(self, values: Values) -> Values:
        self._options.shorten(values, self.dtype)
        return values
