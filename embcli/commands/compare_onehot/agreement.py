"""Where the two ways of `onehot.compare` agree, and which differences are only rounding."""

from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray

from embcli.commands.compare_onehot.demo import Comparison, EmbeddingOptions, by_lookup
from embcli.core.dtypes import Ids, Values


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


def judge(comparison: Comparison, ids: Ids, options: EmbeddingOptions) -> Agreement:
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
    comparison: Comparison, agreement: Agreement, options: EmbeddingOptions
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
