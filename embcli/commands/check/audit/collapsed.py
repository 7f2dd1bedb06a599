"""A table whose rows all lie on one line, as they do after training diverges."""

from collections.abc import Iterator
from math import log, sqrt

import numpy as np

from embcli.analysis.norms import row_norms
from embcli.analysis.robust import lower_median
from embcli.commands.check.audit import chance
from embcli.commands.check.audit.findings import Finding, check
from embcli.commands.check.audit.subject import Subject

# Sound tables share a direction too. The highest such cosine seen in one is 0.94.
_COSINE = 0.99
_MOST_ROWS, _ITERATIONS = 512, 8


@check(
    "collapsed",
    "warning",
    "Training probably diverged. Go back to an earlier checkpoint, and lower the learning rate.",
    ids_are_rows=False,
)
def collapsed(subject: Subject) -> Iterator[Finding]:
    sample, width = subject.survey.sample, subject.table.dim
    rows = sample[:: 1 + len(sample) // _MOST_ROWS]
    if width < 2 or len(rows) < 4 or (rows == rows[0]).all():  # Equal rows are duplicates.
        return
    # A random row is this close to a given line with a probability of about sin ** (width - 1).
    log_chance = (width - 1) * log(sqrt(1 - _COSINE**2))
    if not chance.is_significant(len(rows), len(rows) // 2, (len(rows) // 2 - 1) * log_chance):
        return
    units = rows / row_norms(rows)[:, None]
    # Power iteration finds the main direction, whether the rows point along it or against it.
    direction = units[len(units) // 2]
    for _ in range(_ITERATIONS):
        direction = units.T @ (units @ direction)
        direction /= np.linalg.norm(direction) or 1
    if (cosine := lower_median(np.abs(units @ direction))) > _COSINE:
        message = f"the rows lie along one line: their median cosine with it is {cosine:.4f}"
        yield Finding(np.empty(0, np.int64), message, {"cosine": cosine}, subject.table.rows)
