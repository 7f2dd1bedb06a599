"""What an audit reports besides its findings: a summary, and verdicts on added tokens."""

from typing import Any, NamedTuple

import numpy as np

from embcli.analysis.scores import typical_cosine
from embcli.commands.check.audit.added_rows import UNTRAINED, template_ids
from embcli.commands.check.audit.run import Audit
from embcli.commands.check.audit.survey import Floats
from embcli.core.dtypes import Ids

_MOST_BINS = 8


class NormHistogram(NamedTuple):
    counts: Ids
    edges: Floats  # one more than the counts


class Overview(NamedTuple):
    """Of the finite values and rows. A figure is None where there are none."""

    min: float | None = None
    max: float | None = None
    mean_cosine: float | None = None
    norm_min: float | None = None
    norm_median: float | None = None
    norm_max: float | None = None
    norm_histogram: NormHistogram | None = None


def summary_of(audit: Audit) -> Overview:
    """Of the main table."""
    if not audit.subjects or audit.model.tables[0].checks == "none":
        return Overview()
    table, survey = audit.subjects[0].table, audit.survey
    low, high = survey.value_range or (None, None)
    cosine = typical_cosine(table.matrix)
    norms = survey.norms[~np.isnan(survey.norms)]
    norms.sort()
    if not len(norms):
        return Overview(low, high, cosine)
    edges = _edges(norms)
    below = np.searchsorted(norms, edges[1:-1])
    median = norms[(len(norms) - 1) // 2] / 2 + norms[len(norms) // 2] / 2
    histogram = NormHistogram(np.diff([0, *below, len(norms)]), edges)
    return Overview(low, high, cosine, float(norms[0]), float(median), float(norms[-1]), histogram)


def added_token_verdicts(audit: Audit) -> tuple[Ids, dict[str, list[Any]]]:
    """The IDs, those with an untrained row first, and a column for each thing known of them."""
    columns: dict[str, list[Any]] = {"table": [], "head": [], "in_chat_template": [], "reason": []}
    if not audit.subjects or audit.model.tables[0].checks != "all":
        return np.empty(0, np.int64), columns
    main, *others = audit.subjects
    heads = [each for each in others if each.table.origin.role == "head" and each.shares_tokens]
    in_table = main.added.by_id()
    in_head = heads[0].added.by_id() if heads else in_table if audit.model.has_tied_head else {}
    in_template = template_ids(main.table, audit.model.chat_template)
    verdicts = {row: (in_table[row], in_head.get(row, (None, None))) for row in in_table}
    ids = sorted(verdicts, key=lambda row: all(each[0] != UNTRAINED for each in verdicts[row]))
    for row in ids:
        (table, table_reason), (head, head_reason) = verdicts[row]
        reason = head_reason if head == UNTRAINED != table else table_reason or head_reason
        for name, cell in zip(columns, (table, head, row in in_template, reason), strict=True):
            columns[name].append(cell)
    return np.array(ids, np.int64), columns


def _edges(ordered: Floats) -> Floats:
    """Equal histogram bins. Outliers get a bin of their own, or the rest would share one."""
    least, most = ordered[0], ordered[-1]
    if most - least <= 1e-5 * most:
        return np.array([least, most])
    trim = -(-len(ordered) // 200) if len(ordered) >= 20 else 0
    low, high = ordered[trim], ordered[-1 - trim]
    span = high - low
    low = low if low - least > span else least
    high = high if most - high > span else most
    bins = min(_MOST_BINS, max(2, len(ordered) // 2)) if high - low > 1e-5 * high else 1
    # A bin excludes its upper edge, so put that edge just above the last row that is no outlier.
    top = high if high == most else np.nextafter(high, np.inf)
    inner = low + (top - low) / bins * np.arange(bins)
    return np.unique([least, *inner, top, most])
