"""Faults in the numbers themselves: NaN, zero rows, odd lengths and dead columns."""

from collections.abc import Iterator
from math import exp, log

import numpy as np

from embcli.analysis.audit import chance
from embcli.analysis.audit.findings import Finding, Scored
from embcli.analysis.audit.survey import NEXT_TO_ZERO, Floats, TableStatistics
from embcli.analysis.robust import middle
from embcli.core.table import Table
from embcli.core.wording import counted

# An outlier is at least this many times longer or shorter than the median row,
_LEAST_FACTOR = 3.0
# and this many standard deviations away, as the median deviation of log norms estimates them.
_DEVIATIONS = 6 * 1.4826
_FLOAT16_SMALLEST = 2.0**-24  # also the step of torch's uniform numbers


def value_findings(table: Table, survey: TableStatistics) -> Iterator[Finding]:
    for check in (_non_finite, _zero_rows, _norm_outliers, _dead_columns):
        if finding := check(table, survey):
            yield finding


def _non_finite(table: Table, survey: TableStatistics) -> Finding | None:
    ids = np.flatnonzero(np.isnan(survey.norms))
    message = f"{counted(len(ids), 'row holds', 'rows hold')} NaN or infinity"
    return Finding("non-finite", message, ids) if len(ids) else None


def _zero_rows(table: Table, survey: TableStatistics) -> Finding | None:
    ids = np.flatnonzero(survey.zero)
    ids = ids[ids != table.padding_idx]
    if not len(ids):
        return None
    if survey.median_norm:
        # In a single column, a random value may round to exactly zero.
        floor = _FLOAT16_SMALLEST / survey.median_norm if table.dtype == "float16" else 0
        each = table.dim * log(min(0.5, max(floor, _FLOAT16_SMALLEST)))
        if not chance.is_beyond_luck(table.rows, len(ids), len(ids) * each):
            return None
    how = "zero or next to it" if survey.norms[ids].any() else "zero"
    return Finding("zero-rows", f"{counted(len(ids), 'row is', 'rows are')} {how}", ids)


def _norm_outliers(table: Table, survey: TableStatistics) -> Finding | None:
    norms, median = survey.norms, survey.median_norm
    if survey.live.sum() < 3:
        return None
    low, high = (median * ratio for ratio in _usual_ratios(norms[survey.live], median, table.dim))
    ids = np.flatnonzero(survey.live & ((norms < low) | (norms > high)))
    if not len(ids):
        return None
    ranked = ids[np.argsort(-np.abs(np.log(norms[ids]) - log(median)), kind="stable")]
    longer = norms[ids] > high
    how = "longer" if longer.all() else "longer or shorter" if longer.any() else "shorter"
    message = f"{counted(len(ids), 'row is', 'rows are')} far {how} than the median, {median:.4g}"
    details = {"outliers": Scored(ranked, norms[ranked]), "usual_norms": [low, high]}
    return Finding("norm-outliers", message, ids, details)


def _usual_ratios(norms: Floats, median: float, width: int) -> tuple[float, float]:
    """The range of norms, over the median, that neither luck nor the table's own spread leaves."""
    offsets = np.log(norms) - log(median)
    # Each side has its own spread: the norms of a narrow table trail far downwards, but not up.
    shorter, longer = (
        max(_LEAST_FACTOR, exp(min(_DEVIATIONS * middle(side), 700)))
        for side in (-offsets[offsets <= 0], offsets[offsets >= 0])
    )
    lowest, highest = chance.ratio_range(len(norms), width)
    return min(lowest, 1 / shorter), max(highest, longer)


def _dead_columns(table: Table, survey: TableStatistics) -> Finding | None:
    rows, ranges = int(survey.live.sum()), survey.column_ranges
    # A few rows may agree in some column by luck.
    luck = log(rows or 1) + (rows - 1) * log(max(NEXT_TO_ZERO, survey.step))
    if rows < 2 or not chance.is_beyond_luck(table.dim, 1, luck):
        return None
    ids = np.flatnonzero(ranges <= NEXT_TO_ZERO * _usual_spread(survey))
    if len(ids) in (0, table.dim):  # If no column varies, the rows are duplicates.
        return None
    message = f"{counted(len(ids), 'column is', 'columns are')} constant, or next to it"
    return Finding("dead-columns", message, ids, {"columns": ids})


def _usual_spread(survey: TableStatistics) -> float:
    """The interquartile range of the median column, among those that have one."""
    rows = np.sort(survey.sample[:: 1 + len(survey.sample) // 512], axis=0)
    if not len(rows):
        return 0.0
    with np.errstate(over="ignore"):
        spreads = rows[(3 * len(rows) - 1) // 4] - rows[len(rows) // 4]
    return middle(spreads[spreads > 0])
