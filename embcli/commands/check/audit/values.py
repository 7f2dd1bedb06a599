"""Faults in the numbers themselves: NaN, zero rows, odd lengths and dead columns."""

from collections.abc import Iterator
from math import exp, log

import numpy as np

from embcli.analysis.robust import lower_median
from embcli.commands.check.audit import chance
from embcli.commands.check.audit.findings import Finding, Scored, check
from embcli.commands.check.audit.subject import Subject
from embcli.commands.check.audit.survey import NEXT_TO_ZERO, Floats, TableStatistics
from embcli.core.dtypes import Ids
from embcli.core.messages import option
from embcli.core.wording import counted

# An outlier is at least this many times longer or shorter than the median row,
_LEAST_FACTOR = 3.0
# and this many standard deviations away, as the median deviation of log norms estimates them.
_DEVIATIONS = 6 * 1.4826
_FLOAT16_SMALLEST = 2.0**-24  # also the step of torch's uniform numbers


@check(
    "non-finite",
    "error",
    "Go back to an earlier checkpoint, or initialise these rows again. "
    "If a cast to float16 did it, use bfloat16.",
    scope="all tensors",
)
def non_finite(subject: Subject) -> Iterator[Finding]:
    def wording(ids: Ids) -> str:
        if subject.table.origin.role == "bias":
            return f"{counted(len(ids), 'value is', 'values are')} NaN or infinite"
        return f"{counted(len(ids), 'row holds', 'rows hold')} NaN or infinity"

    if len(found := np.flatnonzero(np.isnan(subject.survey.norms))):
        yield Finding(found, wording)


@check(
    "zero-rows",
    "warning",
    f"Initialise or train them. If one is the padding row, pass {option('padding_idx')}.",
)
def zero_rows(subject: Subject) -> Iterator[Finding]:
    table, survey = subject.table, subject.survey
    found = np.flatnonzero(survey.zero)
    found = found[found != table.padding_idx]
    if not len(found):
        return
    if survey.median_norm:
        # In a single column, a random value may round to exactly zero.
        floor = _FLOAT16_SMALLEST / survey.median_norm if table.dtype == "float16" else 0
        each = table.dim * log(min(0.5, max(floor, _FLOAT16_SMALLEST)))
        if not chance.is_significant(table.rows, len(found), len(found) * each):
            return

    def wording(ids: Ids) -> str:
        how = "zero or next to it" if survey.norms[ids].any() else "zero"
        return f"{counted(len(ids), 'row is', 'rows are')} {how}"

    yield Finding(found, wording)


@check(
    "norm-outliers",
    "warning",
    "See whether they were initialised at another scale, or diverged in training.",
)
def norm_outliers(subject: Subject) -> Iterator[Finding]:
    survey, width = subject.survey, subject.table.dim
    norms, median = survey.norms, survey.median_norm
    if survey.live.sum() < 3:
        return
    low, high = (median * ratio for ratio in _usual_ratios(norms[survey.live], median, width))
    found = np.flatnonzero(survey.live & ((norms < low) | (norms > high)))
    if len(found) and len(subject.table.vocab):
        # Spare rows with no token are often short by design. Report only long ones, which the model
        # may generate.
        found = found[subject.census.has_token[found] | (norms[found] > high)]
    if not len(found):
        return

    def wording(ids: Ids) -> str:
        longer = norms[ids] > high
        how = "longer" if longer.all() else "longer or shorter" if longer.any() else "shorter"
        return f"{counted(len(ids), 'row is', 'rows are')} far {how} than the median, {median:.4g}"

    ranked = found[np.argsort(-np.abs(np.log(norms[found]) - log(median)), kind="stable")]
    details = {"outliers": Scored(ranked, norms[ranked], "norm"), "usual_norms": [low, high]}
    yield Finding(found, wording, details)


def _usual_ratios(norms: Floats, median: float, width: int) -> tuple[float, float]:
    """The usual range of norms, as multiples of the median. It allows for chance and for spread.

    Sorts `norms` in place.
    """
    norms.sort()
    below = norms[: np.searchsorted(norms, median, "right")][::-1]
    above = norms[np.searchsorted(norms, median, "left") :]
    # Estimate the spread on each side apart: a narrow table's norms have a long lower tail.
    shorter, longer = (
        max(_LEAST_FACTOR, exp(min(_DEVIATIONS * abs(log(quartile) - log(median)), 700)))
        for quartile in (side[(len(side) - 1) // 2] for side in (below, above))
    )
    lowest, highest = chance.ratio_range(len(norms), width)
    return min(lowest, 1 / shorter), max(highest, longer)


@check(
    "dead-columns",
    "warning",
    "They carry nothing. See whether the table was padded, pruned or badly converted.",
    ids_are_rows=False,
)
def dead_columns(subject: Subject) -> Iterator[Finding]:
    survey, width = subject.survey, subject.table.dim
    rows = int(survey.live.sum())
    # A few rows may agree in some column by chance.
    log_chance = log(rows or 1) + (rows - 1) * log(max(NEXT_TO_ZERO, survey.step))
    if rows < 2 or not chance.is_significant(width, 1, log_chance):
        return

    def wording(ids: Ids) -> str:
        return f"{counted(len(ids), 'column is', 'columns are')} constant, or next to it"

    found = np.flatnonzero(survey.column_ranges <= NEXT_TO_ZERO * _usual_spread(survey))
    if 0 < len(found) < width:  # If no column varies, the rows are duplicates.
        yield Finding(found, wording, {"columns": found})


def _usual_spread(survey: TableStatistics) -> float:
    """The interquartile range of the median column, among those that have one."""
    rows = np.sort(survey.sample[:: 1 + len(survey.sample) // 512], axis=0)
    if not len(rows):
        return 0.0
    with np.errstate(over="ignore"):
        spreads = rows[(3 * len(rows) - 1) // 4] - rows[len(rows) // 4]
    return lower_median(spreads[spreads > 0])
