"""Faults in the numbers: NaN, zero, equal or odd rows, dead columns, and a collapsed table."""

from collections.abc import Iterator
from math import exp, log, sqrt

import numpy as np

from embcli.analysis.norms import row_norms
from embcli.analysis.robust import lower_median
from embcli.commands.shared.audit import chance
from embcli.commands.shared.audit.findings import Finding, Groups, Scored, check
from embcli.commands.shared.audit.subject import Subject
from embcli.commands.shared.audit.value_stats import NEXT_TO_ZERO, Floats, ValueStats
from embcli.core.dtypes import Ids
from embcli.core.messages import option
from embcli.core.wording import counted
from embcli.sources.word_order import misfit_advice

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
    item_advice="Compute these vectors again, or remove them: they have no distance to any other.",
)
def non_finite(subject: Subject) -> Iterator[Finding]:
    def wording(ids: Ids) -> str:
        if subject.table.origin.role == "bias":
            return f"{counted(len(ids), 'value is', 'values are')} NaN or infinite"
        return f"{counted(len(ids), 'row holds', 'rows hold')} NaN or infinity"

    if len(found := np.flatnonzero(np.isnan(subject.value_stats.norms))):
        yield Finding(found, wording)


@check(
    "zero-rows",
    "warning",
    f"Initialise or train them. If one is the padding row, pass {option('padding_idx')}.",
    item_advice="An input may have been empty, or a request may have failed. Compute them again. "
    f"If one is the padding row, pass {option('padding_idx')}.",
)
def zero_rows(subject: Subject) -> Iterator[Finding]:
    table, stats = subject.table, subject.value_stats
    found = np.flatnonzero(stats.zero)
    found = found[found != table.padding_idx]
    if len(found) and len(table.vocab):  # Rows that are reserved before the first word may pad.
        found = found[found >= subject.token_stats.has_token.argmax()]
    if not len(found):
        return
    if stats.median_norm:
        # In a single column, a random value may round to exactly zero.
        floor = _FLOAT16_SMALLEST / stats.median_norm if table.dtype == "float16" else 0
        each = table.dim * log(min(0.5, max(floor, _FLOAT16_SMALLEST)))
        if not chance.is_significant(table.rows, len(found), len(found) * each):
            return

    def wording(ids: Ids) -> str:
        how = "zero or next to it" if stats.norms[ids].any() else "zero"
        return f"{counted(len(ids), 'row is', 'rows are')} {how}"

    yield Finding(found, wording, advice=misfit_advice(table) or "")


@check(
    "norm-outliers",
    "warning",
    "See whether they were initialised at another scale, or diverged in training.",
    item_advice="See whether they were normalised like the rest, and made by the same model.",
)
def norm_outliers(subject: Subject) -> Iterator[Finding]:
    stats, width = subject.value_stats, subject.table.dim
    norms, median = stats.norms, stats.median_norm
    if stats.live.sum() < 3:
        return
    low, high = (median * ratio for ratio in _usual_ratios(norms[stats.live], median, width))
    found = np.flatnonzero(stats.live & ((norms < low) | (norms > high)))
    if len(found) and len(subject.table.vocab):
        # Spare rows with no token are often short by design. Report only long ones, which the model
        # may generate.
        found = found[subject.token_stats.has_token[found] | (norms[found] > high)]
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
    stats, width = subject.value_stats, subject.table.dim
    rows = int(stats.live.sum())
    # A few rows may agree in some column by chance.
    log_chance = log(rows or 1) + (rows - 1) * log(max(NEXT_TO_ZERO, stats.step))
    if rows < 2 or not chance.is_significant(width, 1, log_chance):
        return

    def wording(ids: Ids) -> str:
        return f"{counted(len(ids), 'column is', 'columns are')} constant, or next to it"

    found = np.flatnonzero(stats.column_ranges <= NEXT_TO_ZERO * _usual_spread(stats))
    if 0 < len(found) < width:  # If no column varies, the rows are duplicates.
        yield Finding(found, wording, {"columns": found})


def _usual_spread(stats: ValueStats) -> float:
    """The interquartile range of the median column, among those that have one."""
    rows = np.sort(stats.sample[:: 1 + len(stats.sample) // 512], axis=0)
    if not len(rows):
        return 0.0
    with np.errstate(over="ignore"):
        spreads = rows[(3 * len(rows) - 1) // 4] - rows[len(rows) // 4]
    return lower_median(spreads[spreads > 0])


@check(
    "duplicate-rows",
    "warning",
    "A model cannot tell them apart. Train them, or start each from its own values.",
    item_advice="A search cannot tell them apart. See whether their inputs repeat.",
)
def duplicate_rows(subject: Subject) -> Iterator[Finding]:
    groups = subject.equal_rows
    if subject.table.origin.role == "head" and len(groups.sizes):
        # A copy of its first piece is a sound start for a new token. It is reported as untrained.
        groups = _without(groups, subject.added_copies)
    if len(groups.sizes):

        def wording(ids: Ids) -> str:
            rows = counted(len(ids), "row has", "rows have")
            sets = counted(len(groups.holding(ids).sizes), "group")
            return f"{rows} the same values as another, in {sets}"

        yield Finding(np.sort(groups.members), wording, {"groups": groups})


def _without(groups: Groups, ids: Ids) -> Groups:
    stays = ~np.isin(groups.members, ids)
    sizes = np.add.reduceat(stays, np.cumsum(groups.sizes) - groups.sizes, dtype=np.int64)
    return Groups(groups.members[stays], sizes).where(sizes > 1)


# Sound tables share a direction too. The highest such cosine seen in one is 0.94.
_COLLAPSED_COSINE = 0.99
_COLLAPSE_SAMPLE, _ITERATIONS = 512, 8


@check(
    "collapsed",
    "warning",
    "Training probably diverged. Go back to an earlier checkpoint, and lower the learning rate.",
    item_advice="A search can hardly tell them apart. See whether every input was the same.",
    ids_are_rows=False,
)
def collapsed(subject: Subject) -> Iterator[Finding]:
    sample, width = subject.value_stats.sample, subject.table.dim
    rows = sample[:: 1 + len(sample) // _COLLAPSE_SAMPLE]
    if width < 2 or len(rows) < 4 or (rows == rows[0]).all():  # Equal rows are duplicates.
        return
    # A random row is this close to a given line with a probability of about sin ** (width - 1).
    log_chance = (width - 1) * log(sqrt(1 - _COLLAPSED_COSINE**2))
    if not chance.is_significant(len(rows), len(rows) // 2, (len(rows) // 2 - 1) * log_chance):
        return
    units = rows / row_norms(rows)[:, None]
    # Power iteration finds the main direction, whether the rows point along it or against it.
    direction = units[len(units) // 2]
    for _ in range(_ITERATIONS):
        direction = units.T @ (units @ direction)
        direction /= np.linalg.norm(direction) or 1
    if (cosine := lower_median(np.abs(units @ direction))) > _COLLAPSED_COSINE:
        message = f"the rows lie along one line: their median cosine with it is {cosine:.4f}"
        yield Finding(np.empty(0, np.int64), message, {"cosine": cosine}, subject.table.rows)
