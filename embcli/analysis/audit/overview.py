"""The figures that open an audit."""

from typing import NamedTuple

import numpy as np

from embcli.analysis.audit.survey import Floats, TableStatistics
from embcli.core.dtypes import Ids

_MOST_BINS = 8


class Norms(NamedTuple):
    """Of the finite rows."""

    least: float
    median: float
    most: float
    counts: Ids
    edges: Floats


def spread_of_norms(survey: TableStatistics) -> Norms | None:
    norms = np.sort(survey.norms[~np.isnan(survey.norms)])
    if not len(norms):
        return None
    edges = _edges(norms)
    below = np.searchsorted(norms, edges[1:-1])
    median = norms[(len(norms) - 1) // 2] / 2 + norms[len(norms) // 2] / 2
    return Norms(norms[0], median, norms[-1], np.diff([0, *below, len(norms)]), edges)


def _edges(ordered: Floats) -> Floats:
    """Equal bins. Far-off rows get a bin of their own, or they would squeeze the rest into one."""
    least, most = ordered[0], ordered[-1]
    if most - least <= 1e-5 * most:
        return np.array([least, most])
    trim = -(-len(ordered) // 200) if len(ordered) >= 20 else 0
    low, high = ordered[trim], ordered[-1 - trim]
    span = high - low
    low = low if low - least > span else least
    high = high if most - high > span else most
    bins = min(_MOST_BINS, max(2, len(ordered) // 2)) if high - low > 1e-5 * high else 1
    # A bin leaves out its upper edge, so the bulk's last row must lie just under it.
    top = high if high == most else np.nextafter(high, np.inf)
    inner = low + (top - low) / bins * np.arange(bins)
    return np.unique([least, *inner, top, most])
