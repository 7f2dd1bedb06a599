"""The one pass that every audit makes: two numbers for each row and two for each column.

No figure that is reported depends on the size of the blocks. Only `mean` is summed across them.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from embcli.analysis.norms import row_norms
from embcli.analysis.precision import relative_step
from embcli.analysis.robust import lower_median, mean_without_outliers
from embcli.analysis.scan import scan
from embcli.commands.shared.audit import chance
from embcli.core.dtypes import Ids, Values
from embcli.core.table import Table

Floats = NDArray[np.float64]
Mask = NDArray[np.bool_]

NEXT_TO_ZERO = 1e-3  # as a fraction of the typical size
_SAMPLE_ROWS, _SAMPLE_VALUES, _FEWEST_SAMPLED = 4096, 1 << 21, 8


@dataclass(frozen=True)
class ValueStats:
    norms: Floats  # NaN for a row that holds NaN or infinity
    zero: Mask  # zero or next to it
    # The rows that statistics rest on: finite, not zero, and not the padding row.
    live: Mask
    median_norm: float  # of live rows; 0 if there are none
    value_range: tuple[float, float] | None  # of finite values
    column_ranges: Floats  # greatest less least value, padding and all-zero rows left out
    sample: Floats  # of such rows
    step: float  # see precision.relative_step
    centroid: Floats  # of the sample, and so known before the pass
    along_centroid: Floats  # each row's dot product with it
    mean: Floats  # of all finite rows


class _Part(NamedTuple):
    span: slice
    norms: Floats
    along_centroid: Floats
    total: Floats
    lows: Values
    highs: Values
    other_extremes: list[float]  # of the rows that lows and highs leave out


def evenly_sampled(ids: Ids, width: int) -> Ids:
    """As many of the IDs as fit in a sample, evenly spaced."""
    most = min(_SAMPLE_ROWS, max(_FEWEST_SAMPLED, _SAMPLE_VALUES // width))
    return ids if len(ids) <= most else ids[np.arange(most) * len(ids) // most]


def value_stats_of(table: Table) -> ValueStats:
    sample = _sample(table)
    centroid = mean_without_outliers(sample)
    norms, along = np.empty(table.rows), np.empty(table.rows)
    lows, highs = np.full(table.dim, np.inf), np.full(table.dim, -np.inf)
    extremes: list[float] = []
    total = np.zeros(table.dim)
    for part in scan(
        table.matrix, lambda start, block: _measure(table, centroid, start, block), "checking"
    ):
        norms[part.span], along[part.span] = part.norms, part.along_centroid
        np.minimum(lows, part.lows, out=lows)
        np.maximum(highs, part.highs, out=highs)
        extremes += part.other_extremes
        with np.errstate(all="ignore"):
            total += part.total
    extremes += [float(end) for end in (lows.min(), highs.max()) if np.isfinite(end)]
    live = norms > 0
    if table.padding_idx is not None:
        live[table.padding_idx] = False
    zero = norms <= _zero_cut(norms[live], table.dim)
    live &= ~zero
    with np.errstate(over="ignore"):
        column_ranges = highs - lows
    return ValueStats(
        norms,
        zero,
        live,
        lower_median(norms[live]),
        (min(extremes), max(extremes)) if extremes else None,
        column_ranges,
        sample,
        relative_step(table.dtype, sample),
        centroid,
        along,
        total / max(1, int(np.count_nonzero(~np.isnan(norms)))),
    )


def _sample(table: Table) -> Floats:
    ids = evenly_sampled(np.arange(table.rows), table.dim)
    rows = table.matrix.rows(ids[ids != table.padding_idx])
    kept: Floats = rows[np.isfinite(rows).all(axis=1) & rows.any(axis=1)].astype(np.float64)
    return kept


def _measure(table: Table, centroid: Floats, start: int, block: Values) -> _Part:
    wide = np.ascontiguousarray(block, dtype=np.float64)
    with np.errstate(all="ignore"):
        # vecdot is three times as fast as row_norms, and only float64 can overflow in it.
        norms = row_norms(wide) if block.dtype == np.float64 else np.sqrt(np.vecdot(wide, wide))
        along = np.vecdot(wide, centroid)
    if len(doubtful := np.flatnonzero(~np.isfinite(norms))):
        only_huge = np.isfinite(block[doubtful]).all(axis=1)
        norms[doubtful] = np.where(only_huge, np.finfo(np.float64).max, np.nan)
    with np.errstate(all="ignore"):
        total = (wide[~np.isnan(norms)] if len(doubtful) else wide).sum(axis=0)
    span = slice(start, start + len(block))
    usual = (norms > 0) & (np.arange(span.start, span.stop) != table.padding_idx)
    extremes = []
    if not usual.all():
        others, block = block[~usual], block[usual]
        if len(finite := others[np.isfinite(others)]):
            extremes = [float(finite.min()), float(finite.max())]
    lows, highs = block.min(axis=0, initial=np.inf), block.max(axis=0, initial=-np.inf)
    return _Part(span, norms, along, total, lows, highs, extremes)


def _zero_cut(norms: Floats, width: int) -> float:
    if not len(norms):
        return 0.0
    return lower_median(norms) * min(NEXT_TO_ZERO, chance.ratio_range(len(norms), width)[0])
