"""Find the rows with equal values. Equal rows have equal norms, so only those are read again."""

from math import log

import numpy as np

from embcli.analysis.scan import scan
from embcli.commands.check.audit import chance
from embcli.commands.check.audit.findings import Groups
from embcli.commands.check.audit.repeats import digest, sharing_a_key
from embcli.commands.check.audit.survey import TableStatistics
from embcli.core.dtypes import Ids, Values
from embcli.core.matrix import SelectedMatrix
from embcli.core.table import Table

# BLAS may add up two equal rows in different orders, which shows in the last bits of their norms.
_NORM_SLACK = 1e-11


def equal_rows(table: Table, survey: TableStatistics) -> Groups:
    suspects = sharing_a_key(survey.norms, _NORM_SLACK, among=~survey.zero)
    if not len(suspects):
        return Groups(suspects, np.empty(0, np.int64))
    digests = bytearray()
    for part in scan(SelectedMatrix(table.matrix, suspects), _digests, "comparing"):
        digests += part
    groups = Groups.by_key(suspects, np.frombuffer(digests, np.int64))
    return _significant_groups(groups, table, survey.step)


def copies_among(added: Ids, groups: Groups) -> Ids:
    """The added tokens whose row equals that of a token that was there before."""
    firsts = np.repeat(groups.members[np.cumsum(groups.sizes) - groups.sizes], groups.sizes)
    return groups.members[np.isin(groups.members, added) & ~np.isin(firsts, added)]


def _digests(start: int, block: Values) -> bytes:
    unsigned = np.ascontiguousarray(block + 0.0)  # -0.0 becomes 0.0
    return b"".join(digest(row.data) for row in unsigned)


def _significant_groups(groups: Groups, table: Table, step: float) -> Groups:
    """The groups that are unlikely by chance. A narrow bfloat16 table has many equal rows."""
    # No value of a normal or uniform sample has a probability above half the machine epsilon.
    match = table.dim * log(step / 2)
    unlikely_sizes = [
        size
        for size in np.unique(groups.sizes).tolist()
        if chance.is_significant(table.rows, size, (size - 1) * match)
    ]
    return groups.where(np.isin(groups.sizes, unlikely_sizes))
