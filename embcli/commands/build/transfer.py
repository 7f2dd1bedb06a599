"""Start a task's table from pretrained vectors, matched by token."""

import math
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from embcli.analysis.norms import row_norms
from embcli.analysis.token_matching import nearest_ids
from embcli.core import dtypes
from embcli.core.batch import NO_ROW
from embcli.core.dtypes import Ids, Values
from embcli.core.errors import EmbcliError
from embcli.core.matrix import Matrix, SelectedMatrix, best_for
from embcli.core.messages import option
from embcli.core.table import Table

Unknown = Literal["random", "mean", "zero"]


@dataclass(frozen=True)
class Coverage:
    """The new table's IDs, by where their values came from. The padding row is in no group."""

    found: Ids
    from_subwords: Ids
    missing: Ids

    @property
    def share(self) -> float:
        return len(self.found) / max(
            1, len(self.found) + len(self.from_subwords) + len(self.missing)
        )


def transfer(
    fresh: Table, pretrained: Table, unknown: Unknown, rescale: bool
) -> tuple[Table, Coverage]:
    """`fresh` with the pretrained row of each token that has one.

    With `rescale`, the random rows are scaled to the size of the pretrained ones. Otherwise values
    from N(0, 1) would swamp pretrained values of about 0.03.
    """
    if not len(pretrained.vocab) or not len(fresh.vocab):
        without_tokens = pretrained if len(fresh.vocab) else fresh
        raise EmbcliError(
            f"{without_tokens.origin.source} has no tokens to match",
            f"Supply them with {option('vocab', 'FILE')}.",
        )
    by_subwords = pretrained.contents.subwords is not None
    sources = nearest_ids(fresh.vocab, fresh.rows, pretrained.vocab, pretrained.rows, by_subwords)
    wanted = np.arange(fresh.rows) != fresh.padding_idx
    found, absent = (
        np.flatnonzero(wanted & where) for where in (sources != NO_ROW, sources == NO_ROW)
    )
    coverage = Coverage(
        found, absent if by_subwords else absent[:0], absent[:0] if by_subwords else absent
    )
    if not len(found) and not by_subwords:
        raise EmbcliError(
            f"no token of {fresh.origin.source} is in {pretrained.origin.source}",
            "Check that the two use the same language, letter case and encoding.",
        )
    pretrained = replace(pretrained, matrix=best_for(pretrained.matrix, len(found)))
    matrix = _Transferred(fresh, pretrained, sources)
    if len(coverage.missing) and unknown != "zero":
        mean, rms = _mean_and_rms(SelectedMatrix(pretrained.matrix, sources[found]))
        matrix.offset = mean if unknown == "mean" else matrix.offset
        matrix.noise = 0.0 if unknown == "mean" else rms if rescale else 1.0
    return replace(fresh, matrix=matrix), coverage


def _mean_and_rms(matrix: Matrix) -> tuple[Values, float]:
    """The mean row, and the root mean square of the values, over the finite rows."""
    # Divide first, and add lengths instead of squares, so that extreme values stay in range.
    size = max(1, math.prod(matrix.shape))
    mean, rms, count = np.zeros(matrix.shape[1]), 0.0, 0
    for _, block in matrix.blocks("measuring"):
        finite = block[np.isfinite(block).all(axis=1)].astype(np.float64)
        mean += (finite / matrix.shape[0]).sum(axis=0)
        rms = math.hypot(rms, *row_norms(finite / math.sqrt(size)))
        count += len(finite)
    rows_per_finite_row = matrix.shape[0] / max(count, 1)
    return mean * rows_per_finite_row, rms * math.sqrt(rows_per_finite_row)


class _Transferred(Matrix):
    """A token that was not found gets `offset`, plus `noise` times its fresh row."""

    def __init__(self, fresh: Table, pretrained: Table, sources: Ids) -> None:
        self._fresh, self._pretrained, self._sources = fresh, pretrained, sources
        self.shape, self.dtype = fresh.shape, dtypes.value_type(pretrained.dtype).name
        self.offset: Values = np.zeros(fresh.dim)
        self.noise = 0.0

    def rows(self, ids: Ids) -> Values:
        sources, vocab = self._sources[ids], self._fresh.vocab
        found = sources != NO_ROW
        values = np.empty((len(ids), self.shape[1]), self.dtype)
        values[found] = self._pretrained.matrix.rows(sources[found])
        values[~found] = self.offset
        if self.noise:
            values[~found] += self.noise * self._fresh.matrix.rows(ids[~found]).astype(self.dtype)
        if subwords := self._pretrained.contents.subwords:
            words = {
                place: vocab.readable(token, int(ids[place])).strip(" ")
                for place in np.flatnonzero(~found).tolist()
                if (token := vocab.token(int(ids[place])))
            }
            if words:
                values[list(words)] = subwords(list(words.values()))
        values[ids == self._fresh.padding_idx] = 0
        return values
