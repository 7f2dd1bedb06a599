"""The change that all rows share.

A head gives every token a gradient at every step, whether or not the data holds that token. Adam
scales even tiny gradients up to full steps. So in a tied table the unseen rows all drift the same
way, and further than the rows that were trained.

The drift is one common step, the median of the rows' changes. In a pretrained model unseen rows
also spread along a few common directions, and those count as drift too.
"""

from typing import NamedTuple

import numpy as np

from embcli.analysis.diff.matching import Pairs
from embcli.analysis.norms import row_norms
from embcli.analysis.scores import Scores, unit_rows

DOMINANT_SHARE = 0.5
# Directions are looked for only if the common step explains this much of a typical row's change.
_SOME_SHARE = 0.1
# A row was only scaled if less than this share of its change is at right angles to it.
_SIDEWAYS_SHARE = 0.1
_FEWEST_ROWS, _FEWEST_FOR_DIRECTIONS, _FITTED_ROWS = 8, 64, 512
_MOST_DIRECTIONS, _COLUMNS_A_DIRECTION = 64, 8
# A direction is common if the median row puts over 2 / width of its squared change along it. A
# random direction gets under 0.5 / width.
_TIMES_AN_EVEN_SHARE = 2


class Drift(NamedTuple):
    step: Scores
    directions: Scores  # orthonormal rows, perhaps none
    share: float = 0.0  # of a typical row's squared change
    typical_distance: float = 0.0  # how far a typical row moved apart from the drift

    def own_distances(self, changes: Scores) -> Scores:
        """The length of each row's change, less the drift."""
        with np.errstate(all="ignore"):
            own = changes - self.step
            if len(self.directions):
                own -= (own @ self.directions.T) @ self.directions
            return row_norms(own)


def shared_drift(sample: Pairs) -> Drift:
    """Estimated from a sample of the rows, which is read whole."""
    a, b = (side.read(0, sample.rows).astype(np.float64) for side in sample)
    with np.errstate(all="ignore"):
        changes = b - a
        is_finite = np.isfinite(row_norms(changes))
    a, changes = a[is_finite], changes[is_finite]
    none = np.zeros((0, a.shape[1]))
    typical = float(np.median(row_norms(changes))) if len(changes) >= _FEWEST_ROWS else 0
    if not typical or _is_weight_decay(a, changes, typical):
        return Drift(np.zeros(a.shape[1]), none, typical_distance=typical)

    def measured(drift: Drift) -> Drift:
        own = float(np.median(drift.own_distances(changes)))
        return drift._replace(share=1 - min(1.0, own / typical) ** 2, typical_distance=own)

    drift = measured(Drift(np.median(changes, axis=0), none))
    if drift.share < _SOME_SHARE or len(changes) < _FEWEST_FOR_DIRECTIONS:
        return drift
    return measured(Drift(drift.step, _common_directions(changes - drift.step)))


def _is_weight_decay(rows: Scores, changes: Scores, typical: float) -> bool:
    """Whether a typical row only shrank. As rows share a mean, that looks like a common step."""
    units = np.nan_to_num(unit_rows(rows))
    sideways = changes - np.einsum("ij,ij->i", changes, units)[:, None] * units
    return rows.shape[1] > 1 and float(np.median(row_norms(sideways))) < _SIDEWAYS_SHARE * typical


def _common_directions(changes: Scores) -> Scores:
    # Normalise the changes, so that a few rows that moved far cannot dominate.
    units, width = np.nan_to_num(unit_rows(changes)).astype(np.float64), changes.shape[1]
    # Fit the directions on half of the rows and test them on the other half, to avoid overfitting.
    fitted, held_out = units[::2], units[1::2]
    fitted = fitted[:: -(-len(fitted) // _FITTED_ROWS)]
    most = min(_MOST_DIRECTIONS, width // _COLUMNS_A_DIRECTION)
    candidates = np.linalg.svd(fitted, full_matrices=False)[2][:most]
    shares = np.median((held_out @ candidates.T) ** 2, axis=0)
    return np.asarray(candidates[shares * width >= _TIMES_AN_EVEN_SHARE])
